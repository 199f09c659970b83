"""Every short life of a copy, through the product's own steps."""

from itertools import product
from typing import get_args

from everwatch.observer_service.runtime.phases import Cue, after, interruptible


def test_a_cancelled_copy_never_runs_again_and_is_interrupted_once():
    for steps in product(get_args(Cue), repeat=5):
        phase, cancelled = "new", False
        for step in steps:
            phase, cancelled = after(phase, step), cancelled or step == "cancel"
            if cancelled:
                assert phase in ("stopping", "ended") and not interruptible(phase), steps


def test_a_stalled_attempt_is_left_to_clean_up_and_then_retried():
    stalled = after("running", "stall")
    assert not interruptible(stalled)
    assert after(after(stalled, "rest"), "attempt") == "running"
