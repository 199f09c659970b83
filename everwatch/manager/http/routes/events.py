"""Publish events, and watch them pass."""

import time
import uuid
from typing import Any

from starlette.responses import Response

from everwatch.common.api import Publish, Published
from everwatch.common.fleet import outbox
from everwatch.common.model.events import Envelope, Event, dump_value
from everwatch.common.model.spec import Pattern, Strict
from everwatch.common.postgres.database import statements
from everwatch.manager.core import Manager
from everwatch.manager.http import tail
from everwatch.manager.http.routing import Routes
from everwatch.manager.problems import Refusal

SQL = statements(__file__)
routes = Routes()

MOST_UNSENT = 1_000_000


class TailQuery(Strict):
    pattern: Pattern = "#"


@routes.add("POST /v1/events", Published)
async def publish(manager: Manager, body: Publish) -> Any:
    """Store an event for its subscribers' inboxes and for the events exchange."""
    id = body.id or uuid.uuid4().hex
    try:
        event = Envelope(id, body.topic, dump_value(body.data, "data"), "api", time.time())
    except ValueError as error:
        raise Refusal(422, str(error)) from None
    if len(id.encode()) > 255:
        raise Refusal(422, "id: RabbitMQ takes an id of 255 bytes at most")
    async with manager.writes.transaction() as connection:
        if await connection.fetchval(SQL["unsent"]) >= MOST_UNSENT:
            raise Refusal(503, f"{MOST_UNSENT:,} events wait to be sent; check RabbitMQ")
        dispatch = await outbox.add(connection, [event])
    manager.publisher.dispatch(dispatch)
    manager.duties.relay.outbox.ring()
    return {"id": id}


@routes.add("GET /v1/events", Event, extra={"stream": tail.MEDIA_TYPE})
async def watch(manager: Manager, query: TailQuery) -> Response:
    """Events as they are published. Blank lines keep it alive; the first means subscribed."""
    return tail.Tail(manager, query.pattern)
