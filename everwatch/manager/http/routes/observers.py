"""Create and read observers."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from everwatch.common.api import Matching, Observer, ObserverDetail, Page, Revision
from everwatch.common.model.lifecycle import Status
from everwatch.common.model.spec import Entry, Strict, Text
from everwatch.manager.core.manager import Manager
from everwatch.manager.http.route import MAX_ID, QuickRoute, TheManager, reply, router
from everwatch.manager.operations import apply, hidden_items, revisions, views
from everwatch.manager.planning.hiding import entry_of
from everwatch.manager.store import listing, lookup, selectors
from everwatch.manager.util.problems import Rejection

routes = router(QuickRoute)

MAX_KEY = 255
NAMES_SHOWN = 20
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string", "maxLength": MAX_KEY},
}


class CreateQuery(Strict):
    allow_pending: bool = False
    restore: bool = False


class Filters(Strict):
    selector: Text | None = None
    status: Status | None = None
    kind: Text | None = None
    service: Text | None = None
    q: Text | None = None
    group: Text | None = None
    item: Text | None = None
    failing: bool = False
    in_doubt: bool = False
    all: bool = False


class MatchingQuery(Filters):
    ids: bool = False


class ListQuery(Filters):
    limit: int = Field(1000, ge=1, le=10_000)
    after: Annotated[Text, Field(pattern=r"^[^/]+(/-?[0-9]{1,18})?$")] | None = None


@routes.post(
    "/v1/observers",
    response_model=Observer,
    responses={201: {"model": Observer}},
    openapi_extra={"parameters": [_KEY]},
)
async def create(
    manager: TheManager, request: Request, query: Annotated[CreateQuery, Query()], body: Entry
) -> Response:
    """Create an observer. Repeating the call changes nothing, and answers 200."""
    key = request.headers.get("idempotency-key")
    if key and (len(key) > MAX_KEY or "\0" in key):
        raise Rejection(422, f"an Idempotency-Key is text of {MAX_KEY} characters at most")
    new, view = await apply.create(
        manager, body, key, allow_pending=query.allow_pending, restore=query.restore
    )
    return reply(view, 201 if new else 200)


@routes.get("/v1/observers", response_model=Page[Observer])
async def list_observers(manager: TheManager, query: Annotated[ListQuery, Query()]) -> Any:
    """Observers by name. `q` is a part of the name, and `all` adds the deleted ones.

    A group is one of them. `group` gives its observers instead, and `item` those that have it.
    """
    name, _, grave = (query.after or "").partition("/")
    return await views.page(manager, (name, int(grave or MAX_ID)), await _filters(manager, query))


@routes.get("/v1/matching", response_model=Matching)
async def matching(manager: TheManager, query: Annotated[MatchingQuery, Query()]) -> Any:
    """How many observers a list has in all. With `ids`, which they are."""
    filters = await _filters(manager, query)
    if not query.ids:
        [(total,)] = await listing.TOTAL.fetch(manager.reads, **filters)
        return {"total": total, "names": [], "ids": []}
    rows = await listing.MATCHING.fetch(manager.reads, **filters)
    names = [name for _, name in rows[:NAMES_SHOWN]]
    return {"total": len(rows), "names": names, "ids": [id for id, _ in rows]}


async def _filters(manager: Manager, query: Filters) -> dict[str, Any]:
    filters = dict(query) | selectors.parse(query.selector)._asdict()
    filters["undeleted"] = not query.all and query.status != "deleted"
    filters["entries"] = query.group is None and query.item is None
    if query.q and query.q.isascii():
        filters["ascii_q"] = filters.pop("q").lower()
    if query.group is not None:
        async with manager.reads.connection() as connection:
            filters["head"] = await lookup.one(connection, query.group)
    if query.item is not None:
        filters["item"] = await hidden_items.meant(manager.reads, filters.get("head"), query.item)
    return filters


@routes.get("/v1/observers/{name}", response_model=ObserverDetail)
async def show(manager: TheManager, name: str) -> Any:
    """The observer that holds the name, or else the last one that did. `@ID` is that very one."""
    if found := await views.detail(manager, name):
        return found
    raise lookup.unknown([name])


@routes.get("/v1/observers/{name}/entry", response_model=Revision)
async def entry(manager: TheManager, name: str) -> Any:
    """Its manifest entry, and the revision that an edit of it expects."""
    async with manager.reads.connection() as connection:
        [one] = await lookup.by_ids(connection, [await lookup.one(connection, name)])
        stored = (await lookup.stored(connection, [one.name])).get(one.name)
        await lookup.check_whole(connection, {one.name: one.id}, "edit", "edit the whole entry")
    if stored is None or stored.stopping or stored.id != one.id:
        raise Rejection(
            409, f"{one.name!r} is stopped; `everwatch create --restore` brings it back"
        )
    await manager.catalog.refresh()
    shown = entry_of(stored, manager.catalog.secret_schemas(stored.kind))
    return {"id": one.id, "revision": revisions.of(stored, manager.settings), "entry": shown}
