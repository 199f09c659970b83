"""What an error means, and when to try again, as plain functions."""

import math
import random
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from everwatch.common.model.spec import RetrySpec
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.masking import storable
from everwatch.observer_service.api.errors import Fatal, RetryAfter, Returned, Stalled

REASON_LENGTH = 500


@dataclass(frozen=True, slots=True)
class Policy:
    """A retry policy with every field decided. Exception types go by name."""

    initial: float = 1.0
    max: float = 60.0
    factor: float = 2.0
    jitter: float = 0.5
    intervals: Sequence[float] = ()
    attempts: int | None = None
    reset_after: float = 30.0
    only: Sequence[str] = ()
    never: Sequence[str] = ()

    def overridden(self, spec: RetrySpec | None) -> "Policy":
        if spec is None:
            return self
        given = spec.model_dump(exclude_none=True)
        if given.keys() & {"initial", "max", "factor"}:
            given.setdefault("intervals", ())
        if "initial" in given:
            given.setdefault("max", max(self.max, given["initial"]))
        return replace(self, **given)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Either a delay, or why there is no next attempt."""

    delay: float | None
    why: str = ""
    # The part of the delay that the other side demanded.
    hold: float = 0.0


def delay(policy: Policy, failures: int, rng: random.Random) -> float:
    """The wait after so many failures in a row. A list of intervals is never shortened."""
    if policy.intervals:
        return policy.intervals[min(failures, len(policy.intervals)) - 1]
    # In logarithms, since the power itself overflows after a thousand failures.
    exponent = math.log(policy.initial) + (failures - 1) * math.log(policy.factor)
    ceiling = math.exp(min(exponent, math.log(policy.max)))
    return ceiling * (1 - policy.jitter * rng.random())


def judge(policy: Policy, error: BaseException, failures: int, rng: random.Random) -> Verdict:
    """What follows an attempt that ended in `error`, which is failure number `failures`."""
    errors = list(causes(error))
    if any(isinstance(each, Fatal) for each in errors):
        return Verdict(None, "fatal")
    waits = [each for each in errors if isinstance(each, RetryAfter)]
    hold = max((each.seconds for each in waits if each.holds_budget), default=0.0)
    names = {name for each in errors for name in _names(type(each))}
    if banned := names.intersection(policy.never):
        return Verdict(None, f"{min(banned)} is never retried", hold)
    expected = bool(waits) or isinstance(error, Returned | Stalled)
    if policy.only and not expected and not names.intersection(policy.only):
        return Verdict(None, "not a type that is retried")
    if policy.attempts is not None and failures >= policy.attempts:
        return Verdict(None, f"gave up after {failures} attempts", hold)
    least = delay(policy, failures, rng) if all(each.backs_off for each in waits) else 0.0
    return Verdict(max([least, *(each.seconds for each in waits)]), hold=hold)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, what it was raised from or during, and the members of groups among them."""
    seen, todo = set(), [error]
    while todo:
        each = todo.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        yield each
        if isinstance(each, BaseExceptionGroup):
            todo.extend(each.exceptions)
        if behind := each.__cause__ or (None if each.__suppress_context__ else each.__context__):
            todo.append(behind)


def summarise(error: BaseException) -> str:
    """One masked line for a reason."""
    error = next((each for each in causes(error) if isinstance(each, Fatal)), error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # Unlike `str`, this survives a broken `__str__`. A syntax error's source comes indented.
    lines = traceback.format_exception_only(error)
    line = next(line for line in lines if not line.startswith(" ")).partition(": ")[2]
    if not isinstance(error, EverwatchError) or not line:
        line = f"{type(error).__name__}: {line}" if line else type(error).__name__
    return " ".join(storable(line, REASON_LENGTH).split())


def type_name(kind: type[BaseException] | str) -> str:
    """The name under which a policy stores an exception type."""
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


def _names(kind: type[BaseException]) -> Iterator[str]:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        yield from (base.__name__, f"{package}.{base.__name__}", type_name(base))
