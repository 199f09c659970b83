"""What a manifest would change, for a person to read."""

from collections.abc import Iterator
from typing import Any

from everwatch.common.api import Applied, Change
from everwatch.common.model import numbers
from everwatch.common.model.spec import Entry
from everwatch.common.util.masking import mask_urls

_MOST_ITEMS = 10
_SIGNS = {"create": "+", "update": "~", "relabel": "~", "prune": "-"}


def describe(plan: Applied) -> Iterator[str]:
    yield from (f"~ budget {name}" for name in plan.budgets)
    for change in plan.changes:
        yield f"{_SIGNS[change.action]} {change.name} ({_effect(change)})"
        if change.action != "prune":
            yield from (f"    {line}" for line in _fields(change))


def _effect(change: Change) -> str:
    if change.action == "update":
        return "update, restarts it" if change.restarts else "update, with no restart"
    return "stop" if change.action == "prune" else change.action


def _items(change: Change) -> list[str]:
    if change.after is None or change.after.items is None:
        return []
    before, after = set((change.before and change.before.items) or ()), set(change.after.items)
    lines = []
    for verb, items in (("added", sorted(after - before)), ("removed", sorted(before - after))):
        if items:
            more = f" and {len(items) - _MOST_ITEMS:,} more" * (len(items) > _MOST_ITEMS)
            lines.append(f"items {verb}: {', '.join(items[:_MOST_ITEMS])}{more}")
    return lines


def _fields(change: Change) -> list[str]:
    before, after = _flat(change.before), _flat(change.after)
    if change.before is None:
        return [f"{key}: {value}" for key, value in after.items()] + _items(change)
    return [
        f"{key}: {before.get(key, '(unset)')} -> {after.get(key, '(unset)')}"
        for key in before | after
        if before.get(key) != after.get(key)
    ] + _items(change) or ["a hidden password or key differs"]


def _flat(entry: Entry | None) -> dict[str, str]:
    if entry is None:
        return {}
    fields = entry.model_dump(exclude_defaults=True, exclude={"name", "items"})
    return dict(_leaves("", {"kind": entry.kind} | mask_urls(fields)))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}" if path else key, item)
    else:
        yield path, numbers.spell(value, ", ", ": ")
