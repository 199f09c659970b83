"""What the broker would not take: each process logs and counts it, and Postgres has the totals."""

import logging
import math
import time
from collections import Counter
from typing import Literal

Reason = Literal["queue_full", "too_large", "inbox_full"]
REMIND_AFTER = 60.0


class Refusals:
    def __init__(self) -> None:
        self.unstored: Counter[Reason] = Counter()
        self._logged_at: dict[tuple[Reason, str], float] = {}

    def note(self, reason: Reason, where: str, what: str) -> None:
        """Count one, and log it unless its like was logged in the last minute."""
        self.unstored[reason] += 1
        now = time.monotonic()
        if now - self._logged_at.get((reason, where), -math.inf) > REMIND_AFTER:
            self._logged_at[reason, where] = now
            logging.getLogger("everwatch").warning("%s: %s", where, what)
