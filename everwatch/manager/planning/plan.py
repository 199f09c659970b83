"""What a manifest would change, as plain functions of its entries and the stored observers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from everwatch.common.api import FieldError
from everwatch.common.model.credentials import Schema
from everwatch.common.model.lifecycle import Ending
from everwatch.common.util.masking import MASK
from everwatch.manager.planning.dealing import group_of
from everwatch.manager.planning.drafts import Draft, load, same
from everwatch.manager.planning.hiding import NOT_STORED, unmask, unmask_items, unmask_labels
from everwatch.manager.planning.parameters import dotted
from everwatch.manager.util.problems import MAX_ERRORS, Rejection, invalid, shown

Action = Literal["create", "update", "relabel", "prune"]


class Stored(Draft, gc=False):
    """An observer that is not deleted. `active`: it has or waits for a slot."""

    id: int = 0
    generation: int = 0
    stopping: bool = False
    active: bool = False
    paused: bool = False
    ending: Ending | None = None
    ending_reason: str | None = None
    # The row of the group that it is an observer of.
    head: int | None = None


class PlanStep(Struct, gc=False):
    """One change to one observer. For a prune, `entry` is the one that goes."""

    action: Action
    entry: Draft
    before: Stored | None = None
    # For a create: the observer of its name that is still stopping.
    replaces: int | None = None
    # For the create of a group: the stopped one whose dealing and states it takes over.
    like: int | None = None


def action_for(draft: Draft, stored: Stored | None) -> Action | None:
    if stored is None:
        return "create"
    if draft.pool != stored.pool or not same(draft.spec, stored.spec):
        return "update"
    if (draft.per_observer, draft.max_per_service) != (stored.per_observer, stored.max_per_service):
        return "update"
    if draft.items is not None and set(draft.items) != set(stored.items or ()):
        return "update"
    if draft.labels != stored.labels and load(draft.labels) != load(stored.labels):
        return "relabel"
    return None


def conflicts(draft: Draft, stored: Stored | None) -> Iterator[tuple[str, str]]:
    if stored is None:
        return
    if stored.head is not None:
        yield "name", f"the group {group_of(draft.name)!r} has an observer of this name"
    elif (stored.per_observer is None) != (draft.per_observer is None):
        was = (
            "is a group, and needs `items` or `per_observer`" if stored.per_observer else "has none"
        )
        yield "items", f"it {was}; to change that, stop it first"
    elif stored.kind != draft.kind:
        yield "kind", f"it is of kind {stored.kind!r}, which cannot change; stop it first"


def _put_back(draft: Draft, stored: Stored | None, schemas: list[Schema]) -> list[tuple[str, str]]:
    """Give the draft what its masks stand for. Returns the faults, each with its field."""
    draft.spec, lacking = unmask(draft.spec, stored.spec if stored else None, schemas)
    faults = [(dotted(path), message) for path, message in lacking]
    draft.labels, keys = unmask_labels(draft.labels, stored.labels if stored else None)
    if keys:
        faults += [(f"labels.{key}", NOT_STORED) for key in keys]
    if draft.items:
        draft.items, unknown = unmask_items(draft.items, (stored and stored.items) or ())
        faults += [("items", f"{shown(item)!r}: {NOT_STORED}") for item in unknown[:MAX_ERRORS]]
    return faults


@dataclass
class Plan:
    """Steps in the manifest's order, and then the prunes."""

    secret_schemas: Callable[[str], list[Schema]]
    steps: list[PlanStep] = field(default_factory=list)
    unchanged: int = 0
    errors: list[FieldError] = field(default_factory=list)
    status: int = 409

    def consider(self, at: int, draft: Draft, stored: Stored | None) -> None:
        replaces = None
        if stored and stored.stopping:
            replaces, stored = stored.id, None
        masked = draft.items or MASK in draft.spec or MASK in draft.labels
        lacking = _put_back(draft, stored, self.secret_schemas(draft.kind)) if masked else ()
        faults = [*conflicts(draft, stored)] if stored else []
        if lacking:
            faults += lacking
            self.status = 422
        if faults:
            for where, message in faults[: max(0, MAX_ERRORS - len(self.errors))]:
                error = FieldError(entry=at, name=draft.name, field=where, message=message)
                self.errors.append(error)
        elif action := action_for(draft, stored):
            self.steps.append(PlanStep(action, draft, stored, replaces))
        else:
            self.unchanged += 1

    def check(self) -> None:
        if self.errors:
            raise invalid(self.errors, self.status)

    def names(self, action: Action) -> list[str]:
        return [step.entry.name for step in self.steps if step.action == action]


def check_prune(pruned: int, selected: int, entries: int, allowed: int | None) -> None:
    """A file that was cut short, or the wrong one, must not stop a fleet."""
    if allowed is not None:
        why = f"more than the {allowed:,} allowed" if pruned > allowed else None
    elif not entries:
        why = "because the manifest is empty"
    else:
        why = "more than a tenth" if pruned * 10 > selected else None
    if why:
        raise Rejection(
            409,
            f"pruning would stop {pruned:,} of the {selected:,} selected observers, {why}; "
            f"if that is meant, pass --max-prune {pruned}",
        )
