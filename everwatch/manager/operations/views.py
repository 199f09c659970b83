"""Observers as replies show them. These are `api.Observer`, built without pydantic for speed."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Raw

from everwatch.common.model import credentials, lifecycle
from everwatch.common.model.spec import Options
from everwatch.common.util.masking import mask_json, may_hold_any
from everwatch.manager.core.manager import Manager
from everwatch.manager.operations.families import Families, Part
from everwatch.manager.operations.waits import Waits
from everwatch.manager.planning.drafts import Draft
from everwatch.manager.planning.hiding import masked_spec
from everwatch.manager.store import listing, lookup
from everwatch.manager.store.catalog import Catalog
from everwatch.manager.store.changes import Made
from everwatch.manager.util.pacing import packed, pieces

_SHOWN = [str(column.name) for column in listing.SHOWN]
_SPEC_OF, _LABELS_OF, _KIND_OF = map(itemgetter, ("spec", "labels", "kind"))
_NULL = Raw(b"null")


_SPEC = ["params", "secrets", *Options.model_fields]
_Spec = msgspec.defstruct("Spec", [(name, Raw, _NULL) for name in _SPEC], gc=False)


_OF_FAMILIES = [
    ("services", Any, ()),
    *((n, Any, None) for n in ("group", "item_count", "observers")),
]
_View: Any = msgspec.defstruct("View", [*_SHOWN, "labels", *_SPEC, *_OF_FAMILIES], gc=False)
_decode_spec = msgspec.json.Decoder(_Spec).decode
_astuple = msgspec.structs.astuple


def _view(shown: Iterable[object], labels: str, spec: str) -> Any:
    return _View(*shown, Raw(labels), *_astuple(_decode_spec(spec)))


def just_made(catalog: Catalog, draft: Draft, made: Made) -> Any:
    """A new observer that has nothing to wait for, without reading it back."""
    known = {"id": made.id, "name": draft.name, "kind": draft.kind, "pool": draft.pool}
    known |= {"status": "created", "reason": lifecycle.WAITING, "epoch": made.epoch, "attempt": 0}
    known |= {"created_at": made.at, "changed_at": made.at, "failing": False, "in_doubt": False}
    spec = masked_spec(draft.spec, catalog.secret_schemas(draft.kind))
    return _view(map(known.get, _SHOWN), mask_json(draft.labels), spec)


class _Reasons:
    """Completes the stored reasons with what only the whole fleet shows."""

    def __init__(self, catalog: Catalog, waits: Waits, masks: bool, *others: Sequence[Any]) -> None:
        self._catalog, self._waits, self._masks = catalog, waits, masks
        self._families = Families(*([Part(r, self._own_view(r)) for r in rows] for rows in others))

    @classmethod
    async def load(cls, manager: Manager, rows: Sequence[Any]) -> "_Reasons":
        heads = [row["id"] for row in rows if row["per_observer"]]
        members = await listing.MEMBERS.fetch(manager.reads, heads=heads) if heads else []
        ids = [row["twin"] for row in (*rows, *members) if row["twin"]]
        twins = await listing.TWINS.fetch(manager.reads, ids=ids) if ids else []
        if rows:
            # As of these rows, so it knows the secret fields of every kind among them.
            await manager.catalog.refresh(rows[0]["catalog"])
        rows = [*rows, *members, *twins]
        ids = [row["id"] for row in rows if row["status"] == "created" and row["service"] is None]
        # One search of them all is quicker than one for each.
        texts = "".join([*map(_SPEC_OF, rows), *map(_LABELS_OF, rows)])
        schemas = any(map(manager.catalog.secret_schemas, set(map(_KIND_OF, rows))))
        masks = schemas or credentials.hinted(texts) or may_hold_any(texts)
        return cls(manager.catalog, await Waits.load(manager, ids), masks, members, twins)

    def view(self, row: Any) -> Any:
        view = self._own_view(row)
        if row["per_observer"] or row["twin"] or row["head"]:
            self._families.complete(Part(row, view))
        elif view.service is not None:
            view.services = (view.service,)
        return view

    def _own_view(self, row: Any) -> Any:
        labels, spec = row["labels"], row["spec"]
        if self._masks:
            labels = mask_json(labels)
            spec = masked_spec(spec, self._catalog.secret_schemas(row["kind"]))
        view = _view(row[: len(_SHOWN)], labels, spec)
        if view.in_doubt:
            view.reason = (
                f"service {view.service} has stopped renewing its lease; was: {view.reason}"
            )
        elif view.status == "created" and view.service is None:
            why = self._waits.why(view.id, view.pool)
            if (
                not why
                and row["unplaced"]
                and (row["head"] or row["twin"])
                and view.max_per_service
            ):
                full = f"every service with room has its max_per_service of {view.max_per_service}"
                why = f"{full}; add a service"
            view.reason += f"; {why}" if why else ""
        return view


async def by_ids(manager: Manager, ids: Sequence[int]) -> list[Any]:
    rows = await listing.BY_IDS.fetch(manager.reads, ids=ids)
    reasons = await _Reasons.load(manager, rows)
    return [reasons.view(row) for row in rows]


async def detail(manager: Manager, name: str) -> dict[str, Any] | None:
    id = lookup.id_in(name)
    for row in await listing.ONE.fetch(manager.reads, id=id, name=name if id is None else None):
        view, found = (await _Reasons.load(manager, [row])).view(row), [row]
        if view.per_observer or view.standby is not _NULL:
            found = await listing.DETAIL_OF_ENTRY.fetch(manager.reads, id=view.id)
        for each in found:
            return msgspec.structs.asdict(view) | {field: each[field] for field in listing.DETAIL}
    return None


async def page(manager: Manager, after: tuple[str, int], filters: dict[str, Any]) -> dict[str, Any]:
    rows, next = await listing.LIST.page(manager.reads, filters["limit"], after, **filters)
    reasons = await _Reasons.load(manager, rows)
    items = [packed([reasons.view(row) for row in piece]) async for piece in pieces(rows)]
    return {"items": items, "next": next}
