"""The processes of `everwatch dev`: started in order, brought back when they die, and stopped."""

import asyncio
import json
import os
import sys
from functools import partial
from pathlib import Path

from everwatch.cli.client.client import Client
from everwatch.cli.local.files import kept_secret
from everwatch.cli.local.guide import say
from everwatch.cli.local.install import install
from everwatch.cli.local.ports import LOOPBACK, Port, kept_port
from everwatch.cli.local.postgres import Postgres
from everwatch.cli.local.process import Child
from everwatch.cli.local.rabbitmq import RabbitMQ
from everwatch.cli.local.server import Server
from everwatch.common.fleet.installation import reconfigure
from everwatch.common.settings import ManagerSettings, ServiceSettings
from everwatch.common.util.errors import EverwatchError, first_of
from everwatch.common.util.keyring import new_key
from everwatch.common.util.loops import together

MANAGER = "manager"
SERVICES = ("dev-1", "dev-2")
PAUSE = 15
"""Seconds that a dead process stays dead, so that one can watch the others cope."""


def _reserve(settings: ManagerSettings, record: Path) -> Port:
    try:
        return Port(settings.port) if settings.port else kept_port(record)
    except OSError as error:
        if "port" not in settings.model_fields_set:
            return kept_port(record)
        raise EverwatchError(
            f"cannot listen on port {settings.port}: {error.strerror}; pass another --port"
        ) from None


class Stack:
    """The user's own EVERWATCH_* variables apply, and a server that they name is not started."""

    def __init__(self, folder: Path, imports: list[str], port: int | None) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.logs.mkdir(mode=0o700, exist_ok=True)
        self.token_file = None if os.getenv("EVERWATCH_TOKEN") else folder / "token"
        self.token = (
            kept_secret(self.token_file) if self.token_file else os.environ["EVERWATCH_TOKEN"]
        )
        self.servers: dict[str, Server] = {}
        self.nodes: dict[str, Child] = {}
        self._replacing: str | None = None
        urls = {}
        for setting, kind in (("database_url", Postgres), ("broker_url", RabbitMQ)):
            if not os.getenv(f"EVERWATCH_{setting.upper()}"):
                server = self.servers[kind.__name__] = kind(folder / kind.__name__.lower())
                server.port = kept_port(server.folder / "port")
                urls[setting] = server.url
        # Loaded here, so that a bad setting is refused before anything is downloaded.
        self._settings = ManagerSettings.load(None, **urls, token=self.token, port=port)
        self.service_settings = ServiceSettings.load(None, **urls, imports=imports or None)
        self._port = _reserve(self._settings, folder / "port")
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._imports = [f"--import={source}" for source in imports]
        self._environment = {
            # Both services leave together, so there is nobody to pace a handover for.
            "EVERWATCH_SHUTDOWN_TIMEOUT": "1s",
            **os.environ,
            "EVERWATCH_ENCRYPTION_KEYS": os.getenv("EVERWATCH_ENCRYPTION_KEYS")
            or json.dumps([kept_secret(folder / "encryption-key", new_key)]),
            **{f"EVERWATCH_{setting.upper()}": url for setting, url in urls.items()},
        }

    def variables(self) -> dict[str, str]:
        """What one more service, or a client, needs to join this installation."""
        ours = {k: v for k, v in self._environment.items() if k.upper().startswith("EVERWATCH_")}
        for own in ("EVERWATCH_NAME", "EVERWATCH_SHUTDOWN_TIMEOUT"):
            ours.pop(own, None)
        return ours | {"EVERWATCH_URL": self.url, "EVERWATCH_TOKEN": self.token}

    async def start(self) -> None:
        # One at a time, or their progress bars would overwrite each other.
        for server in self.servers.values():
            await install(server.spec)
        try:
            await together(*(server.start() for server in self.servers.values()))
        except ExceptionGroup as errors:
            raise first_of(errors) from None
        if Postgres.__name__ in self.servers:
            await reconfigure(self._settings, alone=True)
        for name in (MANAGER, *SERVICES):
            (self.logs / f"{name}.log").unlink(missing_ok=True)
            self._spawn(name)
        for name in self.nodes:
            await self._await_node(name)

    def _spawn(self, name: str) -> None:
        command, environment = [sys.executable, "-P", "-m", "everwatch"], dict(self._environment)
        if name == MANAGER:
            command += ["manager", "--host", LOOPBACK, "--port", str(self._port)]
            environment["EVERWATCH_TOKEN"] = self.token
        else:
            command += ["service", "--name", name, *self._imports]
        self.nodes[name] = Child(name, command, self.logs / f"{name}.log", env=environment)

    async def _await_node(self, name: str) -> None:
        async with Client(self.url, self.token, timeout=10) as client:
            await self.nodes[name].until(partial(self._is_ready, client, name), 60)

    async def _is_ready(self, client: Client, name: str) -> bool:
        try:
            services = await client.services()
        except EverwatchError:
            return False
        pid = self.nodes[name].pid
        return name == MANAGER or any(each.name == name and each.pid == pid for each in services)

    async def keep_running(self) -> None:
        await together(*map(self._revive, [*self.servers, *self.nodes]))

    def _is_running(self, name: str) -> bool:
        if name in self.servers:
            return self.servers[name].running
        return name == self._replacing or self.nodes[name].returncode is None

    async def replace(self, name: str) -> None:
        """Hand a service's observers on, and start it afresh."""
        self._replacing = name
        try:
            await self.nodes[name].terminate()
            await self._respawn(name)
        finally:
            self._replacing = None

    async def _respawn(self, name: str) -> None:
        self._spawn(name)
        await self._await_node(name)

    async def _revive(self, name: str) -> None:
        while True:
            while self._is_running(name):
                await asyncio.sleep(0.25)
            say(f"{name} has ended. It starts again in {PAUSE} s.")
            await asyncio.sleep(PAUSE)
            if self._is_running(name):
                continue
            try:
                await (self.servers[name].start() if name in self.servers else self._respawn(name))
            except EverwatchError as error:
                say(str(error))
            else:
                pid = f" (pid {self.nodes[name].pid})" if name in self.nodes else ""
                say(f"{name} is back{pid}.")

    async def stop(self) -> None:
        """Services first, while there are servers to deregister from."""
        try:
            await asyncio.gather(*(self.nodes[n].terminate() for n in SERVICES if n in self.nodes))
        finally:
            if MANAGER in self.nodes:
                await self.nodes[MANAGER].terminate(10)
            await asyncio.gather(*(server.stop() for server in self.servers.values()))
