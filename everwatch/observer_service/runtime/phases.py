"""The life of a copy, as plain functions."""

from typing import Literal

# `between` covers all that precedes or follows an attempt: back-off, budget and cleanup.
# `closing` is an attempt that is cleaning up because its active hours have ended.
Phase = Literal["new", "between", "running", "stalled", "closing", "stopping", "ended"]
Cue = Literal["rest", "attempt", "stall", "close", "cancel", "end"]

_CUES: dict[Phase, dict[Cue, Phase]] = {
    "new": {"rest": "between", "attempt": "running", "cancel": "stopping"},
    "between": {"attempt": "running", "cancel": "stopping", "end": "ended"},
    "running": {"rest": "between", "stall": "stalled", "close": "closing", "cancel": "stopping"},
    "stalled": {"rest": "between", "cancel": "stopping"},
    "closing": {"rest": "between", "cancel": "stopping"},
    "stopping": {"end": "ended"},
    "ended": {},
}


def after(phase: Phase, cue: Cue) -> Phase:
    """A cue that is not listed changes nothing: so nothing but its end undoes a stop."""
    return _CUES[phase].get(cue, phase)


def interruptible(phase: Phase) -> bool:
    """A cleanup that a stall, the hours or an order has set off is not interrupted again."""
    return phase in ("between", "running")
