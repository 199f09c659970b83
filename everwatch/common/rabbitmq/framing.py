"""Writes a message's frames. pamqp's general encoder takes three times as long."""

from functools import lru_cache
from struct import Struct
from typing import Any, NamedTuple

from pamqp.commands import Basic
from pamqp.constants import FRAME_BODY, FRAME_END_CHAR, FRAME_HEADER
from pamqp.encode import encode_table_value, short_string
from pamqp.frame import marshal

# A frame's type, channel and size. One more byte ends it.
FRAME = Struct(">BHI")
# A header goes on with its class, the body's size and flags.
_HEADER = Struct(f"{FRAME.format}HxxQH").pack
_FLAGS = Basic.Properties.flags
_ABOUT = _FLAGS["content_type"] | _FLAGS["headers"] | _FLAGS["delivery_mode"]
_name = lru_cache(short_string)


class About(NamedTuple):
    """The properties of a persistent message."""

    content_type: str
    headers: dict[str, Any]
    message_id: str | None = None


@lru_cache(maxsize=4096)
def _method(channel: int, exchange: str, key: str) -> bytes:
    return marshal(Basic.Publish(exchange=exchange, routing_key=key), channel)


def _properties(about: About) -> tuple[int, bytes]:
    table = b""
    for name, value in about.headers.items():
        if isinstance(value, str):
            text = value.encode()
            table += b"%bS%b%b" % (_name(name), len(text).to_bytes(4), text)
        else:
            table += _name(name) + encode_table_value(value)
    fields = b"%b%b%b\2" % (_name(about.content_type), len(table).to_bytes(4), table)
    if about.message_id is None:
        return _ABOUT, fields
    id = about.message_id.encode()
    return _ABOUT | _FLAGS["message_id"], b"%b%c%b" % (fields, len(id), id)


def message(
    channel: int, frame_size: int, exchange: str, key: str, body: bytes, about: About | None
) -> bytes:
    flags, fields = (0, b"") if about is None else _properties(about)
    header = _HEADER(FRAME_HEADER, channel, 14 + len(fields), Basic.frame_id, len(body), flags)
    parts = [_method(channel, exchange, key), header, fields, FRAME_END_CHAR]
    for at in range(0, len(body), frame_size):
        part = body[at : at + frame_size]
        parts += FRAME.pack(FRAME_BODY, channel, len(part)), part, FRAME_END_CHAR
    return b"".join(parts)
