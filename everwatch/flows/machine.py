"""Declared transitions, and what they make of an event. No I/O and no clock."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError

from everwatch.common.util.units import Duration
from everwatch.flows.records import Data, Entry, Flow, Position

TIMEOUT = "timeout"
"""The event that a flow gets at its state's deadline."""
BACK = "<back>"
"""A target: the state and data from before the last event, as the log gives them."""

_duration: TypeAdapter[float] = TypeAdapter(Duration)


@dataclass(frozen=True, slots=True)
class On:
    """`event` takes a flow from `source` (one state or several) to `target`.

    `when(position, data)` must depend on its arguments alone, since a replay calls it again.
    """

    event: str
    source: str | Collection[str]
    target: str
    _: KW_ONLY
    when: Callable[[Position, Data], bool] | None = None


class Machine:
    """The rules that all flows of one name follow. The first transition that fits is taken."""

    def __init__(
        self,
        name: str,
        transitions: Iterable[On],
        *,
        start: str = "new",
        final: str | Collection[str] = (),
        deadlines: Mapping[str, float | str] | None = None,
        keep: float | str = "7d",
        max_log: int = 100,
    ) -> None:
        if not 0 < len(name) <= 100 or "/" in name:
            raise ValueError("a machine's name is 1 to 100 characters, without a slash")
        if max_log < 1:
            raise ValueError("max_log must be 1 or more")
        self.name, self.start, self.max_log = name, start, max_log
        self.final = frozenset(_several(final))
        self.keep = _seconds(keep, "keep")
        self.deadlines = {
            state: _seconds(limit, f"the deadline of {state!r}")
            for state, limit in (deadlines or {}).items()
        }
        self._table: dict[tuple[str, str], list[On]] = {}
        for on in transitions:
            for source in _several(on.source):
                self._table.setdefault((source, on.event), []).append(on)
        if mistake := next(iter(self._mistakes()), None):
            raise ValueError(f"machine {name!r}: {mistake}")

    def _mistakes(self) -> Iterable[str]:
        """A misspelt state would otherwise show only as a flow that never ends."""
        sources = {state for state, _ in self._table}
        reached = {self.start} | {on.target for ons in self._table.values() for on in ons} - {BACK}
        for state in sorted((sources | self.final | self.deadlines.keys()) - reached):
            yield f"nothing leads to {state!r}"
        for state in sorted(reached - sources - self.final):
            yield f"nothing leads out of {state!r}, and it is not final"
        for (state, event), ons in self._table.items():
            if any(on.when is None for on in ons[:-1]):
                yield f"{event!r} in {state!r} has a transition after one without `when`"
            if event == TIMEOUT and state not in self.deadlines:
                yield f"{state!r} has a transition on {TIMEOUT!r} but no deadline"
        for state in self.deadlines:
            if state in self.final:
                yield f"{state!r} is final, so it expires after `keep` and takes no deadline"
            if all(on.when for on in self._table.get((state, TIMEOUT), ())):
                yield f"{state!r} has a deadline, so it needs a {TIMEOUT!r} without `when`"

    def begin(self, id: str, now: float) -> Flow:
        """A flow that has accepted nothing yet."""
        return Flow(self.start, id=id, began=now, base=Position(self.start))

    def accept(
        self, flow: Flow, event: str, data: Data, now: float, id: str | None = None
    ) -> Flow | str:
        """The flow after the event, or the reason to refuse it."""
        if id is not None and any(entry.id == id for entry in flow.log):
            return "repeated"
        target = self._target(flow, event, data)
        if target is None:
            return "out of turn"
        if target != BACK:
            return self._append(flow, Entry(event, target, now, data, id))
        if before := flow.previous():
            return self._append(flow, Entry(event, before.state, now, before.data, id, back=True))
        return "nothing to go back to"

    def replay(self, flow: Flow) -> Position:
        """Where the flow's log leads under these transitions."""
        position = flow.base
        for entry in flow.log:
            target = entry.state if entry.back else self._target(position, entry.event, entry.data)
            if target is None or target == BACK:
                raise ValueError(
                    f"flow {flow.id!r} took {entry.event!r} in {position.state!r}, "
                    "which these transitions do not allow"
                )
            position = position.after(replace(entry, state=target))
        return position

    def _target(self, position: Position, event: str, data: Data) -> str | None:
        for on in self._table.get((position.state, event), ()):
            if on.when is None or on.when(position, data):
                return on.target
        return None

    def _append(self, flow: Flow, entry: Entry) -> Flow:
        reached, base, log = flow.after(entry), flow.base, (*flow.log, entry)
        for oldest in log[: -self.max_log]:
            base = base.after(oldest)
        wait = self.keep if entry.state in self.final else self.deadlines.get(entry.state)
        return replace(
            flow,
            state=reached.state,
            data=reached.data,
            repeats=reached.repeats,
            base=base,
            log=log[-self.max_log :],
            accepted=flow.accepted + 1,
            due=None if wait is None else entry.at + wait,
        )


def _several(states: str | Collection[str]) -> Collection[str]:
    return (states,) if isinstance(states, str) else states


def _seconds(duration: float | str, what: str) -> float:
    try:
        seconds = _duration.validate_python(duration)
    except ValidationError:
        seconds = 0
    if not seconds:
        raise ValueError(f"{what} must be a duration above 0 and up to 365d, such as 30s or 2h")
    return seconds
