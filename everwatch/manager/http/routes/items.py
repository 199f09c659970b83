"""The items of a group: which observer has each, and changing them as it runs."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from everwatch.common.api import Item, ItemsChange, ItemsChanged, Page
from everwatch.common.model.spec import Strict, Text
from everwatch.common.postgres import observers
from everwatch.common.util.masking import mask_urls
from everwatch.manager.http.route import BulkRoute, TheManager, router
from everwatch.manager.operations import hidden_items
from everwatch.manager.store import kin, lookup
from everwatch.manager.util.problems import Rejection, shown

routes = router(BulkRoute)


class ItemsQuery(Strict):
    item: Text | None = None
    limit: int = Field(1000, ge=1, le=10_000)
    after: str | None = Field(None, max_length=3000)


def _no_group(name: str) -> Rejection:
    return Rejection(409, f"{name!r} is no group: its entry has no `items`")


@routes.get("/v1/observers/{name}/items", response_model=Page[Item])
async def items(manager: TheManager, name: str, query: Annotated[ItemsQuery, Query()]) -> Any:
    """The items of a group or of one of its observers, in order, each with its observer."""
    async with manager.reads.connection() as connection:
        id = await lookup.one(connection, name)
        [row] = await kin.ROW.fetch(connection, id=id)
        if not (row["per_observer"] or row["head"]):
            raise _no_group(name)
        observer = None if row["per_observer"] else row["twin"] if row["standby"] else id
        filters = {"head": (head := row["head"] or id), "observer": observer}
        if query.item is not None:
            filters["item"] = await hidden_items.meant(connection, head, query.item)
        after = [hidden_items.item_of(query.after, manager.settings)] if query.after else None
        rows, next = await kin.ITEMS.page(connection, query.limit, after, **filters)
    found = [{"item": mask_urls(item), "observer": holder} for item, holder in rows]
    return {"items": found, "next": next and hidden_items.cursor(next, manager.settings)}


@routes.patch("/v1/observers/{name}/items", response_model=ItemsChanged)
async def change_items(manager: TheManager, name: str, body: ItemsChange) -> Any:
    """Add and remove items, all or nothing, with no restart. Repeating it changes nothing."""
    async with manager.ordering() as changes:
        id = await lookup.one(changes.connection, name)
        [row] = await observers.lock_ids(changes.connection, [id])
        if row.head is not None:
            raise Rejection(409, f"{name!r} is one observer of a group; change the group's items")
        if not row.is_group:
            raise _no_group(name)
        if row.wanted == "stop":
            raise Rejection(409, f"cannot change the items of {name!r}: deleted")
        add, remove = await hidden_items.change(changes.connection, id, body.add, body.remove)
        if both := set(body.add).intersection([*body.remove, *remove]):
            raise Rejection(422, f"{shown(min(both))!r} is both added and removed")
        added, removed = await changes.change_items(id, add, remove)
        if added or removed:
            await changes.touch(row)
    return {"added": added, "removed": removed}
