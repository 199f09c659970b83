"""The parameters of the kind `websocket`."""

from typing import Annotated, Any

from pydantic import Field

from everwatch.common.model.events import MAX_VALUE_BYTES
from everwatch.common.model.spec import Strict
from everwatch.common.util.units import Duration
from everwatch.observer_service.builtin.params import Emitting, Headers, HttpUrl, SocketUrl

Message = str | dict[str, Any]
Messages = Message | list[Message]
FieldName = Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+)*$")]
Subprotocol = Annotated[str, Field(pattern=r"^[^\s,]+$")]
# As `events`: the message itself is the list.
WHOLE = "."


class Echo(Strict):
    when: Message = Field(description="A pattern for the server's ping.")
    send: Message = Field(description="The answer, in which ${field} is a field of the ping.")


class Params(Emitting):
    url: SocketUrl = Field(description="A ws:// or wss:// URL.")
    headers: Headers | None = Field(None, description="Sent with the handshake.")
    subprotocols: list[Subprotocol] | None = Field(None, description="Offered in the handshake.")
    proxy: HttpUrl | None = Field(None, description="An HTTP proxy to connect through.")
    compression: bool = Field(False, description="Offer deflate, which costs memory.")
    timeout: Duration = Field(10.0, gt=0, description="For the handshake, and for the login.")

    login: Message | None = Field(None, description="Sent first. The rest waits for its answer.")
    logged_in: Messages | None = Field(None, description="Patterns for the answer to the login.")
    subscribe: Messages | None = Field(
        None,
        description="Sent on each connection: text, an object as JSON, or a list of those. "
        "${item} stands for an item.",
    )
    unsubscribe: Messages | None = Field(None, description="Sent for items that were removed.")
    items_per_frame: int = Field(50, ge=1, description="The most items in one message.")
    frame_every: Duration = Field(0.25, description="Between two messages that subscribe.")

    ping_every: Duration = Field(
        20.0, description="Between pings, and the wait for an answer. 0 sends none."
    )
    ping_message: Message | None = Field(None, description="Sent along with each ping.")
    echo: Echo | None = Field(None, description="How to answer a ping that comes as a message.")

    max_size: int = Field(
        MAX_VALUE_BYTES, ge=1, le=MAX_VALUE_BYTES, description="Of a message, in bytes."
    )
    gzip: bool = Field(False, description="Whether binary messages are gzipped.")
    error: Messages | None = Field(
        None, description="Patterns for the feed's refusals. By default, the usual forms."
    )
    ignore: Messages | None = Field(None, description="Patterns for messages that are no events.")
    events: str | None = Field(
        None,
        pattern=r"^(\.|[^.]+(\.[^.]+)*)$",
        description="The field that lists a message's events, or . if the message is the list.",
    )
    id: FieldName | list[FieldName] | None = Field(
        None, description="The fields, dotted if nested, that identify an event."
    )
    topic_field: FieldName | None = Field(None, description="Its value is added to the topic.")


def listed(given: Messages | list[str] | None) -> list[Any]:
    return [] if given is None else given if isinstance(given, list) else [given]
