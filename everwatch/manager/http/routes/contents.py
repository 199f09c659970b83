"""What an observer has gathered: its history, logs, state and inbox."""

from typing import Annotated, Any

from fastapi import Query
from msgspec import Raw
from pydantic import Field

from everwatch.common import api
from everwatch.common.api import Page, Replay, StateEdit
from everwatch.common.model import lifecycle
from everwatch.common.model.events import MAX_STATE_BYTES, dump_changes
from everwatch.common.model.references import strings
from everwatch.common.model.spec import Strict
from everwatch.common.postgres import deadlines, observers
from everwatch.common.postgres.database import Connection
from everwatch.common.util.masking import json_keys, mask_json, mask_key
from everwatch.manager.core.manager import Manager
from everwatch.manager.http.route import MAX_ID, TheManager, router
from everwatch.manager.planning.drafts import dump
from everwatch.manager.planning.hiding import MASKED
from everwatch.manager.store import contents, kin, lookup
from everwatch.manager.store.queries import Pages
from everwatch.manager.util.pacing import pieces
from everwatch.manager.util.problems import Rejection

routes = router()

EDITABLE = ("paused", "failed", "completed")


class PageQuery(Strict):
    limit: int = Field(1000, ge=1, le=10_000)
    after: int | None = Field(None, ge=0, le=MAX_ID)


class InboxQuery(PageQuery):
    parked: bool = False


async def _page(manager: Manager, name: str, pages: Pages, query: PageQuery, **more: Any) -> Any:
    async with manager.reads.connection() as connection:
        if pages in (contents.LOGS, contents.LATEST_LOGS):
            id = await lookup.one(connection, name)
            [(more["observers"],)] = await kin.IDS.fetch(connection, id=id)
        else:
            more["observer"] = await lookup.no_group(connection, name)
        rows, next = await pages.page(connection, query.limit, query.after, **more)
    return {"items": [dict(row) for row in rows], "next": next}


@routes.get("/v1/observers/{name}/history", response_model=Page[api.Transition])
async def history(manager: TheManager, name: str, query: Annotated[PageQuery, Query()]) -> Any:
    """Its transitions, oldest first."""
    return await _page(manager, name, contents.HISTORY, query)


@routes.get("/v1/observers/{name}/logs", response_model=Page[api.LogLine])
async def logs(manager: TheManager, name: str, query: Annotated[PageQuery, Query()]) -> Any:
    """Its latest log lines, or those that follow `after`. `next` is the cursor to poll with."""
    if query.after is None:
        items = (await _page(manager, name, contents.LATEST_LOGS, query))["items"][::-1]
    else:
        items = (await _page(manager, name, contents.LOGS, query))["items"]
    return {"items": items, "next": str(items[-1]["id"] if items else query.after or 0)}


async def _state(connection: Connection, id: int) -> dict[str, Raw]:
    state: dict[str, Raw] = {}
    keys: dict[str, str] = {}
    async for piece in pieces(await contents.STATE.fetch(connection, observer=id)):
        state |= {mask_key(key, keys): Raw(mask_json(value.decode())) for key, value in piece}
    return state


@routes.get("/v1/observers/{name}/state", response_model=dict[str, Any])
async def state(manager: TheManager, name: str) -> Any:
    """Its committed keys."""
    async with manager.reads.connection() as connection:
        return await _state(connection, await lookup.no_group(connection, name))


@routes.patch("/v1/observers/{name}/state", response_model=dict[str, Any])
async def edit_state(manager: TheManager, name: str, body: StateEdit) -> Any:
    """Store or delete keys while it is paused, failed or completed. Returns the new state."""
    try:
        changes = dump_changes(body.changes)
    except ValueError as error:
        raise Rejection(422, f"changes: {error}") from None
    texts = [text for _, text in strings(body.changes)] + json_keys(dump(body.changes))
    if any(map(MASKED.search, texts)):
        raise Rejection(422, "changes: *** stands for a hidden password; write it in full")
    async with manager.writes.transaction() as connection:
        id = await lookup.no_group(connection, name)
        for row in await observers.lock_ids(connection, [id]):
            if row.follows is not None:
                raise Rejection(
                    409, f"{name!r} is {lifecycle.FOLLOWING}; edit its state after that"
                )
            if row.owner is not None or row.status not in EDITABLE:
                said = f"{name!r} is {row.status}, and only a state at rest can be edited"
                raise Rejection(409, f"{said}; `everwatch pause --wait` it first")
        await connection.execute(
            observers.SQL["edit_state"], id, list(changes), list(changes.values())
        )
        await deadlines.show(connection, {(id, key): value for key, value in changes.items()})
        [(size,)] = await contents.STATE_SIZE.fetch(connection, observer=id)
        if size > MAX_STATE_BYTES:
            raise Rejection(413, f"a state may take {MAX_STATE_BYTES // 2**20} MiB at most")
    async with manager.reads.connection() as connection:
        return await _state(connection, id)


@routes.get("/v1/observers/{name}/inbox", response_model=Page[api.InboxItem])
async def inbox(manager: TheManager, name: str, query: Annotated[InboxQuery, Query()]) -> Any:
    """The events that wait in its inbox, or else the parked ones, oldest first."""
    wanted = "parked" if query.parked else "pending"
    page = await _page(manager, name, contents.INBOX, query, state=wanted)
    for item in page["items"]:
        item["data"] = Raw(mask_json(item["data"].decode()))
    return page


@routes.post("/v1/observers/{name}/inbox/replay", response_model=api.Replayed)
async def replay(manager: TheManager, name: str, body: Replay) -> Any:
    """Put parked events back, at the end of its inbox. A parked deadline restarts it."""
    async with manager.writes.transaction() as connection:
        id = await lookup.no_group(connection, name)
        locked = await observers.lock_ids(connection, [id])
        if any(row.wanted == "stop" for row in locked):
            raise Rejection(409, f"{name!r} is stopped, so nothing would take the events")
        count = await deadlines.replay(connection, id, body.ids)
        # A running copy reads its state only as it starts.
        stale = [row for row in locked if count and row.owner is not None]
        orders = [(row, event) for row in stale if (event := lifecycle.order(row, "restart"))]
        dispatch = await observers.store(connection, orders)
        count += await connection.fetchval(contents.SQL["replay"], id, body.ids)
    dispatch.wakes = {row.owner: {id} for row in locked if row.owner is not None}
    manager.publisher.dispatch(dispatch)
    idle = [row.status for row in locked if row.status in EDITABLE]
    return {"count": count, "idle": idle[0] if idle else None}
