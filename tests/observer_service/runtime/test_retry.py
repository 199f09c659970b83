"""The retry policy, as plain functions."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everwatch import Fatal, RetryAfter, retry
from everwatch.observer_service.api.errors import Returned, Stalled
from everwatch.observer_service.api.retry import Policy, delay, judge


def verdict(error, failures=1, **spec):
    policy = Policy().overridden(retry(jitter=0, **spec))
    return judge(policy, error, failures, random.Random(0))


def caused_by(cause):
    error = RuntimeError("outer")
    error.__cause__ = cause
    return error


def test_the_default_doubles_up_to_a_minute_for_ever():
    delays = [verdict(OSError(), n).delay for n in (1, 2, 3, 7, 100_000, 2**31 - 1)]
    assert delays == pytest.approx([1, 2, 4, 60, 60, 60])


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-3, 1e4), st.floats(1, 100), st.floats(0, 1), st.integers(1, 2**31 - 1))
def test_a_delay_stays_within_its_bounds(initial, factor, jitter, failures):
    policy = Policy().overridden(retry(initial=initial, factor=factor, jitter=jitter))
    wait = delay(policy, failures, random.Random(failures))
    assert initial * (1 - jitter) * 0.999 <= wait <= policy.max * 1.001


def test_jitter_spreads_a_crowd():
    rng = random.Random(0)
    delays = [delay(Policy(), 100_000, rng) for _ in range(1000)]
    assert 30 <= min(delays) < 31 < 59 < max(delays) <= 60


def test_a_list_of_intervals_repeats_its_last():
    delays = [verdict(OSError(), n, intervals=[0, "5s", "1m"]).delay for n in (1, 2, 3, 100_000)]
    assert delays == [0, 5, 60, 60]


def test_an_observer_overrides_its_kind_field_by_field():
    kind = Policy().overridden(retry(intervals=[7], attempts=3))
    own = kind.overridden(retry(initial="5m"))
    assert (own.intervals, own.attempts, own.initial, own.max) == ((), 3, 300, 300)


def test_attempts_run_out():
    assert verdict(OSError(), 2, attempts=3).delay == 2
    assert verdict(OSError(), 3, attempts=3).why == "gave up after 3 attempts"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda error: error,
        caused_by,
        lambda error: ExceptionGroup("", [ValueError(), ExceptionGroup("", [caused_by(error)])]),
    ],
)
def test_types_are_found_through_causes_and_groups(wrap):
    assert verdict(wrap(Fatal("no"))).delay is None
    assert verdict(wrap(RetryAfter(90))).delay == 90
    assert verdict(wrap(PermissionError()), never=[OSError]).delay is None
    assert verdict(wrap(PermissionError()), never=["PermissionError"]).delay is None
    assert verdict(wrap(PermissionError()), only=[OSError]).delay == 1
    assert verdict(wrap(KeyError()), only=[OSError]).delay is None


def test_from_none_hides_a_cause_and_a_cycle_ends():
    error = RuntimeError()
    error.__context__, error.__suppress_context__ = Fatal("handled"), True
    assert verdict(error).delay == 1
    error.__cause__ = caused_by(error)
    assert verdict(error).delay == 1


@pytest.mark.parametrize("error", [Returned(), Stalled(), RetryAfter(0)])
def test_only_does_not_turn_a_quiet_end_into_a_failure(error):
    assert verdict(error, only=[OSError]).delay == 1


def test_retry_after_never_shortens_the_back_off():
    late = verdict(RetryAfter(3), 5)
    assert (late.delay, late.hold) == (pytest.approx(16), 3)
