"""Who is to blame when a runner blocks or dies, and how its observers regroup. Plain functions."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

# A second unexplained death within this long is no accident, and splits the suspects.
SUSPICION = 6 * 3600.0
WAYS = 4
# Beyond this many shared runners, suspects are split only in two.
MANY_RUNNERS = 32
# This many SIGKILLs in a row of an observer's own runner, each this soon after its start, may be
# an operator's or the kernel's doing. More are taken for the observer's, so that it backs off.
FREE_KILLS, YOUNG = 3, 60.0


@dataclass(frozen=True)
class Cause:
    """Why a runner ended. `culprit` needs direct evidence."""

    what: str
    culprit: int | None = None
    stack: str = ""
    # No accident of the machine's: someone in there did it.
    certain: bool = False


def blocker(samples: Sequence[tuple[int | None, str] | None], limit: int) -> Cause | None:
    """Judge a loop that has not turned, from one sample a tick of whose code it is running.

    A sample is None if the runner could not even answer the signal. A loop that is merely
    overloaded shows different observers, and is left alone.
    """
    recent = samples[-limit:]
    if len(recent) < limit:
        return None
    answered = [sample for sample in recent if sample is not None]
    if not answered:
        return Cause("blocked its runner in code that Python cannot interrupt", certain=True)
    if len({owner for owner, _ in answered}) > 1:
        return None
    owner, stack = answered[-1]
    if owner is None and len(samples) < 3 * limit:
        return None
    return Cause("blocked its runner's event loop", owner, stack, certain=True)


def death(status: int, samples: Sequence[tuple[int | None, str] | None]) -> Cause:
    """The cause of an exit that the supervisor did not order."""
    # Code that keeps the interpreter's lock also keeps the deadline from being extended.
    if status == -signal.SIGKILL and (blocked := blocker(samples, 2)):
        return blocked
    if status >= 0:
        return Cause(f"ended its runner with exit status {status}", certain=True)
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return Cause(f"crashed its runner ({name})", certain=status != -signal.SIGKILL)


def kills_in_a_row(before: int, observers: int, age: float) -> int:
    """The count that the observers of a dead runner take to their next one."""
    return before + 1 if observers == 1 and age < YOUNG else 0


def culprit(cause: Cause, observers: Sequence[int], kills: int) -> int | None:
    if cause.culprit is not None:
        return cause.culprit if cause.culprit in observers else None
    return observers[0] if len(observers) == 1 and (cause.certain or kills > FREE_KILLS) else None


def regroup(suspects: Sequence[T], *, split: bool, runners: int) -> list[Sequence[T]]:
    """The groups in which the observers of a dead runner start again, one new runner each."""
    ways = 1 if not split else WAYS if runners < MANY_RUNNERS else 2
    return [group for at in range(ways) if (group := suspects[at::ways])]
