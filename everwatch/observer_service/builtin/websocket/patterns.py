"""Looking into a feed's messages: their fields, and what sort of message one is."""

import re
from typing import Any

from everwatch.common.model import numbers
from everwatch.observer_service.builtin.websocket.params import Message

ABSENT = object()
# In a pattern: any value but null.
ANY = "*"
# A message that `is_refusal` accepts has one of these in it.
REFUSAL_WORDS = (b"error", b"failed", b"success", b"msg")

_SORT_FIELDS = ("event", "op", "status", "type", "T")
_REFUSING = ("error", "ERROR", "auth_failed", "connection_error")
_WORD = re.compile(r"[A-Za-z]+")


class Parsed:
    """A message, or an event from a message's list. Text that is not JSON is its own value."""

    __slots__ = ("_exact", "text", "value")

    def __init__(self, text: str, value: Any) -> None:
        self.text, self.value, self._exact = text, value, None

    def field(self, name: str) -> Any:
        """Its value with every digit, or None."""
        value = lookup(self.value, name)
        if isinstance(value, float | dict | list):
            # Only on demand: for a large order book, this takes seconds.
            self._exact = self._exact or numbers.load(self.text)
            return lookup(self._exact, name)
        return None if value is ABSENT else value


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else numbers.dump(value)


def lookup(value: Any, field: str) -> Any:
    """A field, dotted if nested, in which a number is a place in a list. Or else ABSENT."""
    for key in field.split("."):
        if isinstance(value, dict):
            value = value.get(key, ABSENT)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return ABSENT
    return value


def _parts(value: Any) -> list[Any]:
    """Some feeds wrap everything that they say in a list."""
    return [value, *value] if isinstance(value, list) else [value]


def matches(pattern: Message, message: Parsed) -> bool:
    if isinstance(pattern, str):
        return pattern in (message.text, message.value)
    return any(_has(part, pattern) for part in _parts(message.value))


def _has(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        fields = (_has(lookup(value, field), each) for field, each in wanted.items())
        return isinstance(value, dict | list) and all(fields)
    if wanted == ANY:
        return value is not None and value is not ABSENT
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def word_of(pattern: Message) -> bytes:
    """Letters, in lower case, that every message which matches has in it. There may be none."""
    if isinstance(pattern, str):
        words = _WORD.findall(pattern)
    else:
        values = " ".join(value for value in pattern.values() if isinstance(value, str))
        words = _WORD.findall(values) or _WORD.findall(" ".join(pattern))
    longest: str = max(words, key=len, default="")
    return longest.lower().encode()


def is_refusal(message: Parsed) -> bool:
    """Whether it has one of the forms in which feeds commonly say no."""
    return any(_refuses(part) for part in _parts(message.value) if isinstance(part, dict))


def _refuses(fields: dict[str, Any]) -> bool:
    only_a_code = fields.keys() - {"id"} == {"code", "msg"}
    return (
        bool(fields.get("error"))
        or fields.get("success") is False
        or any(fields.get(name) in _REFUSING for name in _SORT_FIELDS)
        or (only_a_code and fields["code"] not in (0, "0", 200, "200"))
    )


def is_pong(message: Parsed, ping: Message) -> bool:
    """Whether it says "pong", as itself, a key or a value, or repeats our ping."""
    value = message.value
    said = [*value, *value.values()] if isinstance(value, dict) else _parts(value)
    words = (each.lower().rpartition(".")[2] for each in said if isinstance(each, str))
    return "pong" in words or matches(ping, message)
