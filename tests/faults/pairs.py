"""The random mix's group with standby: its orders, and what must hold once the fleet rests."""

import json
from collections import Counter

from tests.faults.census import exists
from tests.faults.user import accepted

ITEMS, PER_OBSERVER, MOST = 6, 2, 2
COPIES = 2 * ITEMS // PER_OBSERVER


class Pairs:
    def __init__(self, managers, rng, folder):
        self._managers, self._rng, self._folder = managers, rng, folder
        self._items, self._next = [str(n) for n in range(ITEMS)], ITEMS

    async def begin(self):
        entry = {"name": "pairs", "kind": "sharer", "items": self._items, "standby": True}
        entry |= {"per_observer": PER_OBSERVER, "max_per_service": MOST, "batch": True}
        await self._give(lambda client: client.apply([entry], allow_pending=True))

    async def act(self):
        """Restart it, or swap one item for a new one."""
        if self._rng.random() < 0.2:
            return await self._give(lambda client: client.restart("pairs"))
        at, new, self._next = self._rng.randrange(ITEMS), str(self._next), self._next + 1
        old, self._items[at] = self._items[at], new
        return await self._give(lambda c: c.change_items("pairs", add=[new], remove=[old]))

    async def _give(self, call):
        await accepted(self._managers, self._rng.randrange(2), call)

    def check(self):
        """Each item is with two copies on two services, and no service has too many."""
        copies = []
        for file in self._folder.glob("*.share"):
            if (text := _read(file)) and exists((copy := json.loads(text))["pid"]):
                copies.append(copy)
        places = {(item, copy["service"]) for copy in copies for item in copy["items"]}
        assert len(copies) == COPIES
        assert Counter(item for item, _ in places) == dict.fromkeys(self._items, 2)
        assert max(Counter(copy["service"] for copy in copies).values()) <= MOST


def _read(file):
    try:
        return file.read_text()
    except FileNotFoundError:
        return None
