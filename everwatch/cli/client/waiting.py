"""Waiting until orders have taken effect, through any outage of the manager."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from everwatch.cli.client.errors import Refused, Unfinished, Unreachable
from everwatch.common.api import Progress, Rollout
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.units import format_duration

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
# A wait whose time is up still takes one answer.
_LEAST_PATIENCE = 2.0


def passing(error: Exception) -> bool:
    """Whether the same call may succeed later."""
    return isinstance(error, Unreachable) or (isinstance(error, Refused) and error.status == 503)


async def poll(
    fetch: Callable[[], Awaitable[T]],
    lacks: Callable[[T], str | None],
    timeout: float | None,
    watch: Callable[[T], object] | None = None,
    steady: float = 0.0,
) -> T:
    """Fetch until `lacks` has named nothing for `steady` seconds."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause, good_since = _FIRST_PAUSE, None
    while True:
        began = time.monotonic()
        seen = await _attempt(fetch, None if timeout is None else deadline - began)
        now = time.monotonic()
        if isinstance(seen, EverwatchError):
            if now >= deadline:
                raise seen
        else:
            if watch:
                watch(seen)
            if lacking := lacks(seen):
                good_since = None
                if now >= deadline:
                    raise Unfinished(f"timed out after {format_duration(timeout or 0)}: {lacking}")
            else:
                good_since = good_since or now
                if now >= min(good_since + steady, deadline):
                    return seen
        # A large selection is costly to count, so leave the manager at least half of its time.
        await asyncio.sleep(min(max(pause, now - began), deadline - now))
        pause = min(pause * 1.5, _LONGEST_PAUSE)


async def _attempt(fetch: Callable[[], Awaitable[T]], left: float | None) -> T | EverwatchError:
    try:
        async with asyncio.timeout(None if left is None else max(left, _LEAST_PATIENCE)):
            return await fetch()
    except TimeoutError:
        return Unreachable("the manager did not answer before the timeout")
    except EverwatchError as error:
        if not passing(error):
            raise
        return error


def observers_lack(progress: Progress) -> str | None:
    """What is still to happen. One that is failing has not started well yet."""
    if failed := progress.statuses.get("failed", 0):
        example = _example(progress, failed=True)
        raise Unfinished(f"{failed} observer{'s' * (failed != 1)} failed{example}")
    late = progress.pending + progress.failing
    total = progress.pending + sum(progress.statuses.values())
    return f"{late} of {total} not ready{_example(progress, failed=False)}" if late else None


def _example(progress: Progress, *, failed: bool) -> str:
    for one in progress.examples:
        if (one.status == "failed") == failed:
            status = "failing" if one.failing and one.status == "processing" else one.status
            return f"; {one.name} is {status}: {one.reason}"
    return ""


def rollout_lacks(rollout: Rollout) -> str | None:
    if rollout.status == "rolled_back":
        raise Unfinished(f"rollout {rollout.id} was rolled back: {rollout.reason}")
    if rollout.status == "done":
        return None
    why = rollout.error or rollout.reason
    return f"rollout {rollout.id} is still {rollout.status}, and goes on in the manager: {why}"
