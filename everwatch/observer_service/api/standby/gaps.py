"""Whether a copy's time without data was the other copy's too."""

from everwatch.observer_service.api.standby.notes import Sight

Span = tuple[float, float]


def shared_gap(mine: Span, other: Sight, *, exact: bool) -> Span | None:
    """The gap that this copy must report. Of two that were blind, the first to see again does.

    A span is not `exact` if its start comes from the tables, which lag by a second or two.
    """
    since, until = mine
    if other.until is not None:
        first = other.asking and other.until > until
        # The other took this copy's word that it saw, but its connection was dead already.
        misled = exact and not (other.asking or other.reported)
        if other.since is None or not (first or misled):
            return None
        until = min(until, other.until)
    since = max(since, other.since or since)
    return (since, until) if since < until else None
