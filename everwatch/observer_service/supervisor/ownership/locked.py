"""Observers whose rows someone else holds. A batch skips them, and they are tried again."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable

log = logging.getLogger("everwatch")

# Most locks are our own and brief, so the first try comes soon.
SOONEST, LATEST = 0.002, 0.25
NOTABLE = 10.0


class Locked:
    def __init__(self, what: str) -> None:
        self._what, self._loop = what, asyncio.get_running_loop()
        self._since: dict[int, float] = {}
        self._warned = False

    def age(self, id: int) -> float:
        """For how long the row has been found locked."""
        return self._loop.time() - self._since[id] if id in self._since else 0.0

    def retry(self, ids: Collection[int], call: Callable[[], object]) -> None:
        now = self._loop.time()
        ages = {now - self._since.setdefault(id, now): id for id in ids}
        if not ages:
            return
        if max(ages) > NOTABLE and not self._warned:
            self._warned = True
            log.warning(
                "%s of observer %d waits: another database client has locked its row",
                self._what,
                ages[max(ages)],
            )
        self._loop.call_later(min(LATEST, max(SOONEST, min(ages) / 4)), call)

    def clear(self, ids: Iterable[int]) -> None:
        if self._since:
            for id in ids:
                self._since.pop(id, None)
            self._warned = self._warned and bool(self._since)
