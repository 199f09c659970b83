"""Whether RabbitMQ is away or in alarm, as this manager sees it, and what that puts on hold."""

from collections import deque
from datetime import UTC, datetime
from typing import Literal, NoReturn

from everwatch.common.api import Incident, Trouble
from everwatch.common.postgres.dialling import UNREACHABLE
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.util.loops import repeat

KEPT = 20
State = Literal["away", "alarm"]

_DETAILS = {
    "away": "RabbitMQ is unreachable",
    "alarm": "RabbitMQ has a memory or disk alarm, and takes no messages",
}
_WITHOUT_BROKER = [
    "starts, moves and failovers",
    "events: committed ones are kept, and `emit` waits once its buffer is full",
    "calls",
    "news of running observers, so their statuses may be out of date",
]
_WITHOUT_POSTGRES = ["orders and reads", "starts, moves and failovers", "commits and inboxes"]


def of_postgres(problem: str) -> Trouble:
    state: Literal["away", "refusing"] = "away" if problem == UNREACHABLE else "refusing"
    return Trouble(server="postgres", state=state, detail=problem, on_hold=_WITHOUT_POSTGRES)


class BrokerWatch:
    """Its memory of past troubles ends with this process."""

    def __init__(self, publisher: Publisher, tick: float) -> None:
        self._publisher, self._tick = publisher, tick
        self._trouble: Trouble | None = None
        self._past: deque[Incident] = deque(maxlen=KEPT)
        self._seen_well = False

    async def run(self) -> NoReturn:
        async def look() -> None:
            self.troubles()
            await self._publisher.probe()

        await repeat("watching RabbitMQ", look, self._tick)

    def troubles(self) -> list[Trouble]:
        publisher, known = self._publisher, self._trouble
        state: State | None = (
            "alarm" if publisher.blocked else None if publisher.healthy else "away"
        )
        if state != (known and known.state):
            self._change(state, datetime.now(UTC))
        self._seen_well = self._seen_well or state is None
        return [self._trouble] if self._trouble else []

    def incidents(self) -> list[Incident]:
        self.troubles()
        return list(self._past)

    def _change(self, state: State | None, now: datetime) -> None:
        if self._past and self._past[-1].ended_at is None:
            self._past[-1].ended_at = now
        self._trouble = None
        if state is None:
            return
        detail = _DETAILS[state]
        self._trouble = Trouble(
            server="broker", state=state, detail=detail, since=now, on_hold=_WITHOUT_BROKER
        )
        # Waiting for its first connection is no incident.
        if self._seen_well:
            self._past.append(Incident(what=f"broker_{state}", detail=detail, at=now))
