"""Runs the last release's own code, taken from git, on a test's fleet."""

import subprocess

from tests.harness.nodes import ROOT

RELEASED = "b21c3e2"


class Release:
    """Its managers are asked in plain JSON, since today's client need not understand them."""

    def __init__(self, fleet):
        self._fleet = fleet
        self.source = fleet.folder / RELEASED
        self.source.mkdir()
        archive = ["git", "archive", RELEASED, "everwatch", "tests/harness"]
        packed = subprocess.run(archive, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x"], input=packed, cwd=self.source, check=True)
        self._env = {"PYTHONPATH": str(self.source)}

    async def manager(self, **options):
        return await self._fleet.manager(env=self._env, **options)

    async def service(self, name, **options):
        """A manager must be running, to say when the service is ready."""
        node = await self._fleet.service(name, env=self._env, wait=False, **options)

        async def alive():
            services = (await call(self._fleet, "GET", "services"))["items"]
            return any((each["pid"], each["status"]) == (node.pid, "alive") for each in services)

        await node.until(alive, 60)
        return node


async def call(fleet, method, path, body=None):
    """The JSON that the newest manager replies, of whichever release it is."""
    async with fleet.http.request(method, f"/v1/{path}", json=body) as response:
        assert response.ok, await response.text()
        return await response.json()
