"""What a copy sends out: its events, by way of its standby pair if it has one, and its gaps."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from everwatch.common.model import batches, topics
from everwatch.common.model.events import Envelope, dump_value
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.kinds import Kind, RunOptions
from everwatch.observer_service.api.standby.lead import DEFERRED, Run
from everwatch.observer_service.api.standby.pair import Pair
from everwatch.observer_service.ipc import wire

# As `blind`: it has had no data yet, and has missed none.
NEW = 0.0


class Emitter:
    """The base of `Caller`."""

    __slots__ = (
        "blind", "emitted", "id", "kind", "name", "pair", "run_options", "seen", "supervisor",
    )  # fmt: skip

    def __init__(
        self, supervisor: SupervisorClient, kind: Kind, begin: wire.Begin, run_options: RunOptions
    ) -> None:
        self.supervisor, self.kind, self.run_options = supervisor, kind, run_options
        self.id, self.name = begin.id, begin.name
        self.emitted: asyncio.Future[wire.Answer] | None = None
        # In Unix seconds: when it last had data, and since when it has been blind, if it is.
        self.seen = NEW
        self.blind: float | None = begin.seen or NEW
        self.pair: Pair | None = None
        if begin.partner is not None:
            # The last copy's last events may have been held, and lost with it.
            self.blind = begin.seen - max(DEFERRED) if begin.seen else NEW
            self.pair = self._new_pair(begin.partner, second=begin.standby)

    def _new_pair(self, partner: int, *, second: bool) -> Pair:
        return Pair(
            partner,
            second=second,
            blind_since=self.blind or None,
            publish=lambda run: self._publish(*run),
            note=self.supervisor.note,
            gap=self._gap,
        )

    def envelopes(
        self, topic: str, bodies: Sequence[bytes], ids: Sequence[str] | None
    ) -> list[Envelope]:
        ids, now = ids or self.supervisor.new_ids(len(bodies)), time.time()
        if self.run_options.batch:
            return list(batches.pack(ids, topic, bodies, self.name, now))
        pairs = zip(ids, bodies, strict=True)
        return [Envelope(id, topic, bytes(body), self.name, now) for id, body in pairs]

    @property
    def full(self) -> bool:
        return self.supervisor.full(self.name) or (self.pair is not None and self.pair.full)

    async def room(self) -> None:
        if pair := self.pair:
            await pair.until(lambda: not pair.full)
        await self.supervisor.room(self.name)

    def emit(self, topic: str, bodies: Sequence[bytes], ids: Sequence[str] | None) -> None:
        if self.blind is not None and self.id not in self.supervisor.warming:
            self.sighted()
        if self.pair is not None:
            self.pair.emit(Run(topic, bodies, ids), time.time() if self.blind is None else None)
            if self.pair.parted:
                self.pair = None
        elif len(bodies) > 1 or self.run_options.batch:
            self._publish(topic, bodies, ids)
        else:
            # The way of most events, with the fewest calls.
            id = ids[0] if ids else self.supervisor.new_id()
            event = Envelope(id, topic, bytes(bodies[0]), self.name, time.time())
            self.emitted = self.supervisor.emit(event)

    def sighted(self) -> None:
        """Its data is flowing, and complete."""
        if self.blind is None:
            return
        since, self.blind, self.seen = self.blind or None, None, time.time()
        if self.pair is not None:
            self.pair.sighted(since, self.seen)
        elif since is not None:
            self._gap(min(since, self.seen), self.seen)

    def blinded(self) -> None:
        """An attempt has ended. Its connection may have been dead since its last data."""
        self.blind = self.blind or self.seen or time.time()
        if self.pair is not None:
            self.pair.blinded(self.blind)

    def _publish(self, topic: str, bodies: Sequence[bytes], ids: Sequence[str] | None) -> None:
        for event in self.envelopes(topic, bodies, ids):
            self.emitted = self.supervisor.emit(event)

    def _gap(self, since: float, until: float) -> None:
        data = {"event": "gap", "from": _iso(since), "to": _iso(until)}
        id, topic = self.supervisor.new_id(), topics.gap(self.kind.info.name, self.name)
        event = Envelope(id, topic, dump_value(data, "a gap"), self.name, time.time())
        self.emitted = self.supervisor.emit(event)


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="microseconds")
