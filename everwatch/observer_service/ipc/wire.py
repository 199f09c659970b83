"""What a supervisor and a runner say to each other. Order is kept in both directions."""

import struct
from typing import Literal

from msgspec import Struct, field

from everwatch.common.model.calls import Reply, Request
from everwatch.common.model.events import Envelope
from everwatch.common.model.lifecycle import Outcome
from everwatch.common.model.messages import Live

# How many of an observer's log lines are kept: (observer, epoch, time, level, message).
LINES_KEPT = 200
LogLine = tuple[int, int, float, str, str]
Misfit = Literal["spec", "secret"]
STACK_LENGTH = 8000
# Beside the pipe goes each new deadline.
deadline_format = struct.Struct("d")


class Message(Struct, array_like=True, tag=True, gc=False):
    pass


class OfCopy(Message):
    id: int
    epoch: int


class Begin(OfCopy):
    """Run this copy. `spec` is JSON; `wait` is what is left of its back-off."""

    name: str
    kind: str
    spec: bytes
    attempt: int = 0
    wait: float = 0.0
    state: dict[str, bytes] | None = None
    # Whether the claim has already written `processing`, so that no report need say it.
    announced: bool = False
    trace: str | None = None
    # What it did to its last runner, if that is to count as a failed attempt.
    blame: tuple[str, str] | None = None
    state_version: int = 1
    items: list[str] | None = None
    # With standby: whether this is the second row, and the id of the other. Both have one `name`.
    standby: bool = False
    partner: int | None = None
    # Copies with the same one are kept apart.
    family: int | None = None
    # Of the stored secrets that it lists: the values, and why the others cannot be decrypted.
    secrets: dict[str, str] | None = None
    unreadable: dict[str, str] | None = None
    # Up to when its earlier copies had data, in Unix seconds, if there were any.
    seen: float | None = None
    failing: bool = False


class Deal(Message):
    """These are the copy's items and its partner now."""

    id: int
    items: list[str] | None
    partner: int | None


class Noted(Message):
    """Notes from the copy's partner."""

    id: int
    lines: bytes


class Cancel(Message):
    ids: list[int]


class Check(Message):
    """Answered by `Checked`: what does the kind's model say of each of these?"""

    question: int
    kind: str
    params: list[bytes]
    # Or of these, with their secrets? None of them is started.
    begins: list[Begin]


class Checked(Message):
    """`faults` is JSON, for whoever asked."""

    question: int
    faults: bytes


class Invoke(Message):
    """A call for a copy's handler, from the manager that reads the queue `sender`."""

    sender: str
    request: Request


class Replied(Message):
    sender: str
    reply: Reply


class Ping(Message):
    """Answered by `Pulse`. During an outage, a cleanup that waits on us is not stuck."""

    outage: bool


class Answer(Message):
    """The end of a `Call`."""

    call: int


class Done(Answer):
    """The `Commit` is stored, or the broker has confirmed the `Emit`."""


class Stale(Answer):
    """The caller is no longer the current copy, so nothing was done."""


class Denied(Answer):
    error: str


class Permit(Answer):
    """For `Acquire`. It is void after this time on the clock of `kernel.now`."""

    until: float


class Fetched(Answer):
    events: list[tuple[int, Envelope]]


class Hello(Message):
    """The runner's kinds as JSON, or why it could not load them."""

    kinds: list[str]
    error: str | None = None


class Pulse(Message):
    """The loop is turning. Carries when each observer last had data, and what they logged."""

    beats: dict[int, float]
    logs: list[LogLine]


class Forked(Message):
    """A plain function's attempt runs in this process, whose size counts as the runner's."""

    pid: int


class Told(OfCopy):
    """A change of status within the epoch."""

    event: str
    status: Live
    reason: str
    failing: bool = False


class Tried(OfCopy):
    """The count of failures in a row has changed. `wait` is the back-off, if there is one."""

    attempt: int
    wait: float | None = None
    error: str | None = None
    # The inbox event that was in hand, which has failed once more.
    in_hand: int | None = None
    # Its runner was lost, and with it what was in hand. That counts against the oldest event.
    crashed: bool = False
    stalled: bool = False

    @property
    def blames_event(self) -> bool:
        return self.crashed or self.in_hand is not None


class Ended(OfCopy):
    """The copy is really gone, with all that it started."""

    outcome: Outcome = "cancelled"
    reason: str = ""
    # It has failed because this code does not take its spec, or the value of a secret in that.
    misfit: Misfit | None = None


class Stuck(OfCopy):
    """An attempt has not ended within the grace. `outcome` holds once its runner is gone."""

    stack: str
    what: str
    outcome: Outcome = "cancelled"
    reason: str = ""


class Hold(Message):
    budget: str
    seconds: float


class Call(Message):
    call: int


class CopyCall(Call):
    id: int
    epoch: int


class Commit(CopyCall):
    changes: dict[str, bytes | None]
    events: list[Envelope]
    ack: int | None


class Emit(Call):
    """Many copies' events. The runner has fenced each, and sends it ahead of its copy's `Ended`."""

    events: list[Envelope]
    # To follow the events: lines for the partners of copies, by the partner's id.
    notes: list[tuple[int, bytes]] = field(default_factory=list)


class Listen(CopyCall):
    """Answered once the notes of the copy's partner will reach it."""


class Acquire(CopyCall):
    budget: str
    cost: int


class Withdraw(Message):
    """Nobody waits for this `Acquire` any more."""

    call: int
    budget: str


class Fetch(CopyCall):
    """Answered once the inbox has events, and after every commit sent before it.

    With `after`, it asks for the events behind that row, and is answered even if there are none.
    """

    after: int = 0


Down = (
    Begin | Invoke | Deal | Noted | Cancel | Check | Ping | Done | Stale | Denied | Permit | Fetched
)
# Each names the copy that it comes from, and counts only while that copy holds its slot.
FromCopy = Commit | Told | Tried | Ended | Stuck | Listen | Acquire | Fetch
Up = FromCopy | Replied | Hello | Forked | Pulse | Checked | Hold | Emit | Withdraw
