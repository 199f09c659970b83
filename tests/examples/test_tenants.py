"""The app that keeps a bot for each tenant, with real aiogram against the stand-in."""

import asyncio
import base64
import hashlib
import os
import subprocess
import sys

import pytest

from everwatch.cli.local.install import install
from everwatch.common.util.keyring import new_key
from examples.telegram_form.bot_api import BotApi
from examples.tenants.app import build
from examples.tenants.serving import serving
from tests.examples.test_commands import prints_what_the_page_says
from tests.harness import eventually
from tests.harness.nodes import ROOT

pytestmark = pytest.mark.slow

IDS = [str(number) for number in range(200)]
CHAT = 7


@pytest.fixture
def aiogram(monkeypatch):
    """It needs an older pydantic than ours, so only the processes that we start get it."""
    requirements = ROOT / "examples/tenants/requirements.txt"
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = ROOT / "build" / f"tenants-{digest}"
    if not folder.exists():
        partial = folder.with_suffix(f".{os.getpid()}")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", partial]
        subprocess.run([*pip, "-r", requirements], check=True)
        if not folder.exists():
            partial.rename(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_the_command_prints_what_the_page_says(aiogram, tmp_path):
    prints_what_the_page_says("tenants", tmp_path)


def new_token(id):
    return f"{id}:{os.urandom(16).hex()}"


class World:
    """The tenants, their users and the app's operator."""

    def __init__(self, fleet, api, http):
        self.fleet, self.api, self.http = fleet, api, http
        self.tokens = dict(zip(IDS, api.accounts, strict=True))
        self.accounts = dict(zip(IDS, api.accounts.values(), strict=True))
        self.all_tokens = [*api.accounts]

    def service(self, name, version, capacity):
        imports, env = [f"examples.tenants.bot_v{version}"], {"BOT_API_URL": self.api.url}
        return self.fleet.service(name, imports=imports, capacity=capacity, env=env)

    def greeting(self, id):
        return f"Hi from {id}, ${{secret:tenant-{id}}}"

    async def put(self, id, status=204, **settings):
        body = {"greeting": self.greeting(id), **settings}
        async with self.http.put(f"/tenants/{id}", json=body) as response:
            assert response.status == status, await response.text()

    async def reason(self, id):
        return (await (await self.http.get(f"/tenants/{id}")).json())["reason"]

    async def send(self, id, text):
        body = {"chat": CHAT, "text": text}
        async with self.http.post(f"/tenants/{id}/messages", json=body) as response:
            return response.status

    def texts(self, id):
        return [message["text"] for message in self.accounts[id].chat(CHAT).received]

    async def settled(self):
        await self.fleet.client.wait(selector="app=tenants", timeout=120)
        await eventually(lambda: all(each.polled for each in self.accounts.values()), 120)

    async def visit(self):
        """A user writes to every bot. Gives each one's answers."""
        await self.settled()
        before = {id: len(self.texts(id)) for id in IDS}
        for account in self.accounts.values():
            account.chat(CHAT).type("hello")
        await eventually(lambda: all(len(self.texts(id)) > before[id] for id in IDS), 120)
        await self.settled()
        return {id: self.texts(id)[before[id] :] for id in IDS}


async def add_and_send(world):
    await asyncio.gather(*(world.put(id, token=world.tokens[id]) for id in IDS))
    assert await world.visit() == {id: [world.greeting(id)] for id in IDS}
    assert set(await asyncio.gather(*(world.send(id, f"for {id}") for id in IDS))) == {200}
    assert all(world.texts(id)[1:] == [f"for {id}"] for id in IDS)


async def rotate(world, ids):
    for id in ids:
        world.all_tokens.append(token := new_token(id))
        world.api.revoke(world.tokens[id], token)
        world.tokens[id] = token
    for id in ids:
        await eventually(lambda id=id: refuses(world, id))
        assert await world.send(id, "lost") == 424
    # One is restarted with the dead token, and so has failed when the new one comes.
    await world.fleet.client.restart(f"tenant-{ids[0]}")
    await eventually(lambda: world.fleet.client.list(status="failed"))
    await asyncio.gather(*(world.put(id, token=world.tokens[id]) for id in ids))


async def refuses(world, id):
    return "Telegram refuses its token" in await world.reason(id)


async def remove_and_add(world, ids):
    for id in ids:
        await world.http.delete(f"/tenants/{id}", raise_for_status=True)
        assert await world.send(id, "lost") == 404
        await world.put(id, token=world.tokens[id])


async def deploy(world, old, signed):
    """The first new service is killed while the old ones are still up, and have room."""
    fleet = world.fleet
    await world.put(signed[0], 422, signature="too early")
    doomed = await world.service("new-1", 2, 150)
    await asyncio.gather(*(world.put(id, signature=f"by {id}") for id in signed))
    await old[0].terminate(120)
    await world.visit()
    needy = [bot.name for bot in await fleet.client.list(service="new-1")]
    assert len(needy) >= len(signed)
    await doomed.kill()

    async def all_wait():
        return {bot.name for bot in await fleet.client.list(status="created")} == set(needy)

    await eventually(all_wait, 60)
    assert await world.send(signed[0], "lost") == 503
    assert not any(world.accounts[name.removeprefix("tenant-")].polled for name in needy)
    await world.service("new-2", 2, 250)
    await old[1].terminate(120)


@pytest.mark.timeout(600)
async def test_200_tenants_through_rotations_removals_and_a_deploy(aiogram, fleet):
    fleet.settings |= {"encryption_keys": [new_key()], "term": 10}
    await fleet.manager()
    app = build(fleet.client, ":memory:")
    async with BotApi(map(new_token, IDS)) as api, serving(app) as http:
        world, signed = World(fleet, api, http), IDS[::2]
        old = await asyncio.gather(*(world.service(f"old-{n}", 1, 250) for n in (1, 2)))
        await add_and_send(world)
        await rotate(world, IDS[:20])
        await remove_and_add(world, IDS[10:40])
        assert await world.visit() == {id: [world.greeting(id)] for id in IDS}
        await deploy(world, old, signed)

        for id, [text] in (await world.visit()).items():
            state = await fleet.client.state(f"tenant-{id}")
            visits = [text for text in world.texts(id) if "(visit" in text]
            assert state == {f"chat/{CHAT}": {"visits": len(visits) + 1}}
            signature = f"\nby {id}" * (id in signed)
            assert text == f"{world.greeting(id)} (visit {len(visits) + 1}){signature}"
            assert "lost" not in world.texts(id)
        assert api.refused[409] == 0

    went_back = """SELECT 1 FROM history new JOIN history old USING (observer)
        WHERE new.service LIKE 'new%' AND new.status = 'processing'
        AND old.service LIKE 'old%' AND old.status = 'processing' AND old.n > new.n"""
    assert not await fleet.sql(went_back)
    pg_dump = await install(fleet.postgres.spec) / "bin/pg_dump"
    dump = subprocess.check_output([pg_dump, "--dbname", fleet.database_url], text=True)
    assert "Hi from 199" in dump
    everything = dump + "".join(node.output() for node in fleet.nodes)
    for token in world.all_tokens:
        secret = token.partition(":")[2]
        for form in (secret, secret.encode().hex(), base64.b64encode(token.encode()).decode()):
            assert form not in everything
