"""What to send so that a connection carries the wanted items."""

import heapq
import re
from collections.abc import Sequence, Set
from typing import Any

from everwatch.observer_service.api.errors import Returned
from everwatch.observer_service.builtin.websocket.params import Message, Params, listed
from everwatch.observer_service.builtin.websocket.patterns import text_of

ITEM, ITEMS = "${item}", "${items}"
_EITHER = re.compile(r"\$\{items?\}")


def names_items(template: Any) -> bool:
    return _EITHER.search(text_of(template)) is not None


def _names_one(template: Any) -> bool:
    """Whether it has ${item} outside every list of its own."""
    if isinstance(template, dict):
        return any(ITEM in key or _names_one(value) for key, value in template.items())
    return isinstance(template, str) and ITEM in template


def fill(template: Any, items: Sequence[str]) -> Any:
    """In the innermost list around ${item}, the element repeats for each item."""
    if isinstance(template, str):
        return _EITHER.sub(lambda _: ",".join(items), template)
    if isinstance(template, dict):
        return {fill(key, items): fill(value, items) for key, value in template.items()}
    if not isinstance(template, list):
        return template
    singly = [[item] for item in items]
    return [fill(e, some) for e in template for some in (singly if _names_one(e) else [items])]


class Subscriptions:
    """The items that one connection has been asked for."""

    __slots__ = ("_most", "_sent", "_subscribe", "_unsubscribe")

    def __init__(self, params: Params) -> None:
        self._subscribe = [each for each in listed(params.subscribe) if names_items(each)]
        self._unsubscribe, self._most = listed(params.unsubscribe), params.items_per_frame
        self._sent: set[str] = set()

    @property
    def follows_items(self) -> bool:
        return bool(self._subscribe)

    def next(self, wanted: Set[str]) -> tuple[bool, list[Message]] | None:
        """Whether the next messages add items, and those messages. They then count as sent."""
        # Removals go first, since feeds limit the items on a socket.
        if items := self._some(self._sent - wanted, self._unsubscribe):
            if not self._unsubscribe:
                raise Returned("an item was removed, and there is no `unsubscribe` to drop it")
            self._sent.difference_update(items)
            return False, fill(self._unsubscribe, items)
        if items := self._some(wanted - self._sent, self._subscribe):
            self._sent.update(items)
            return True, fill(self._subscribe, items)
        return None

    def _some(self, items: Set[str], templates: list[Message]) -> list[str]:
        return heapq.nsmallest(1 if all(map(_names_one, templates)) else self._most, items)
