"""One test's installation: a database and broker names of its own, and the processes on them."""

import asyncio
import json
import os
import subprocess
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import asyncpg

import everwatch
from everwatch.cli.local.ports import LOOPBACK, Port
from everwatch.common.rabbitmq.topology import Names
from tests.harness import journal
from tests.harness.nodes import EVERWATCH, Node, environment
from tests.harness.proxy import Proxy

TERM = 3.5
KINDS = "tests.harness.kinds"


async def query(url, statement, *arguments):
    """On a new connection each time, so that a restart of Postgres does not matter."""
    settings = {"search_path": "everwatch, public"}
    connection = await asyncpg.connect(url, timeout=30, ssl=False, server_settings=settings)
    try:
        await connection.set_type_codec(
            "jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog"
        )
        return await connection.fetch(statement, *arguments, timeout=60)
    finally:
        connection.terminate()


class Fleet:
    """`client`, `http`, `url` and `cli` talk to the newest manager."""

    def __init__(self, postgres, broker, folder):
        self.postgres = postgres
        self.broker = broker
        self.folder = folder
        self.prefix = f"t{os.urandom(5).hex()}"
        self.database_url = postgres.url_of(self.prefix)
        self.broker_url = broker.url
        self.token = os.urandom(16).hex()
        self.journal = journal.Journal(folder / "journal.jsonl")
        self.settings = {"term": TERM, "broker_prefix": self.prefix}
        self.nodes = []
        self.url = self.client = self.http = None
        self._exits = AsyncExitStack()

    async def __aenter__(self):
        await query(self.postgres.url, f"CREATE DATABASE {self.prefix}")
        return self

    async def __aexit__(self, *_):
        for node in self.nodes:
            node.freeze()
        await asyncio.gather(*(node.kill() for node in self.nodes))
        await self._exits.aclose()

    async def erase(self):
        """Leave shared servers as they were."""
        await query(self.postgres.url, f"DROP DATABASE {self.prefix} WITH (FORCE)")
        await self.broker.delete_all(self.prefix)

    def proxy(self, url):
        proxy = Proxy(url)
        self._exits.callback(proxy.cut)
        return proxy

    def _spawn(self, role, title, proxied, env, settings):
        urls, proxies = (self.database_url, self.broker_url), (None, None)
        if proxied:
            proxies = tuple(map(self.proxy, urls))
            urls = tuple(proxy.url for proxy in proxies)
        settings = {"database_url": urls[0], "broker_url": urls[1], **self.settings, **settings}
        variables = environment(**settings) | (env or {})
        variables[journal.PATH_VARIABLE] = str(self.journal.path)
        variables[journal.SERVICE_VARIABLE] = title
        log = self.folder / f"{len(self.nodes)}-{title}.log"
        self.nodes.append(Node(role, title, log, variables, proxies))
        return self.nodes[-1]

    async def manager(self, *, proxied=False, wait=True, env=None, **settings):
        """Start a manager. Pass an earlier one's `port` to take its place."""
        port = Port(int(str(settings.pop("port", 0))))
        settings = {"token": self.token, "port": port, **settings}
        node = self._spawn("manager", "manager", proxied, env, settings)
        node.port, node.url = port, f"http://{LOOPBACK}:{port}"
        headers = {"Authorization": f"Bearer {self.token}"}
        http = await self._exits.enter_async_context(
            aiohttp.ClientSession(node.url, headers=headers)
        )
        client = await self._exits.enter_async_context(everwatch.Client(node.url, self.token))
        self.url, self.http, self.client = node.url, node.http, node.client = node.url, http, client
        if wait:
            await node.until(partial(_healthy, http), 60)
        return node

    async def service(
        self, name, *, capacity=100, processes=1, imports=(), proxied=False, wait=True, **settings
    ):
        """Start a service with the journal's kinds and `imports`. `env=` adds plain variables."""
        env = settings.pop("env", None)
        settings |= {"name": name, "capacity": capacity, "processes": processes}
        settings["imports"] = [KINDS, *imports]
        node = self._spawn("service", name, proxied, env, settings)
        if wait:
            await self.ready(node)
        return node

    async def ready(self, node):
        """Wait until a service takes work, and note its present `id`."""

        async def registered():
            statement = "SELECT id FROM services WHERE name = $1 AND pid = $2 AND ready"
            try:
                rows = await self.sql(statement, node.name, node.pid)
            except asyncpg.UndefinedTableError:
                return False
            node.id = rows[-1]["id"] if rows else None
            return rows

        await node.until(registered, 60)

    async def cli(self, *arguments, input=None, env=None, timeout=60):
        """Run a command. The result has `returncode`, `stdout` and `stderr`."""
        variables = environment(url=self.url, token=self.token) | {"COLUMNS": "200"} | (env or {})
        return await asyncio.to_thread(
            subprocess.run,
            [*EVERWATCH, *map(str, arguments)],
            input=input or "",
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=variables,
            timeout=timeout,
        )

    async def sql(self, statement, *arguments):
        """The rows of one statement. Tables need no schema name; jsonb is Python values."""
        return await query(self.database_url, statement, *arguments)

    async def names(self):
        """What the installation calls its queues and exchanges now."""
        (row,) = await self.sql("SELECT prefix, identity, mark, generation FROM installation")
        return Names(*row)

    async def queues(self):
        """`ready`, `unacked` and `consumers`, by names such as `start.default`."""
        return await self.broker.queues(self.prefix)

    async def unacked(self):
        """The start messages that services hold: at rest, one for each placed observer."""
        return sum(queue.unacked for queue in await self._start_queues())

    async def waiting(self):
        """The start messages that nobody holds."""
        return sum(queue.ready for queue in await self._start_queues())

    async def _start_queues(self):
        queues = await self.queues()
        return [queue for name, queue in queues.items() if name.startswith(("start.", "home."))]


async def _healthy(http):
    try:
        async with http.get("/healthz") as response:
            return response.status == 200
    except aiohttp.ClientError:
        return False
