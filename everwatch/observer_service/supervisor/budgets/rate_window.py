"""The arithmetic of a fleet-wide rate, apart from any clock or database.

A budget is a sliding window: a permit counts against it from its grant until one period after the
last moment at which it may be used. So no period can hold more uses than the rate allows, however
they bunch up. Grants are also spread over each second, to spare the other side a burst.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

# For the way from an observer to the server that does the counting.
TRANSIT = 0.05
# Each grant covers this much of the pace, and a window is tracked in this many steps.
SLICE, STEPS = 0.03, 100


@dataclass
class Window:
    count: int
    period: float
    held_until: float
    paced_until: float
    # (until when it counts, cost), oldest first.
    uses: list[tuple[float, int]]

    def spare(self, now: float) -> int:
        if now < self.held_until:
            return 0
        return self.count - sum(cost for until, cost in self.uses if until > now)

    def grant(self, costs: Iterable[int], now: float, valid_for: float) -> int:
        """Grant the first so many of these costs, in permits that are void after `valid_for`."""
        if now < self.paced_until:
            return 0
        span = valid_for + TRANSIT
        pace = (min(self.period, 1.0) + span) / self.count
        spare, granted, total = self.spare(now), 0, 0
        for cost in costs:
            if total + cost > spare or total * pace >= SLICE:
                break
            granted, total = granted + 1, total + cost
        if granted:
            step = self.period / STEPS
            until = math.ceil((now + span + self.period) / step) * step
            self.uses = [use for use in self.uses if use[0] > now]
            if self.uses and self.uses[-1][0] >= until:
                until, total_then = self.uses.pop()
                self.uses.append((until, total_then + total))
            else:
                self.uses.append((until, total))
            # A grant that came a little late does not slow the pace.
            self.paced_until = max(self.paced_until, now - SLICE / 2) + total * pace
        return granted

    def wait(self, cost: int, now: float) -> float:
        """How long until a permit of this cost could be granted."""
        free, ready = self.count - sum(used for _, used in self.uses), now
        for until, used in self.uses:
            if free >= cost:
                break
            free, ready = free + used, until
        return max(ready, self.held_until, self.paced_until, now) - now
