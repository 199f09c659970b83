"""From a feed's messages to events: their bodies, ids and topics.

There are two ways, with the same result. `check` and `column` take a whole read without running
Python for each message, and raise unless all are ordinary. `split` and `id_of` take anything.
"""

import functools
import hashlib
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from everwatch.common.model.batches import check_ids
from everwatch.observer_service.builtin.websocket.connection import TooBig
from everwatch.observer_service.builtin.websocket.patterns import Parsed, text_of

NOT_JSON = (msgspec.DecodeError, RecursionError)
NOT_GZIP = (zlib.error, TooBig)
# msgspec refuses some names, a field may be wanted whole and in part, and an id may not fit.
NOT_ORDINARY = (*NOT_JSON, ValueError, AttributeError)

_LETTERS = bytes(range(ord("a"), ord("z") + 1))
# Letters to lower case, and whatever an exponent consists of to nines.
_FOLD = bytes.maketrans(_LETTERS.upper() + b"012345678+", _LETTERS + b"9" * 10)
# A number beyond the range of a float has one of these.
_HUGE = (b"e999", b"9" * 200)
_check = msgspec.json.Decoder(Raw).decode
_open: Callable[[Any], Any] = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


def gunzip(frame: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj(wbits=31)
    message = inflater.decompress(frame, limit + 1)
    if len(message) > limit:
        raise TooBig(limit)
    if not inflater.eof or inflater.unused_data:
        raise zlib.error("a message is not one whole gzip stream")
    return message


def may_mention(joined: bytes, words: Sequence[bytes]) -> bool:
    """Whether messages may have one of these words, or a number that no consumer could read."""
    return max(map(joined.translate(_FOLD).rfind, (*_HUGE, *words))) >= 0


def one_line(body: bytes) -> bytes:
    # In valid JSON, a line break can only be space between values.
    return body.replace(b"\n", b" ").replace(b"\r", b" ")


def column(frames: list[bytes], fields: tuple[str, ...]) -> list[str]:
    """The fields of each, joined. Raises unless all have them as text or whole numbers."""
    decode, values, join = _column_reader(fields)
    return list(map(join, map(values, map(decode, frames))))


def check(frames: list[bytes]) -> None:
    """Raises unless all are JSON."""
    deque(map(_check, frames), maxlen=0)


def _attribute(key: str) -> str:
    return f"f{key.encode().hex()}"


@functools.lru_cache(1000)
def _column_reader(fields: tuple[str, ...]) -> tuple[Callable[[Any], Any], ...]:
    paths = (".".join(map(_attribute, field.split("."))) for field in fields)
    join = ":".join(["%s"] * len(fields)).__mod__
    return msgspec.json.Decoder(_row_type(fields)).decode, attrgetter(*paths), join


def _row_type(fields: Sequence[str]) -> Any:
    if not all(fields):
        return str | int
    inner: dict[str, list[str]] = {}
    for key, _, rest in (field.partition(".") for field in fields):
        inner.setdefault(key, []).append(rest)
    members = [(_attribute(key), _row_type(rest)) for key, rest in inner.items()]
    names = {_attribute(key): key for key in inner}
    return msgspec.defstruct("Row", members, rename=names, gc=False)


def split(body: bytes | Raw, value: Any, path: Sequence[str]) -> list[tuple[bytes, Any]]:
    """Each event at the end of the path, as it came and as a value. Lists on the way are walked."""
    if isinstance(value, list):
        elements = zip(_open(body), value, strict=True)
        if not path:
            return [(bytes(raw), element) for raw, element in elements]
        return [event for raw, element in elements for event in split(raw, element, path)]
    if not path:
        return [(bytes(body), value)]
    if not isinstance(value, dict):
        raise KeyError(path[0])
    return split(_open(body)[path[0]], value[path[0]], path[1:])


def field_of(event: Parsed, message: Parsed, field: str) -> str | None:
    """From the event, or else from the message that listed it."""
    if (value := event.field(field)) is None:
        value = message.field(field)
    return None if value is None else text_of(value)


def id_of(event: Parsed, message: Parsed, fields: Sequence[str]) -> str | None:
    values = [value for field in fields if (value := field_of(event, message, field)) is not None]
    if len(values) < len(fields):
        return None
    try:
        check_ids([id := ":".join(values)])
    except ValueError:
        return hashlib.sha256(id.encode()).hexdigest()
    return id


def topic_of(stem: str, word: str | None) -> str:
    """What a topic may not contain becomes _, and what does not fit is cut."""
    if not word:
        return stem
    if not word.isprintable():
        word = "".join(each if each.isprintable() else "_" for each in word[:255])
    whole = f"{stem}.{word}".replace("*", "_").replace("#", "_")
    return whole.encode()[:255].decode(errors="ignore")
