"""Entries in the form in which they are stored, and how two of them compare."""

import hashlib
import re
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import msgspec
from msgspec import Struct

from everwatch.common.model import numbers
from everwatch.common.model.spec import Entry, Options
from everwatch.common.util.masking import MASK, mask_urls
from everwatch.manager.planning.parameters import Path, strings

_OPTIONS = set(Options.model_fields)
_MAY_HOLD_PASSWORD = re.compile("@|password=", re.IGNORECASE)
_TEXT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(\s*+:)?')
MASKED = re.compile(r"://[^\s/?#]*:\*\*\*@|[?&]password=\*\*\*(?![^\s&#])", re.IGNORECASE)

load = numbers.load
_UNROUNDED = Context(prec=MAX_PREC)


class Draft(Struct, gc=False):
    """`spec` and `labels` are JSON."""

    name: str
    kind: str
    pool: str
    spec: str
    labels: str


def dump(value: Any) -> str:
    return numbers.encode(value).decode()


def draft_of(entry: Entry) -> Draft:
    spec = {"params": entry.params}
    if not _OPTIONS.isdisjoint(entry.model_fields_set):
        spec |= entry.model_dump(include=_OPTIONS, exclude_none=True)
        if spec.get("retry") == {}:
            del spec["retry"]
    return Draft(entry.name, entry.kind, entry.pool, dump(spec), dump(entry.labels))


def entry_of(draft: Draft) -> dict[str, Any]:
    """The manifest entry, fit for a reply."""
    entry: dict[str, Any] = {"name": draft.name, "kind": draft.kind}
    if draft.pool != "default":
        entry["pool"] = draft.pool
    entry |= load(masked(draft.spec))
    if draft.labels != "{}":
        entry["labels"] = load(draft.labels)
    return entry


def masked(json: str) -> str:
    """JSON without URL passwords."""
    if "://" in json and _MAY_HOLD_PASSWORD.search(json):
        # Text by text, so that numbers keep their digits and no nesting is too deep.
        return _TEXT.sub(_masked_text, json)
    return json


def _masked_text(match: re.Match[str]) -> str:
    is_key = match[1] is not None
    return match[0] if is_key or "://" not in match[0] else dump(mask_urls(load(match[0])))


def same(one: str, other: str) -> bool:
    """Whether two JSON texts hold one value, whatever the order of keys. 1 is 1.0, not true."""
    return one == other or _canonical(load(one)) == _canonical(load(other))


def fingerprint(draft: Draft) -> str:
    values = [draft.name, draft.kind, draft.pool, load(draft.spec), load(draft.labels)]
    return hashlib.sha256(_canonical(values)).hexdigest()


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(_by_value(value), order="sorted")


def _by_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_by_value(item) for item in value]
    if isinstance(value, numbers.Number):
        written, value = Decimal(value.digits), float(value)
        if written != Decimal(repr(value)):
            whole = written == written.to_integral_value()
            return int(written) if whole else msgspec.Raw(str(written.normalize(_UNROUNDED)))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def unmask(spec: str, stored: str | None) -> tuple[str, list[Path]]:
    """The spec with the stored passwords in place of `***`, and the places that have none.

    A text gets its password back only if it is otherwise unchanged and where it was. So nobody can
    send a stored password to another host.
    """
    if MASK not in spec:
        return spec, []
    value, lacking = load(spec), []
    earlier = dict(strings(load(stored)["params"])) if stored else {}
    for path, text in list(strings(value["params"])):
        if path in earlier and mask_urls(earlier[path]) == text:
            holder = value["params"]
            for part in path[:-1]:
                holder = holder[part]
            holder[path[-1]] = earlier[path]
        elif MASKED.search(text):
            lacking.append(path)
    return dump(value), lacking
