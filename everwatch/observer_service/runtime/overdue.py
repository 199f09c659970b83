"""What to say of an attempt that has not ended within its grace."""

import traceback

from everwatch.common.util.masking import storable
from everwatch.common.util.units import format_duration
from everwatch.observer_service.ipc.wire import STACK_LENGTH, Stuck
from everwatch.observer_service.runtime.copy import Copy


def describe(copy: Copy) -> Stuck:
    grace, left = format_duration(copy.supervisor.grace), copy.offspring
    if left is None or copy.context or copy.children:
        what = f"ignored its cancellation for {grace}"
        return Stuck(copy.id, copy.epoch, storable(_where(copy), STACK_LENGTH), what)
    thing, stack = left.evidence()
    outcome, reason = left.ending
    what = f"left {thing} running for {grace} after its attempt had ended"
    if reason and outcome == "cancelled":
        what, reason = f"{what} ({reason})", ""
    return Stuck(copy.id, copy.epoch, storable(stack, STACK_LENGTH), what, outcome, reason)


def _where(copy: Copy) -> str:
    """The chain of awaits in which the copy's task, or one that it started, is waiting."""
    task = copy.task if copy.context else next(iter(copy.children or ()), copy.task)
    frames, step = [], task.get_coro() if task else None
    while (frame := getattr(step, "cr_frame", None)) is not None:
        frames.append((frame, frame.f_lineno))
        step = getattr(step, "cr_await", None)
    return "".join(traceback.StackSummary.extract(frames).format())
