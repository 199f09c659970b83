"""What a copy holds of its group's items."""

import asyncio
from collections.abc import Iterable


class Items:
    """The items now. `now` is replaced, never changed, so a reader may keep the set that it saw."""

    __slots__ = ("changed", "now")

    def __init__(self, items: Iterable[str] = ()) -> None:
        self.now = frozenset(items)
        self.changed = asyncio.Event()

    def replace(self, items: Iterable[str]) -> None:
        if (new := frozenset(items)) != self.now:
            self.now = new
            changed, self.changed = self.changed, asyncio.Event()
            changed.set()
