"""Events and state values: their JSON, and the limits on them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from everwatch.common.model import numbers
from everwatch.common.model.spec import check_json

# With its headers, an event must fit in the 16 MiB that RabbitMQ takes by default.
MAX_VALUE_BYTES = 15 * 2**20
MAX_COMMIT_BYTES = 32 * 2**20
MAX_STATE_BYTES = 256 * 2**20
MAX_KEY_LENGTH = 500
# An inbox event is parked when this many attempts have failed on it.
PARK_AFTER = 5
# The start of each state key that counts the failures of a flow's deadline.
FAILED_DEADLINE = "failed-deadline/"
# Of the traceback that is kept with it.
DEADLINE_ERROR_LENGTH = 4000

load_value = numbers.load


class _Received:
    """The JSON that an event came as. It is no field of the event."""

    __slots__ = ("_body",)


@dataclass(frozen=True, slots=True)
class Event(_Received):
    """An event as an inbox or `tail` gives it."""

    id: str
    topic: str
    data: Any
    source: str
    time: datetime

    @property
    def exact(self) -> Any:
        """Its data with a `Decimal`, of the very digits that were sent, in place of each float."""
        body = getattr(self, "_body", None)
        return numbers.exact(self.data if body is None else numbers.load(body))


class Envelope(Struct, array_like=True, gc=False):
    """An event on its way, with its data as JSON and its time in Unix seconds."""

    id: str
    topic: str
    body: bytes
    source: str
    time: float
    # Set on a batch, whose body is a JSON array: the ids of its events, one a line.
    ids: str | None = None
    # An inbox takes two events with one id for the same only if this is equal too.
    scope: str = ""

    def open(self, load: Callable[[bytes], Any] = msgspec.json.decode) -> Event:
        """By default with plain floats, which are quickest and which every library takes."""
        time = datetime.fromtimestamp(self.time, UTC)
        event = Event(self.id, self.topic, load(self.body), self.source, time)
        object.__setattr__(event, "_body", self.body)
        return event


def dump_value(value: Any, what: str, limit: int = MAX_VALUE_BYTES) -> bytes:
    """The JSON of a state value or of an event's data."""
    try:
        body = numbers.dump(value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not JSON: {error}") from None
    if len(body) > limit:
        raise ValueError(f"{what} takes {len(body)} bytes; the limit is {limit}")
    return body


def dump_changes(changes: Any) -> dict[str, bytes | None]:
    """The JSON of each changed key, or None where the key is deleted."""
    dumped = {}
    for key, value in changes.items():
        if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH:
            raise ValueError(f"a state key is text of 1 to {MAX_KEY_LENGTH} characters")
        check_json(key)
        dumped[key] = None if value is None else dump_value(value, f"the value of {key!r}")
    return dumped
