"""Promise 6 in the random mix: what a consumer gets, against what each copy has emitted."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import suppress

import aio_pika

from tests.faults.test_streams import events_of
from tests.harness import eventually


class Emissions:
    """The lines that the kind `sharer` writes."""

    def __init__(self, path):
        self.path, self._offset = path, 0
        path.touch()
        # By name and run, its first and last sign of life.
        self._spans = defaultdict(dict)
        # By name and number: when it was first emitted, and on which services.
        self._open = {}

    def _read(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole) + len(newline)
        for name, run, service, at, numbers in map(json.loads, whole.splitlines()):
            self._spans[name].setdefault(run, [at, at])[1] = at
            for number in numbers:
                self._open.setdefault((name, number), (at, set()))[1].add(service)

    def overlaps(self):
        """Two copies are meant to run. These are the moments at which a third began."""
        self._read()
        return [
            (name, start)
            for name, spans in self._spans.items()
            for start, _ in spans.values()
            if sum(first <= start <= last for first, last in spans.values()) > 2
        ]

    def owed(self, since, until, disturbed):
        """What was first emitted in that time, unless every copy that did so was disturbed."""
        self._read()
        self._open = {key: each for key, each in self._open.items() if each[0] > since - 60}
        return {
            key
            for key, (at, services) in self._open.items()
            if since < at <= until and services - disturbed
        }


class Deliveries:
    def __init__(self, fleet):
        self._fleet, self.emissions = fleet, Emissions(fleet.folder / "emissions.jsonl")
        self._connection, self._heard, self._since = None, set(), 0
        self.checked = 0

    async def listen(self):
        """Afresh, so that nothing is owed from before."""
        await self.close()
        self._connection = await aio_pika.connect(self._fleet.broker_url.split(",")[0])
        channel = await self._connection.channel()
        queue = await channel.declare_queue(exclusive=True)
        await queue.bind(f"{self._fleet.prefix}.events", "shared")
        await queue.consume(self._hear, no_ack=True)
        self._since = time.monotonic()

    async def close(self):
        if self._connection is not None:
            with suppress(Exception):
                await asyncio.wait_for(self._connection.close(), 2)

    async def _hear(self, message):
        self._heard.update((message.headers["source"], n) for _, n in events_of(message))

    async def lost(self, disturbed, patience):
        """Since the last call. `disturbed` are the services that lost their link to the broker."""
        since, self._since = self._since, time.monotonic()
        owed = self.emissions.owed(since, self._since, disturbed)
        self.checked += len(owed)
        with suppress(AssertionError):
            await eventually(lambda: owed <= self._heard, patience)
        return sorted(owed - self._heard)
