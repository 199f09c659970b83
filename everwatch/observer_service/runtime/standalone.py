"""Stands in for the supervisor of one observer, for `everwatch run` and `everwatch.testing`.

The copy, its context and its retries are the real ones. State and inbox live in this process,
and every budget is granted at once.
"""

import asyncio
import contextvars
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from everwatch.common.model import batches, numbers, references
from everwatch.common.model.events import PARK_AFTER, Envelope
from everwatch.common.model.items import check_items
from everwatch.common.model.spec import Spec
from everwatch.common.util.errors import EverwatchError, nearest
from everwatch.observer_service.api.calls.items import Items
from everwatch.observer_service.api.calls.state import apply
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.kinds import Kind, registry
from everwatch.observer_service.ipc import wire
from everwatch.observer_service.runtime import adoption, overdue
from everwatch.observer_service.runtime.copy import Copy

STOP_GRACE = 10.0

# For each loop: the task factory that it had, once for every user of ours.
_factories: dict[asyncio.AbstractEventLoop, list[Any]] = {}


def find_kind(name: str) -> Kind:
    if name not in registry:
        raise EverwatchError(f"unknown kind {name!r}{nearest(name, registry)}")
    return registry[name]


class LocalInbox:
    """An inbox as the tables keep it: each id once, in order, with a count of failures."""

    def __init__(self) -> None:
        self.waiting: dict[int, Envelope] = {}
        self.parked: list[Envelope] = []
        self._seen: set[str] = set()
        self._failures: Counter[int] = Counter()

    def add(self, event: Envelope) -> None:
        if event.id not in self._seen:
            self._seen.add(event.id)
            self.waiting[len(self._seen)] = event

    def fail(self, seq: int) -> None:
        self._failures[seq] += 1
        if self._failures[seq] >= PARK_AFTER:
            self.parked.append(self.waiting.pop(seq))


class _LocalClient(SupervisorClient):
    """One for each epoch. Like a socket, it delivers in a later turn of the loop."""

    def __init__(self, owner: "Standalone") -> None:
        super().__init__(self._send, owner.secrets_dir, STOP_GRACE)
        self.owner = owner
        self.cut = False
        self.stuck: EverwatchError | None = None
        self.ended = asyncio.Event()

    def _send(self, message: wire.Up) -> None:
        self.loop.call_soon(self._receive, message, context=contextvars.Context())

    def _receive(self, message: wire.Up) -> None:
        if not self.cut:
            self.owner.handle(message)
        if isinstance(message, wire.Ended):
            self.ended.set()
        elif self.cut and isinstance(message, wire.Call):
            self.answered(wire.Stale(message.call))

    def failed(self, error: BaseException) -> None:
        if not self.cut:
            self.owner.failed(error)

    async def back_off(self, seconds: float) -> None:
        await asyncio.sleep(min(seconds, self.owner.longest_wait))


