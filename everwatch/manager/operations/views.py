"""Observers as replies show them. These are `api.Observer`, built without pydantic for speed."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from everwatch.common.api import Service
from everwatch.common.model import lifecycle
from everwatch.manager.core import Manager
from everwatch.manager.pacing import packed, pieces
from everwatch.manager.planning.drafts import Draft, masked
from everwatch.manager.store import fleet, selectors
from everwatch.manager.store.changes import Made

SQL = selectors.statements(__file__)
_NULL = Raw(b"null")


class _Spec(Struct, gc=False):
    params: Raw
    retry: Raw = _NULL
    stall_after: Raw = _NULL
    budget: Raw = _NULL
    isolation: Raw = _NULL
    subscribes: Raw = _NULL


_View: Any = msgspec.defstruct(
    "View",
    [
        *("id", "name", "kind", "pool", "status", "reason", "service", "epoch", "attempt"),
        *("created_at", "changed_at", "due_at", "last_data_at", "labels"),
        *_Spec.__struct_fields__,
    ],
    gc=False,
)
_decode_spec = msgspec.json.Decoder(_Spec).decode
_astuple = msgspec.structs.astuple


def _view(row: Any) -> Any:
    return _View(*row[:13], Raw(row[13]), *_astuple(_decode_spec(masked(row[14]))))


def just_made(draft: Draft, made: Made) -> Any:
    """A new observer that has nothing to wait for, without reading it back."""
    head = made.id, draft.name, draft.kind, draft.pool, "created", lifecycle.WAITING, None
    return _view((*head, made.epoch, 0, made.at, made.at, None, None, draft.labels, draft.spec))


class _Reasons:
    """Completes the stored reasons with what only the whole fleet shows."""

    def __init__(self, services: Sequence[Service], broker: bool) -> None:
        self._why = cache(lambda pool, kind: fleet.why_waiting(services, pool, kind, broker=broker))

    @classmethod
    async def load(cls, manager: Manager, rows: Sequence[Any]) -> "_Reasons":
        waits = any(row[4] == "created" and row[6] is None for row in rows)
        return cls(await manager.services() if waits else [], manager.publisher.healthy)

    def view(self, row: Any) -> Any:
        view = _view(row)
        if row[15]:
            view.reason = (
                f"service {view.service} has stopped renewing its lease; was: {view.reason}"
            )
        elif view.status == "created" and view.service is None:
            why = self._why(view.pool, view.kind)
            view.reason += f"; {why}" if why else ""
        return view


async def by_ids(manager: Manager, ids: Sequence[int]) -> list[Any]:
    rows = await manager.reads.fetch(SQL["columns"] + SQL["by_ids"], ids)
    reasons = await _Reasons.load(manager, rows)
    return [reasons.view(row) for row in rows]


async def detail(manager: Manager, id: int) -> dict[str, Any] | None:
    for view in await by_ids(manager, [id]):
        for more in await manager.reads.fetch(SQL["detail"], id):
            return msgspec.structs.asdict(view) | dict(more)
    return None


async def page(manager: Manager, limit: int, *filters: object) -> dict[str, Any]:
    rows = await manager.reads.fetch(SQL["columns"] + SQL["page"], *filters, limit + 1)
    more, rows = len(rows) > limit, rows[:limit]
    reasons = await _Reasons.load(manager, rows)
    return {
        "items": [packed([reasons.view(row) for row in piece]) async for piece in pieces(rows)],
        "next": f"{rows[-1]['name']}/{rows[-1]['grave']}" if more else None,
    }
