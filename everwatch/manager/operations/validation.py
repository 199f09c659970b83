"""Checks the entries of a call, all of them, before any transaction begins."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from pydantic import ValidationError

from everwatch.common.api import FieldError
from everwatch.common.model import references
from everwatch.common.model.checking import Fault
from everwatch.common.model.offers import params_of
from everwatch.common.model.spec import MAX_SPEC_BYTES, Entry, in_force
from everwatch.common.util.errors import nearest
from everwatch.common.util.nested import Path
from everwatch.manager.planning.drafts import Draft, draft_of, dump
from everwatch.manager.planning.parameters import dotted, shortened
from everwatch.manager.store.catalog import Catalog
from everwatch.manager.util.pacing import pieces
from everwatch.manager.util.problems import (
    MAX_ERRORS,
    Rejection,
    decode,
    field_errors,
    invalid,
    shown,
)

_EXPONENT = re.compile(r"[eE]\+?[0-9]{2,3}[],}]")
# Leaves room for the numbers of its observers.
MAX_GROUP_NAME = 190
_MERGED = ("params", "labels", "retry")
# Each entry gets a copy of the defaults, so a small body could fill the memory.
MAX_COPIED_BYTES = 512 * 2**20


def with_defaults(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    entry = defaults | given
    for key in _MERGED:
        if isinstance(given.get(key), dict) and isinstance(defaults.get(key), dict):
            entry[key] = defaults[key] | given[key]
    return entry


def check_defaults(defaults: dict[str, Any]) -> None:
    """Once, rather than as a fault of every entry."""
    if "name" in defaults:
        raise invalid([FieldError(field="defaults.name", message="each entry names itself")])
    try:
        Entry.model_validate({"name": "any", "kind": "any"} | defaults, strict=True)
    except ValidationError as error:
        errors = field_errors(error.errors(include_input=False), Entry)
        raise invalid(
            [FieldError(field=f"defaults.{e.field}", message=e.message) for e in errors]
        ) from None


class Validation:
    """Once `finish` has passed, `drafts` holds every entry at its position."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._errors: list[FieldError] = []
        self._budgets: dict[str, dict[int, Draft]] = {}
        self.positions: dict[str, int] = {}
        self.drafts: list[Draft] = []
        # By position: those whose parameters are left to `judging`.
        self.doubtful: dict[int, Draft] = {}
        # By pool and kind: see `Catalog.checked`.
        self.checked: dict[str, dict[str, str | None]] = {}

    @property
    def uses_budgets(self) -> bool:
        return bool(self._budgets)

    async def read(self, entries: list[msgspec.Raw], defaults: dict[str, Any]) -> None:
        check_defaults(defaults)
        if len(dump(defaults)) * len(entries) > MAX_COPIED_BYTES:
            said = f"defaults: their copies in all entries may take {MAX_COPIED_BYTES // 2**20} MiB"
            raise Rejection(413, f"{said} at most; shorten them, or split the manifest")
        async for piece in pieces(range(len(entries))):
            for at in piece:
                try:
                    given = decode(entries[at], dict, "the entry")
                except Rejection as refusal:
                    self._fault(at, None, "", str(refusal))
                else:
                    self._validate(at, with_defaults(given, defaults) if defaults else given)
                if len(self._errors) >= MAX_ERRORS:
                    return

    def _validate(self, at: int, given: dict[str, Any]) -> None:
        try:
            self.add(at, Entry.model_validate(given, strict=True))
        except ValidationError as error:
            faults = field_errors(error.errors(include_input=False), Entry)
            wrong = {fault.field.partition(".")[0] for fault in faults}
            for fault in faults:
                self._fault(at, given.get("name"), fault.field, fault.message)
            if wrong.isdisjoint({"name", "kind", "params"}):
                # What is wrong with the rest of it should not take another try to learn.
                fields = given.keys() & Entry.model_fields.keys() - wrong
                self.add(at, Entry.model_validate({key: given[key] for key in fields}))

    def add(self, at: int, entry: Entry) -> None:
        draft = draft_of(entry)
        self.drafts.append(draft)
        if self.positions.setdefault(entry.name, at) != at:
            message = f"entry {self.positions[entry.name] + 1} already has this name"
            self._fault(at, entry.name, "name", message)
        for field, message in self._faults(at, entry, draft):
            self._fault(at, entry.name, field, message)

    def _faults(self, at: int, entry: Entry, draft: Draft) -> Iterator[tuple[str, str]]:
        known = self._catalog.find(entry.kind, entry.pool)
        presets = self._catalog.presets(entry.kind, entry.pool)
        for budget in self._catalog.budgets(entry.kind, entry.pool, entry.budget):
            self._budgets.setdefault(budget, {})[at] = draft
        if entry.standby and any(in_force(entry.subscribes, p.subscribes) for p in presets):
            yield "standby", "its two copies would share no inbox, so it cannot have `subscribes`"
        if draft.per_observer and len(entry.name) > MAX_GROUP_NAME:
            yield "name", f"a group's name may have {MAX_GROUP_NAME} characters at most"
        if known is None:
            yield "kind", self._catalog.unknown(entry.kind)
        elif len(draft.spec.encode()) > MAX_SPEC_BYTES:
            yield "params", f"an observer's spec may take {MAX_SPEC_BYTES // 1024} KiB at most"
        else:
            faults: list[tuple[Path, str]] = []
            if references.OPENING in draft.spec:
                faults += references.faults(entry.params, entry.secrets)
            if _EXPONENT.search(draft.spec):
                faults += shortened(known, entry.params)
            if not faults and not self._plainly_taken(draft):
                self.doubtful[at] = draft
            for path, message in faults:
                yield dotted(path), message

    def _plainly_taken(self, draft: Draft) -> bool:
        key, params = (draft.kind, draft.pool), params_of(draft.spec)
        if draft.kind not in (checked := self.checked.setdefault(draft.pool, {})):
            checked[draft.kind] = self._catalog.checked(*key)
        return any(offer.takes(params) for offer, _ in self._catalog.offers(*key))

    def refuse(self, faults: Mapping[int, Sequence[Fault]]) -> None:
        """Note what is wrong with the parameters at these positions."""
        for at in sorted(faults)[:MAX_ERRORS]:
            for fault in faults[at]:
                self._fault(at, self.doubtful[at].name, dotted(fault.path), fault.message)

    def lacking(self, budgets: Iterable[str]) -> dict[int, Draft]:
        """By position: those that draw on some other budget."""
        unknown = self._budgets.keys() - set(budgets)
        return {at: draft for budget in unknown for at, draft in self._budgets[budget].items()}

    def finish(self, budgets: Iterable[str], changed: Container[int]) -> None:
        """Raise every error that was found. Of the `lacking`, only the `changed` are at fault."""
        known = set(budgets)
        for n, budget in enumerate(self._budgets.keys() - known):
            # Hints are slow to find among many.
            hint = nearest(budget, known) if n < 3 else ""
            message = f"unknown budget {budget!r}{hint or '; declare it under budgets'}"
            for at, draft in self._budgets[budget].items():
                if at in changed and len(self._errors) < MAX_ERRORS:
                    self._fault(at, draft.name, "budget", message)
        if self._errors:
            raise invalid(sorted(self._errors, key=lambda error: error.entry or 0))

    def _fault(self, at: int, name: object, field: str, message: str) -> None:
        known_as = shown(name) if isinstance(name, str) else None
        self._errors.append(FieldError(entry=at, name=known_as, field=field, message=message))
