"""What to send so that a connection carries the wanted items, less those that the feed refuses.

Many feeds refuse a whole request for one bad item, and some do not say which. So the items of a
refused request are in doubt, and are asked for again in smaller parts, one part at a time. An item
counts as refused only once it has been refused alone.
"""

import heapq
import math
import re
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

from everwatch.common.model import references
from everwatch.observer_service.api.errors import Returned
from everwatch.observer_service.builtin.websocket.params import Message, Params, listed
from everwatch.observer_service.builtin.websocket.templates import fill, names_items, names_one

# How long after a request a refusal is taken to answer it.
ANSWER_WITHIN = 5.0
# How long a request must go unrefused before a part that is in doubt may follow it.
QUIET = 2.0
# Refused items are asked for again after the first, and then twice as late each time.
RETRY_FIRST, RETRY_MOST = 30.0, 3600.0


class _Request(NamedTuple):
    at: float
    adds: bool
    items: list[str]


class Subscriptions:
    """The items that one connection has been asked for. No I/O: each step takes the time."""

    __slots__ = (
        "_doubts", "_most", "_pause", "_recent", "_sent", "_subscribe", "_trying", "_unsubscribe",
        "_wanted", "refused", "retry_at",
    )  # fmt: skip

    def __init__(self, params: Params) -> None:
        self._subscribe = [each for each in listed(params.subscribe) if names_items(each)]
        self._unsubscribe, self._most = listed(params.unsubscribe), params.items_per_frame
        self._wanted: Set[str] = frozenset()
        self._sent: set[str] = set()
        self._recent: list[_Request] = []
        # The parts to ask for again, and the one whose answer is awaited.
        self._doubts: list[list[str]] = []
        self._trying: list[str] = []
        # By item, the feed's words.
        self.refused: dict[str, str] = {}
        self.retry_at: float | None = None
        self._pause = RETRY_FIRST

    @property
    def follows_items(self) -> bool:
        return bool(self._subscribe)

    @property
    def in_doubt(self) -> bool:
        return bool(self._doubts or self._trying)

    @property
    def quiet_at(self) -> float:
        return self._recent[-1].at + QUIET if self._recent else -math.inf

    def next(self, wanted: Set[str], now: float) -> list[Message]:
        """The messages to send now, if any. They then count as sent."""
        self._wanted = wanted
        for item in self.refused.keys() - wanted:
            del self.refused[item]
            self._sent.discard(item)
        # Removals go first, since feeds limit the items on a socket.
        if items := self._some(self._sent - wanted, self._unsubscribe):
            if not self._unsubscribe:
                raise Returned("an item was removed, and there is no `unsubscribe` to drop it")
            self._sent.difference_update(items)
            return self._ask(_Request(now, False, items))
        if items := self._some(wanted - self._sent, self._subscribe):
            self._sent.update(items)
            return self._ask(_Request(now, True, items))
        self._plan_retry(now)
        return self._try_a_part(now) if self.in_doubt and now >= self.quiet_at else []

    def blame(self, refusal: Any, words: str, now: float) -> bool:
        """Take note of a refusal. False unless it is about items, and leaves some to follow."""
        recent = [request for request in self._recent if request.at > now - ANSWER_WITHIN]
        named = _named(refusal, self._sent.union(*(request.items for request in recent)))
        blamed = [request for request in recent if named.intersection(request.items)]
        if named and not blamed:
            # A late answer, or the feed has dropped an item by itself.
            late = [each for each in self._recent if named.intersection(each.items)]
            blamed = late or [_Request(now, True, [item]) for item in named]
        if not (blamed := blamed or recent):
            return False
        if self._trying and "already" in words.lower():
            # It had accepted these the first time.
            return True
        for _, adds, items in blamed:
            if adds and len(blamed) == len(items) == 1:
                self.refused[items[0]] = words
                self._doubt([], items)
            elif adds:
                self._doubt(_parts(items, named) if len(blamed) == 1 else [items], items)
        return not self._wanted <= self.refused.keys()

    def _ask(self, request: _Request) -> list[Message]:
        self._recent = [each for each in self._recent if each.at > request.at - ANSWER_WITHIN]
        self._recent.append(request)
        return list(fill(self._subscribe if request.adds else self._unsubscribe, request.items))

    def _doubt(self, parts: list[list[str]], instead_of: list[str]) -> None:
        gone = set(instead_of)
        self._trying = [item for item in self._trying if item not in gone]
        self._doubts = [part for part in self._doubts if gone.isdisjoint(part)] + parts
        # The largest first, so that most items wait the least.
        self._doubts.sort(key=len, reverse=True)

    def _try_a_part(self, now: float) -> list[Message]:
        for item in self._trying:
            self.refused.pop(item, None)
        self._trying = []
        while self._doubts and not self._trying:
            self._trying = [item for item in self._doubts.pop(0) if item in self._sent]
        if not self._trying:
            return []
        self._recent = []
        return self._ask(_Request(now, True, self._trying))

    def _plan_retry(self, now: float) -> None:
        if not self.refused:
            self.retry_at, self._pause = None, RETRY_FIRST
        elif self.retry_at is None or self.in_doubt:
            self.retry_at = now + self._pause
        elif now >= self.retry_at:
            self._doubts = [[item] for item in sorted(self.refused)]
            self._pause = min(2 * self._pause, RETRY_MOST)
            self.retry_at = now + self._pause

    def _some(self, items: Set[str], templates: list[Message]) -> list[str]:
        return heapq.nsmallest(1 if all(map(names_one, templates)) else self._most, items)


def _named(refusal: Any, items: Iterable[str]) -> set[str]:
    """The items that its texts have as whole words."""
    text = "\n".join(text for _, text in references.strings(refusal))
    found = sorted((item for item in items if item in text), key=len, reverse=True)
    either = "|".join(map(re.escape, found))
    return set(re.findall(rf"(?<![^\W_])(?:{either})(?![^\W_])", text)) if found else set()


def _parts(items: list[str], named: Set[str]) -> list[list[str]]:
    """Those that are not named together, and the others singly; or else two halves."""
    rest = [item for item in items if item not in named]
    if 0 < len(rest) < len(items):
        return [rest, *([item] for item in items if item in named)]
    return [items[: len(items) // 2], items[len(items) // 2 :]]
