"""What a manifest would change, for a person to read."""

from collections.abc import Iterator
from typing import Any

from everwatch.common.api import Applied, Change
from everwatch.common.model import numbers
from everwatch.common.model.spec import Entry
from everwatch.common.util.masking import mask_urls

_SIGNS = {"create": "+", "update": "~", "relabel": "~", "prune": "-"}
_EFFECTS = {
    "create": "create",
    "update": "update, restarts it",
    "relabel": "relabel",
    "prune": "stop",
}


def describe(plan: Applied) -> Iterator[str]:
    yield from (f"~ budget {name}" for name in plan.budgets)
    for change in plan.changes:
        yield f"{_SIGNS[change.action]} {change.name} ({_EFFECTS[change.action]})"
        if change.action != "prune":
            yield from (f"    {line}" for line in _fields(change))


def _fields(change: Change) -> list[str]:
    before, after = _flat(change.before), _flat(change.after)
    if change.before is None:
        return [f"{key}: {value}" for key, value in after.items()]
    return [
        f"{key}: {before.get(key, '(unset)')} -> {after.get(key, '(unset)')}"
        for key in before | after
        if before.get(key) != after.get(key)
    ] or ["a hidden password or key differs"]


def _flat(entry: Entry | None) -> dict[str, str]:
    if entry is None:
        return {}
    fields = entry.model_dump(exclude_defaults=True, exclude={"name"})
    return dict(_leaves("", {"kind": entry.kind} | mask_urls(fields)))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}" if path else key, item)
    else:
        yield path, numbers.spell(value, ", ", ": ")
