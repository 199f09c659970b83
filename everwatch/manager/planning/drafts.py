"""Entries in the form in which they are stored, and how two of them compare."""

import hashlib
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import msgspec
from msgspec import Struct

from everwatch.common.model import numbers
from everwatch.common.model.items import DEFAULT_PER_OBSERVER
from everwatch.common.model.spec import Entry, Options
from everwatch.common.util.nested import mapped

_OPTIONS = set(Options.model_fields)

load = numbers.load
_UNROUNDED = Context(prec=MAX_PREC)


class Draft(Struct, gc=False):
    """`spec` and `labels` are JSON."""

    name: str
    kind: str
    pool: str
    spec: str
    labels: str
    # Only a group has these two. With no list, the items that it has stay as they are.
    per_observer: int | None = None
    items: list[str] | None = None
    max_per_service: int | None = None

    @property
    def standby(self) -> bool:
        return '"standby"' in self.spec and bool(load(self.spec).get("standby"))

    @property
    def plain(self) -> bool:
        """Whether it is one row, which the broker places."""
        return not (self.per_observer or self.max_per_service or self.standby)


def dump(value: Any) -> str:
    return numbers.encode(value).decode()


def draft_of(entry: Entry) -> Draft:
    spec: dict[str, Any] = {"params": entry.params}
    if not _OPTIONS.isdisjoint(entry.model_fields_set):
        spec |= entry.model_dump(include=_OPTIONS, exclude_none=True)
        if spec.get("retry") == {}:
            del spec["retry"]
        if entry.standby is False:
            del spec["standby"]
    if entry.secrets:
        spec["secrets"] = sorted(set(entry.secrets))
    per_observer = entry.per_observer or (None if entry.items is None else DEFAULT_PER_OBSERVER)
    layout = per_observer, entry.items, entry.max_per_service
    return Draft(entry.name, entry.kind, entry.pool, dump(spec), dump(entry.labels), *layout)


def same(one: str, other: str) -> bool:
    """Whether two JSON texts hold one value, whatever the order of keys. 1 is 1.0, not true."""
    return one == other or _canonical(load(one)) == _canonical(load(other))


def needs_restart(draft: Draft, before: Draft) -> bool:
    """Labels, items, limits and `standby` reach a copy as it runs."""
    specs = (dump(load(each.spec) | {"standby": None}) for each in (draft, before))
    return draft.pool != before.pool or not same(*specs)


def fingerprint(draft: Draft) -> str:
    values = [draft.name, draft.kind, draft.pool, load(draft.spec), load(draft.labels)]
    if draft.per_observer or draft.max_per_service:
        values += [draft.per_observer, draft.items, draft.max_per_service]
    return hashlib.sha256(_canonical(values)).hexdigest()


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(mapped(value, _by_value), order="sorted")


def _by_value(value: Any) -> Any:
    if isinstance(value, numbers.Number):
        written, value = Decimal(value.digits), float(value)
        if written != Decimal(repr(value)):
            whole = written == written.to_integral_value()
            return int(written) if whole else msgspec.Raw(str(written.normalize(_UNROUNDED)))
    return int(value) if isinstance(value, float) and value.is_integer() else value
