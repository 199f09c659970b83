"""When a poller's requests are due: spread among neighbours, and regular through any move."""

import asyncio
import math
import random
import time
import zlib
from typing import Any

from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.errors import RetryAfter

# Between the first polls of one runner.
FIRST_POLL_GAP = 0.05
# From this interval on, each poll is stored, so that one which fell due during a pause is made up
# for. Below it, the next comes soon enough to spare the database that write.
LONG_INTERVAL = 300.0
# A retry that starts no later than this is still on its beat.
LATE = 1.0
# Polls that are due within this time of each other wake the runner once.
GRAIN = 0.01
_KEY = "rhythm"


class NextPoll(RetryAfter):
    """A poll has failed. The interval takes the place of the retry policy's back-off."""

    holds_budget = backs_off = False


class _Neighbours:
    """For `ctx.shared`: what the pollers of one runner keep between their attempts."""

    def __init__(self) -> None:
        self.free_at = 0.0
        # By observer: the settings, origin and next beat of one whose last poll failed.
        self.retries: dict[str, tuple[str, float, int]] = {}

    def turn(self, now: float, every: float) -> float:
        """The time for a first poll: the next free one, or in a crowd any within the interval."""
        if (at := max(now, self.free_at)) >= now + every:
            return now + random.uniform(0, every)
        self.free_at = at + FIRST_POLL_GAP
        return at


class Rhythm:
    """Beat `n` is due `n` intervals after the first poll, plus a delay that any copy can compute.

    `settings` stands for the observer's parameters. New ones begin a new rhythm.
    """

    __slots__ = ("_beat", "_ctx", "_every", "_jitter", "_origin", "_settings", "_stored")

    def __init__(self, ctx: Context, every: float, jitter: float, settings: str) -> None:
        self._ctx, self._every, self._jitter, self._settings = ctx, every, jitter, settings
        self._origin, self._beat = 0.0, 0
        self._stored = False

    async def join(self) -> None:
        """Wait for this attempt's first poll."""
        neighbours, now = await self._ctx.shared(_Neighbours), time.time()
        if not self._resume(neighbours.retries.pop(self._ctx.name, None), now):
            self._origin, self._beat = neighbours.turn(now, self._every), 0
        # Otherwise the permit that its start has drawn is still fresh.
        if self._due(self._beat) > now:
            await self._wait()

    async def next(self) -> None:
        self._beat = self._following()
        await self._wait()

    def changes(self) -> dict[str, Any]:
        """What to commit with the outcome of a poll that has succeeded."""
        if self._stored and self._every < LONG_INTERVAL:
            return {}
        self._stored = True
        kept = {"settings": self._settings, "origin": self._origin}
        if self._every >= LONG_INTERVAL:
            kept["next"] = self._following()
        return {} if kept == self._ctx.state.get(_KEY) else {_KEY: kept}

    async def failed(self, error: Exception) -> NextPoll:
        """What to raise so that the observer shows the error until its next beat."""
        beat = self._following()
        retries = (await self._ctx.shared(_Neighbours)).retries
        retries[self._ctx.name] = (self._settings, self._origin, beat)
        return NextPoll(self._due(beat) - time.time(), str(error))

    async def forget(self) -> None:
        """Let the next start poll at once."""
        if _KEY in self._ctx.state:
            await self._ctx.commit({_KEY: None})

    def _resume(self, retry: tuple[str, float, int] | None, now: float) -> bool:
        """Take up the rhythm of an earlier attempt, unless a poll is overdue."""
        if self._ctx.attempt > 1:
            # With no record in this runner, it has already waited out its delay elsewhere.
            if retry is None or retry[0] != self._settings:
                return False
            _, self._origin, self._beat = retry
            return self._due(self._beat) + LATE > now
        kept = self._ctx.state.get(_KEY, {})
        if kept.get("settings") != self._settings:
            return False
        self._origin = kept["origin"]
        self._beat = self._after(now)
        return bool(kept.get("next", self._beat) >= self._beat)

    def _due(self, beat: int) -> float:
        share = zlib.crc32(f"{beat} {self._origin}".encode()) / 2**32 if beat else 0
        return self._origin + (beat + self._jitter * share) * self._every

    def _after(self, now: float) -> int:
        beat = math.floor((now - self._origin) / self._every)
        return beat if self._due(beat) > now else beat + 1

    def _following(self) -> int:
        # A timer may fire a little early.
        beat = self._after(time.time())
        return beat + 1 if beat == self._beat else beat

    async def _wait(self) -> None:
        due = self._due(self._beat)
        await asyncio.sleep(due + -due % min(GRAIN, self._every / 100) - time.time())
        if self._ctx.budget:
            await self._ctx.acquire(self._ctx.budget)
