"""Calls to observers: their limits, their messages, and deadlines across machines.

No hop compares two machines' clocks. Each answer carries a reading of its sender's, from which
the caller knows a time that this clock has surely reached, and it counts the deadline from there.
A call that is `LATE` by that count was not begun, and is sent again with the better reading.
"""

import math
import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from everwatch.common.model import numbers
from everwatch.common.model.call_errors import CallError

MAX_BYTES = 2**20
TIMEOUT, MAX_TIMEOUT = 10.0, 300.0
MOST_AN_OBSERVER = 1000
MOST_A_MANAGER = 20_000
MOST_BYTES_A_MANAGER = 256 * 2**20
# A message is closed at this weight, in which each call counts for its bytes and `OVERHEAD`.
BATCH_BYTES, OVERHEAD = 2 * 2**20, 2000
# For this long after its start, an observer that does not serve a method yet is asked again.
STARTING = 1.0
# How much slower than ours another machine's clock may run.
DRIFT = 0.01

# Outcomes, beside the codes of `call_errors`. With the last two, nothing was begun.
OK, LATE, GONE = "ok", "late", "gone"

_METHOD = re.compile(r"\w[\w.-]{0,99}")


def check_method(method: Any) -> str:
    if not isinstance(method, str) or not _METHOD.fullmatch(method):
        raise ValueError("a method is 1 to 100 letters, digits or _ . -, a letter or digit first")
    return method


def check(method: Any, size: int, timeout: Any) -> None:
    try:
        check_method(method)
    except ValueError as error:
        raise CallError(str(error)) from None
    if size > MAX_BYTES:
        raise CallError(f"the data takes {size} bytes; the limit is {MAX_BYTES}")
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT:
        raise CallError(f"a call's timeout is above 0, and {MAX_TIMEOUT:g} seconds at most")


def dump(data: Any) -> bytes:
    try:
        return numbers.dump(data).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError(f"the data is not JSON: {error}") from None


class FarClock:
    """What we know of another process's monotonic clock."""

    __slots__ = ("_ours", "_theirs", "heard")

    def __init__(self) -> None:
        self._theirs, self._ours, self.heard = -math.inf, 0.0, -math.inf

    def read(self, theirs: float, now: float) -> None:
        """A reading has arrived. The longer it was on its way, the less it tells."""
        self.heard = now
        if theirs > self.at_least(now):
            self._theirs, self._ours = theirs, now

    def at_least(self, now: float) -> float:
        return deadline(self._theirs, now - self._ours)


def deadline(reached: float, left: float) -> float:
    """What a clock that has `reached` a time surely shows, `left` of another's seconds later."""
    return reached + left * (1 - DRIFT)


class Request(Struct, array_like=True, gc=False):
    """For one copy. It may begin only before `until` on its service's clock."""

    number: int
    id: int
    epoch: int
    method: str
    data: bytes
    until: float


class Requests(Struct, array_like=True):
    """From a manager to a service. Numbers only rise for one `sender`, the queue for replies."""

    sender: str
    service: int
    requests: list[Request]


class Reply(Struct, array_like=True, gc=False):
    """`body` is JSON if the outcome is `OK`, and otherwise says why it is not."""

    number: int
    outcome: str
    body: bytes = b""


class Replies(Struct, array_like=True):
    service: int
    now: float
    replies: list[Reply]


class Asked(Struct, gc=False):
    name: str
    method: str
    timeout: float
    data: Raw = Raw(b"null")


class Batch(Struct):
    """From a client. Timeouts count from the time that it gives for the manager's clock."""

    calls: list[Asked]
    clocks: dict[str, float]


class Results(Struct):
    """A line of the answer to a `Batch`: (index, outcome, the reply or the error's text)."""

    clock: str
    now: float
    results: list[tuple[int, str, Raw]]


encode = msgspec.msgpack.Encoder().encode
decode_requests = msgspec.msgpack.Decoder(Requests).decode
decode_replies = msgspec.msgpack.Decoder(Replies).decode
decode_results = msgspec.json.Decoder(Results).decode
