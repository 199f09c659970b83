"""Publish events, and watch them pass."""

import time
import uuid
from typing import Annotated, Any

from fastapi import Query
from starlette.responses import JSONResponse, Response

from everwatch.common.api import Publish, Published
from everwatch.common.fleet import outbox
from everwatch.common.model.events import Envelope, Event, dump_value
from everwatch.common.model.spec import Name, Pattern, Strict
from everwatch.manager.http import tail
from everwatch.manager.http.route import TheManager, router
from everwatch.manager.util.problems import Rejection

routes = router()

MOST_UNSENT = 1_000_000


class JsonLines(JSONResponse):
    media_type = tail.MEDIA_TYPE


class TailQuery(Strict):
    pattern: Pattern = "#"
    source: Name | None = None


@routes.post("/v1/events", response_model=Published)
async def publish(manager: TheManager, body: Publish) -> Any:
    """Store an event for its subscribers' inboxes and for the events exchange."""
    id = body.id or uuid.uuid4().hex
    try:
        event = Envelope(id, body.topic, dump_value(body.data, "data"), "api", time.time())
    except ValueError as error:
        raise Rejection(422, str(error)) from None
    if len(id.encode()) > 255:
        raise Rejection(422, "id: RabbitMQ takes an id of 255 bytes at most")
    async with manager.writes.transaction() as connection:
        if await outbox.depth(connection, exact=False) >= MOST_UNSENT:
            raise Rejection(503, f"{MOST_UNSENT:,} events wait to be sent; check RabbitMQ")
        dispatch = await outbox.add(connection, [event])
    manager.publisher.dispatch(dispatch)
    manager.duties.relay.outbox.ring()
    return {"id": id}


@routes.get("/v1/events", response_model=Event, response_class=JsonLines)
async def watch(manager: TheManager, query: Annotated[TailQuery, Query()]) -> Response:
    """Events as they are published. Blank lines keep it alive; the first means subscribed."""
    return tail.Tail(manager, query.pattern, query.source)
