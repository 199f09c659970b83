"""What a plain function's process and its parent say to each other: pickles, errors included."""

import io
import math
import pickle
import struct
import traceback
from collections.abc import Iterator, MappingView
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum, IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from everwatch.common.model.events import Event

# The verb, the number that pairs a question with its answer, and the size of the pickle.
HEADER = struct.Struct("<BQQ")


# When the call that is being answered may begin no more, on the clock of `kernel.now`.
begin_by = ContextVar("begin_by", default=math.inf)


class Late(Exception):
    """A handler's turn came after that time, so it was not begun."""


class Verb(IntEnum):
    # Either way: (target, name, arguments, keywords). Under the number 0 it gets no answer.
    ASK = 0
    VALUE = 1
    ERROR = 2
    # To the parent alone. Nobody waits for this answer, or holds this reference, any more.
    FORGET = 3
    # The function has ended, in this error or None.
    END = 4


class Reference(NamedTuple):
    """What cannot travel: a handler in the child, or a stream or a block in the parent."""

    number: int


def frame(verb: Verb, number: int, value: Any = None) -> bytes:
    body = io.BytesIO()
    _Pickler(body).dump(value)
    return HEADER.pack(verb, number, body.tell()) + body.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return _reduce_error(value)
        if isinstance(value, Event) and hasattr(value, "_body"):
            # Its exact digits are in no field.
            fields = (value.id, value.topic, value.data, value.source, value.time)
            return _reduced(Event, fields, {"_body": value._body})
        # Such as an HTML parser's text, which would bring its whole document along.
        if isinstance(value, str) and not isinstance(value, Enum):
            return str, (str.__str__(value),)
        if isinstance(value, Iterator | MappingView):
            return list, (list(value),)  # type: ignore[arg-type]
        return NotImplemented


def _reduced(make: Any, arguments: Any, attributes: Any, held: Any = None) -> tuple[Any, ...]:
    return make, arguments, (held, attributes), None, None, _set


def _reduce_error(error: BaseException) -> tuple[Any, ...]:
    """Retry policies go by an error's type, text and causes, and pickle loses each at times."""
    notes = list(getattr(error, "__notes__", ()))
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if Path(each.filename).parent != Path(__file__).parent]
    if stack := "".join(traceback.format_list(theirs)):
        notes.append(f"Raised at:\n{stack.rstrip()}")
    links = {
        "__cause__": error.__cause__,
        "__context__": error.__context__,
        "__suppress_context__": error.__suppress_context__,
        "__notes__": notes,
    }
    kind, text = type(error), _text(error)
    if isinstance(error, BaseExceptionGroup):
        return _reduced(BaseExceptionGroup, (error.message, error.exceptions), links)
    twin = _twin(error)
    if type(twin) is kind and _text(twin) == text:
        return _reduced(pickle.loads, (pickle.dumps(error),), links)
    base = next(each for each in kind.__mro__ if issubclass(each, BaseException) and _twin(each))
    held = {name: value for name, value in vars(error).items() if _twin([value])}
    return _reduced(_likeness, (base, kind.__module__, kind.__qualname__, text), links, held)


def _text(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _twin(value: Any) -> Any:
    with suppress(Exception):
        return pickle.loads(pickle.dumps(value))
    return None


def _likeness(base: type[BaseException], module: str, name: str, text: str) -> BaseException:
    body = {"__module__": module, "__qualname__": name, "__str__": lambda _: text}
    return base.__new__(type(name.rpartition(".")[2], (base,), body), text)


def _set(target: object, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
    held, attributes = state
    if held:
        vars(target).update(held)
    for name, value in attributes.items():
        object.__setattr__(target, name, value)
