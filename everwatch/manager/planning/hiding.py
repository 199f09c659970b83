"""Credentials leave the manager as `***`, and a manifest that still says so keeps them."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from everwatch.common.model import credentials, references
from everwatch.common.model.credentials import Schema
from everwatch.common.model.references import strings
from everwatch.common.util.masking import CREDENTIAL_NAME, MASK, json_keys, mask_json, mask_urls
from everwatch.common.util.nested import Path, leaves
from everwatch.manager.planning.drafts import Draft, dump, load

MASKED = re.compile(
    rf"://[^\s/?#]*:\*\*\*@|[?&](?:{CREDENTIAL_NAME})=\*\*\*(?![^\s&#])", re.IGNORECASE
)
_ADDRESS = re.compile(
    r"host|url|uri\b|server|proxy|endpoint|addr|domain|broker|dsn|\b(port|api|command)(?![\w-])",
    re.I,
)
NOT_STORED = "*** stands for a hidden password or key, and none is stored here; write it in full"
_MOVED = "*** stands for a hidden password or key, and an address has changed; write it in full"


def masked_spec(spec: str, schemas: Sequence[Schema]) -> str:
    """A spec without any credential. `schemas` are those of its kind that declare some."""
    if schemas or credentials.hinted(spec):
        value = load(spec)
        for path, _ in list(credentials.find(value["params"], schemas)):
            _put(value["params"], path, MASK)
        spec = dump(value)
    return mask_json(spec)


def entry_of(draft: Draft, schemas: Sequence[Schema]) -> dict[str, Any]:
    """The manifest entry, fit for a reply."""
    entry: dict[str, Any] = {"name": draft.name, "kind": draft.kind}
    if draft.pool != "default":
        entry["pool"] = draft.pool
    entry |= load(masked_spec(draft.spec, schemas))
    if draft.labels != "{}":
        entry["labels"] = load(mask_json(draft.labels))
    if draft.per_observer or draft.max_per_service:
        layout = "per_observer", "max_per_service", "items"
        entry |= {name: value for name in layout if (value := getattr(draft, name)) is not None}
    if draft.items:
        entry["items"] = mask_urls(draft.items)
    return entry


def _put(holder: Any, path: Path, value: Any) -> None:
    for part in path[:-1]:
        holder = holder[part]
    holder[path[-1]] = value


def unmask(
    spec: str, stored: str | None, schemas: Sequence[Schema]
) -> tuple[str, list[tuple[Path, str]]]:
    """The spec with the stored credentials in place of `***`, and the faults that remain.

    Nobody can send a stored credential to another host: a URL gets its own back only if it is
    otherwise unchanged, and a parameter only if no address among the parameters has changed.
    """
    if MASK not in spec:
        return spec, []
    keys: dict[str, str] = {}
    mask_json(stored or "", keys)
    for key, shown in keys.items():
        spec = spec.replace(f"{dump(shown)}:", f"{dump(key)}:")
    value = load(spec)
    faults: list[tuple[Path, str]] = [
        ((k,), NOT_STORED) for k in json_keys(spec) if MASKED.search(k)
    ]
    params, before = value["params"], load(stored)["params"] if stored else {}
    whole = [path for path, text in credentials.find(params, schemas) if text == MASK]
    earlier, hidden = dict(strings(before)), dict(credentials.find(before, schemas))
    for path, text in list(strings(params)):
        if path in earlier and mask_urls(earlier[path]) == text:
            _put(params, path, earlier[path])
        elif MASKED.search(text):
            faults.append((path, NOT_STORED))
    for path in hidden.keys() & whole:
        _put(params, path, hidden[path])
    moved = _addresses(params) != _addresses(before)
    for path in whole:
        if path not in hidden or moved:
            faults.append((path, _MOVED if path in hidden else NOT_STORED))
    return dump(value), [*faults, *references.faults(params, value.get("secrets"))]


def unmask_labels(labels: str, stored: str | None) -> tuple[str, list[str]]:
    """The labels with the stored values in place of masked ones, and the keys that have none."""
    if MASK not in labels:
        return labels, []
    given, before = load(labels), load(stored or "{}")
    kept = {key: value for key, value in before.items() if mask_urls(value) == given.get(key)}
    return dump(given | kept), [k for k, v in given.items() if k not in kept and MASKED.search(v)]


def behind_masks(stored: Iterable[str]) -> dict[str, list[str]]:
    """The items that are shown masked, by how they are shown. Several may look alike."""
    found: dict[str, list[str]] = {}
    for item in stored:
        if (shown := mask_urls(item)) != item:
            found.setdefault(shown, []).append(item)
    return found


def unmask_items(items: list[str], stored: Iterable[str]) -> tuple[list[str], list[str]]:
    """The items with all those that a masked one stands for, and those that stand for none."""
    if not any(MASK in item for item in items):
        return items, []
    hidden = behind_masks(stored)
    whole = dict.fromkeys(each for item in items for each in hidden.get(item, (item,)))
    return list(whole), [item for item in items if item not in hidden and MASKED.search(item)]


def _addresses(params: Any) -> dict[Path, Any]:
    """The values that may say where a credential goes."""
    return {
        path: value
        for path, value in leaves(params)
        if _ADDRESS.search(" ".join(map(str, path))) or (isinstance(value, str) and "://" in value)
    }