class Standalone:
    """Answers one observer's messages. Subclasses decide what becomes of its events."""

    client: _LocalClient
    copy: Copy

    def __init__(self, kind: Kind, name: str, spec: Spec, secrets_dir: Path | None) -> None:
        _check_names(kind, spec.params)
        _list_secrets(spec)
        self.kind, self.name, self.spec, self.secrets_dir = kind, name, spec, secrets_dir
        self.status, self.reason, self.failing = "created", "", False
        self.epoch = self.failures = 0
        self.longest_wait = math.inf
        self.stored: dict[str, bytes] = {}
        # As if stored, so they come before the machine's variables.
        self.secrets: dict[str, str] = {}
        self.state_version = kind.info.version
        self.inbox = LocalInbox()
        self.items = Items()
        self.fetch: wire.Fetch | None = None

    def deal(self, items: Iterable[str]) -> None:
        """Make these its items, running or not."""
        self.items.replace(check_items(items))

    def publish(self, events: list[Envelope], *, committed: bool) -> None:
        """Events have left the observer."""

    def failed(self, error: BaseException) -> None:
        """An attempt has ended in this error."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with _adopting(asyncio.get_running_loop()):
            self.begin()
            self._watch()
            try:
                yield
            finally:
                self._watching.cancel()
                await self.end()

    def _watch(self) -> None:
        client = self.client
        self._watching: asyncio.TimerHandle = client.loop.call_later(client.grace / 20, self._watch)
        since = client.ending.get(self.copy.id, math.inf)
        if client.loop.time() > since + client.grace and not self.copy.stopping:
            self.failed(self._give_up())

    def _give_up(self) -> EverwatchError:
        """There is no runner to kill, and a next attempt would not be alone."""
        client, stuck = self.client, overdue.describe(self.copy)
        self.status, self.reason = "failed", f"it {stuck.what}"
        client.stuck = EverwatchError(f"{self.name} has {stuck.what}")
        client.stuck.add_note(stuck.stack.rstrip())
        client.cut = True
        self.copy.offspring = None
        self.copy.cancel()
        client.ended.set()
        return client.stuck

    def begin(self) -> None:
        """Start a copy under a new epoch."""
        self.epoch += 1
        spec = numbers.dump(numbers.fields_of(self.spec, exclude_none=True)).encode()
        kind, state = self.kind.info.name, dict(self.stored)
        begin = wire.Begin(1, self.epoch, self.name, kind, spec, self.failures, state=state)
        begin.failing, begin.state_version = self.failing, self.state_version
        begin.secrets = self.secrets
        begin.seen = (self.copy.blind or self.copy.seen) if self.epoch > 1 else None
        self.client, self.fetch = _LocalClient(self), None
        self.client.items[begin.id] = self.items
        self.copy = Copy(self.client, self.kind, begin)
        contextvars.copy_context().run(self.copy.begin, begin)

    async def end(self) -> None:
        """Cancel the copy, and wait until it is gone with all that it started."""
        client = self.client
        self.copy.cancel()
        try:
            await asyncio.wait_for(client.ended.wait(), STOP_GRACE)
        except TimeoutError:
            self._give_up()
        finally:
            await client.close()
        if client.stuck:
            raise client.stuck

    def handle(self, message: wire.Up) -> None:
        match message:
            case wire.Told():
                self.status, self.reason = message.status, message.reason
                self.failing = message.failing
            case wire.Ended(outcome="completed" | "failed"):
                self.status, self.reason = message.outcome, message.reason
                self.failing = message.outcome == "failed"
            case wire.Tried():
                self.failures = message.attempt
                if message.in_hand:
                    self.inbox.fail(message.in_hand)
            case wire.Commit():
                self.commit(message)
            case wire.Emit():
                self.publish(batches.singles(message.events), committed=False)
                self.client.answered(wire.Done(message.call))
            case wire.Acquire():
                self.client.answered(wire.Permit(message.call, math.inf))
            case wire.Fetch(after=after) if after:
                behind = [row for row in self.inbox.waiting.items() if row[0] > after]
                self.client.answered(wire.Fetched(message.call, behind))
            case wire.Fetch():
                self.fetch = message
                self.serve()

    def commit(self, commit: wire.Commit) -> None:
        self.store(commit)
        self.client.answered(wire.Done(commit.call))

    def store(self, commit: wire.Commit) -> None:
        apply(self.stored, commit.changes)
        if commit.changes:
            self.state_version = self.kind.info.version
        if commit.ack is not None:
            del self.inbox.waiting[commit.ack]
        self.publish(batches.singles(commit.events), committed=True)

    def serve(self) -> None:
        """Answer the open fetch, if there is something to give."""
        if self.fetch is not None and self.inbox.waiting:
            fetch, self.fetch = self.fetch, None
            self.client.answered(wire.Fetched(fetch.call, list(self.inbox.waiting.items())))


def _check_names(kind: Kind, params: Mapping[str, Any]) -> None:
    """Refuse a misspelt parameter, as the manager would."""
    for fault in kind.parameters.unknown(numbers.dump(params).encode()):
        name, hint = ".".join(map(str, fault.path)), fault.message.removeprefix("unknown parameter")
        raise EverwatchError(f"kind {kind.info.name!r} has no parameter {name!r}{hint}")


def _list_secrets(spec: Spec) -> None:
    """Without a list, the parameters are their author's own text, as a manifest's are."""
    if spec.secrets is None:
        spec.secrets = sorted(references.names(spec.params))
    for path, fault in references.faults(spec.params, spec.secrets):
        raise EverwatchError(f"{'.'.join(map(str, path))}: {fault}")


@contextmanager
def _adopting(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    before = _factories.setdefault(loop, [])
    before.append(loop.get_task_factory())
    adoption.install()
    adoption.equip(loop)
    try:
        yield
    finally:
        loop.set_task_factory(before.pop())
        if not before:
            del _factories[loop]
