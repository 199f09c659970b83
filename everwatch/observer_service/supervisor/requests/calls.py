"""Takes managers' calls to the runners, each once, and their replies back."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from everwatch.common.fleet.installation import Installation
from everwatch.common.model import calls
from everwatch.common.model.call_errors import Busy
from everwatch.common.model.calls import Replies, Reply, Request
from everwatch.common.rabbitmq.call_link import CallLink
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Batcher, together
from everwatch.observer_service.ipc import kernel, wire
from everwatch.observer_service.supervisor.ownership.slots import Slot

# Of what a blocked runner has not read.
MOST_UNREAD = 64 * 2**20


class Calls:
    def __init__(self, installation: Installation, me: int, slots: Mapping[int, Slot]) -> None:
        self._me, self._slots = me, slots
        self._link = CallLink(installation.dial, installation.names, me, self._received)
        self.replies: Batcher[wire.Replied] = Batcher(
            self._send, calls.BATCH_BYTES, lambda each: len(each.reply.body) + calls.OVERHEAD
        )
        # Of each sender: its highest number, and when we last heard from it.
        self._seen: dict[str, tuple[int, float]] = {}

    async def run(self) -> None:
        await together(self._link.run(), self.replies.run())

    def _received(self, body: bytes) -> None:
        batch, now = calls.decode_requests(body), kernel.now()
        if batch.service != self._me:
            return
        if batch.sender not in self._seen:
            # A repeat of anything older is past its deadline.
            self._seen = {k: v for k, v in self._seen.items() if v[1] > now - calls.MAX_TIMEOUT}
        highest, _ = self._seen.get(batch.sender, (0, now))
        for request in batch.requests:
            if request.number > highest:
                highest = request.number
                if refusal := self._pass_on(batch.sender, request, now):
                    self.replies.add(wire.Replied(batch.sender, refusal))
        self._seen[batch.sender] = highest, now

    def _pass_on(self, sender: str, request: Request, now: float) -> Reply | None:
        slot = self._slots.get(request.id)
        runner = slot.runner if slot and slot.epoch == request.epoch else None
        if not (slot and runner) or slot.phase != "running" or runner.phase != "up" or runner.over:
            return Reply(request.number, calls.GONE)
        if now >= request.until:
            return Reply(request.number, calls.LATE)
        if runner.buffered() > MOST_UNREAD:
            return Reply(request.number, Busy.code, f"the runner of {slot.name} is behind".encode())
        runner.send(wire.Invoke(sender, request))
        return None

    async def _send(self, batch: list[wire.Replied]) -> None:
        await self._link.up.wait()
        by_sender = defaultdict(list)
        for each in batch:
            by_sender[each.sender].append(each.reply)
        now = kernel.now()
        messages = [(to, calls.encode(Replies(self._me, now, r))) for to, r in by_sender.items()]
        with suppress(Unavailable):
            await self._link.send("", messages)
