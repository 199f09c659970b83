"""The exceptions that observers raise and catch."""

import math

from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.units import YEAR


class Fatal(EverwatchError):
    """Raise it to give up: the observer is `failed` until someone restarts it."""


class RetryAfter(EverwatchError):
    """Raise it to retry no sooner than `seconds` from now. It holds back the whole budget."""

    # Built-in kinds have waits that concern one observer alone, or that replace the back-off.
    holds_budget = backs_off = True

    def __init__(self, seconds: float, message: str = "") -> None:
        if math.isnan(seconds):
            raise ValueError("RetryAfter needs a number of seconds")
        self.seconds = min(max(0.0, float(seconds)), YEAR)
        super().__init__(message or f"asked to wait {self.seconds:g}s")


class Fenced(EverwatchError):
    """This copy no longer owns its observer, so nothing of the commit was stored."""


class Stalled(EverwatchError):
    """No data came within `stall_after`. A retry policy may name it like any other type."""


class Crashed(EverwatchError):
    """The observer blocked, crashed or outgrew its process."""


class Returned(EverwatchError):
    """The function returned, though its kind is not finite."""
