"""The faults of the random mix. Each one does its damage, waits, and repairs it."""

import asyncio
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import aio_pika
import asyncpg
import psutil

from everwatch.cli.local.process import send
from tests.faults import support
from tests.faults.user import LONE

BOTH = ("database", "broker")
SERVICES = ("s0", "s1", "s2", "s3", "s4")
# Never killed, so that a leak in them has time to show.
ELDER_SERVICE, ELDER_MANAGER = "s0", 0


class Fault(NamedTuple):
    title: str
    # No other fault of its round has the same target.
    target: str
    # (service, link): a service that loses both in one round may restart its observers.
    takes: frozenset
    inflict: Callable[[], Awaitable[None]]
    # Further targets that it needs to itself.
    alone: tuple = ()


class Mayhem:
    def __init__(self, fleet, capacity):
        self.fleet, self._capacity = fleet, capacity
        self.services, self.managers = {}, []
        # The runs whose own runner was killed.
        self.killed = []

    async def start(self):
        self.managers += [await self.fleet.manager(proxied=True) for _ in range(2)]
        await asyncio.gather(*map(self._start_service, SERVICES))

    async def _start_service(self, name):
        self.services[name] = await support.service(
            self.fleet, name, self._capacity, proxied=True, wait=False, **self._place(name)
        )

    def _place(self, name):
        return {}

    def draw(self, rng):
        # From a blink to well past the point where the broker drops a silent client.
        seconds = rng.choice([0.1, 0.4, 1.2, 1.2, 2.0]) * self.fleet.settings["term"]
        makers = {
            self._on_process: 34,
            self._on_link: 40,
            self._on_server: 14,
            self._on_manager: 12,
            self._on_observer: 12,
        }
        return rng.choices(list(makers), list(makers.values()))[0](rng, seconds)

    def _on_process(self, rng, seconds):
        name, pick = rng.choice(SERVICES), rng.random()
        ways = {
            "kill a runner": partial(self._kill_runner, name, pick),
            "freeze a service": partial(self._freeze, name, seconds, False),
            "freeze a supervisor": partial(self._freeze, name, seconds, True),
            "silence both links": partial(self._break, name, BOTH, "silence", seconds),
            "cut both links": partial(self._break, name, BOTH, "cut", seconds),
        }
        if name != ELDER_SERVICE:
            ways["kill a service"] = partial(self._replace, name, lambda n: n.kill())
            ways["kill a supervisor"] = partial(self._replace, name, lambda n: n.kill(alone=True))
            ways["terminate a service"] = partial(self._replace, name, lambda n: n.terminate())
        title = rng.choice(list(ways))
        return Fault(title, name, frozenset((name, link) for link in BOTH), ways[title])

    def _on_link(self, rng, seconds):
        name, link = rng.choice(SERVICES), rng.choice(BOTH)
        how = rng.choice(["cut", "reset", "silence"])
        inflict = partial(self._break, name, [link], how, seconds)
        return Fault(f"{how} a {link} link", name, frozenset([(name, link)]), inflict)

    def _on_server(self, rng, seconds):
        link = rng.choice(BOTH)
        server = self.fleet.broker if link == "broker" else self.fleet.postgres
        ways = ["stop", "kill", "freeze", *(["wipe", "alarm", "fill"] if link == "broker" else [])]
        how = rng.choice(ways)
        if how == "fill":
            inflict = partial(full_queue, self.fleet, server, seconds)
            return Fault("a foreign full queue", "servers", frozenset(), inflict)
        takes = frozenset((name, link) for name in SERVICES)
        return Fault(f"{how} the {link}", "servers", takes, partial(outage, server, how, seconds))

    def _on_manager(self, rng, seconds):
        if rng.random() < 0.5:
            return Fault("kill a manager", "managers", frozenset(), self._replace_manager)
        at, link, how = rng.randrange(2), rng.choice(BOTH), rng.choice(["cut", "reset", "silence"])

        async def inflict():
            await _break([getattr(self.managers[at], link)], how, seconds)

        return Fault(f"{how} a manager's link", "managers", frozenset(), inflict)

    def _on_observer(self, rng, seconds):
        if rng.random() < 0.5:
            return Fault("kill a lone runner", "lone runners", frozenset(), self._kill_lone_runner)
        inflict = partial(self._lock_row, rng.random(), seconds)
        return Fault("a locked row", "rows", frozenset(), inflict)

    async def _kill_lone_runner(self):
        """The oldest, since many kills in a row are rightly held against an observer."""
        lone = [run for name, run in self.fleet.journal.running().items() if name in LONE]
        for run in sorted(lone, key=lambda run: run.start)[:1]:
            self.killed.append(run)
            with suppress(psutil.NoSuchProcess):
                psutil.Process(run.pid).kill()

    async def _lock_row(self, pick, seconds):
        """That of an observer that commits. Another fault may take Postgres away meanwhile."""
        with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            found = "SELECT name FROM observers WHERE kind = 'sender' AND grave = 0 ORDER BY id"
            if rows := await self.fleet.sql(found):
                async with support.locked(self.fleet, rows[int(pick * len(rows))]["name"]):
                    await asyncio.sleep(seconds)

    async def _break(self, name, links, how, seconds):
        await _break([getattr(self.services[name], link) for link in links], how, seconds)

    async def _kill_runner(self, name, pick):
        if runners := self.services[name].runners():
            runner = runners[int(pick * len(runners))]
            send([runner], signal.SIGKILL)
            await support.all_gone([runner])

    async def _freeze(self, name, seconds, alone):
        self.services[name].freeze(alone=alone)
        await asyncio.sleep(seconds)
        self.services[name].thaw()

    async def _replace(self, name, end):
        old = self.services[name]
        family = old.family()
        await end(old)
        await support.all_gone(family)
        await self._start_service(name)

    async def _replace_manager(self):
        await self.managers[1].kill()
        self.managers[1] = await self.fleet.manager(proxied=True, wait=False)


async def _break(proxies, how, seconds):
    for proxy in proxies:
        getattr(proxy, how)()
    await asyncio.sleep(0 if how == "reset" else seconds)
    for proxy in proxies:
        proxy.heal()


async def full_queue(fleet, broker, seconds):
    """Someone's queue refuses every event. A healthy one beside it must not be flooded."""
    async with await aio_pika.connect(broker.url) as connection:
        channel = await connection.channel()
        strict = {"x-max-length": 0, "x-overflow": "reject-publish"}
        healthy = await channel.declare_queue(exclusive=True)
        full = await channel.declare_queue(exclusive=True, arguments=strict)
        copies = Counter()

        async def count(message):
            # A feed's ids are its own, so another source may use them too.
            copies[message.headers["source"], message.message_id] += 1

        await healthy.consume(count, no_ack=True)
        for queue in (healthy, full):
            await queue.bind(f"{fleet.prefix}.events", "#")
        await asyncio.sleep(seconds)
    # Each other fault of the round may repeat a batch.
    assert max(copies.values(), default=0) <= 4, copies.most_common(3)


async def outage(server, how, seconds):
    if how == "wipe":
        await server.wipe()
    elif how == "alarm":
        await server.memory_alarm(True)
        await asyncio.sleep(seconds)
        await server.memory_alarm(False)
    elif how == "freeze":
        server.freeze()
        await asyncio.sleep(seconds)
        server.thaw()
    else:
        await getattr(server, how)()
        await asyncio.sleep(seconds / 2)
        await server.start()
