"""The lifecycle under any order of orders, claims, reports, releases and burials."""

import asyncio
import random

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from everwatch.common.fleet.installation import Installation
from everwatch.common.model import lifecycle
from everwatch.common.model.lifecycle import Row
from everwatch.common.model.messages import Report
from everwatch.common.model.offers import Offer
from everwatch.common.model.spec import KindInfo, Options
from everwatch.common.postgres import observers
from everwatch.common.postgres.database import Database
from everwatch.common.settings import ServiceSettings
from everwatch.observer_service.supervisor.ownership.claims import Ownership
from everwatch.observer_service.supervisor.ownership.slots import Slot
from everwatch.observer_service.supervisor.registration import register

TERM = 5.0
NEW = Row(
    1, "x", "p", "created", "", "run", 1, False, None, None, None, 0, 0, 1, 0, None, 0, False, None
)
CREATE = """
INSERT INTO everwatch.observers (name, kind, pool, spec, labels, status, reason, event)
VALUES ('x', 'k', 'p', '{}', '{}', 'created', '', 'created')
"""


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, claim):
        super().__init__()
        self.try_claim = claim
        self.row, self.now = replace(NEW), 0.0
        self.log, self.sent, self.last_order = ["created"], [], "run"
        # Whether a restart or an update is still to be obeyed, and how it last ended by itself.
        self.rerun, self.ended = False, None

    def apply(self, decide, *arguments):
        before = replace(self.row)
        event = decide(self.row, *arguments)
        if event is None:
            assert self.row == before
        else:
            self.log.append(self.row.status)
        if lifecycle.needs_ticket(self.row):
            self.row.ticket = len(self.log)
        assert before.status != "deleted" or self.row == before
        assert self.row.generation >= before.generation
        return event

    @rule(seconds=st.floats(0, 2 * TERM))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(verb=st.sampled_from(["pause", "resume", "restart", "update"] * 3 + ["stop"]))
    def order(self, verb):
        self.apply(lifecycle.order, verb)
        if self.last_order != "stop":
            wanted = {"stop": "stop", "pause": "pause", "resume": "run"}
            self.last_order = wanted.get(verb, self.last_order)
        if verb in ("restart", "update"):
            self.rerun, self.ended = True, None

    def claim(self, ticket, epoch, *, wins):
        before = self.row
        self.row = self.try_claim(before, Slot(1, ticket, None, epoch=epoch))
        if not wins:
            assert self.row == before
            return
        assert before.wanted == "run", "only a wanted observer has a ticket"
        assert self.ended is None, "only a restart or an update runs it again"
        assert (self.row.epoch, self.row.seq) == (before.epoch + 1, 0)
        assert self.row.owner is not None
        assert not self.row.ordered
        self.rerun, self.row.claimed_at = False, self.now
        self.log.append(self.row.status)

    @rule(stale=st.sampled_from([False, False, True]))
    def a_start_message_arrives(self, stale):
        ticket = 0 if stale else self.row.ticket or 0
        self.claim(ticket, None, wins=self.row.owner is None and ticket == self.row.ticket)

    @precondition(lambda self: self.row.epoch)
    @rule()
    def a_restart_in_place_arrives_late(self):
        self.claim(0, self.row.epoch - (self.row.owner is not None), wins=False)

    @precondition(lambda self: self.row.owner is not None)
    @rule(status=st.sampled_from(["processing", "retrying"]))
    def tell(self, status):
        seq = len(self.sent) + 1
        self.sent.append(Report(1, self.row.epoch, seq, "told", status, f"report {seq}"))

    @precondition(lambda self: self.sent)
    @rule(data=st.data())
    def a_report_arrives_late_or_again(self, data):
        told = data.draw(st.sampled_from(self.sent))
        newer = (told.epoch, told.seq) > (self.row.epoch, self.row.seq)
        assert self.apply(lifecycle.report, told) is None or newer
        assert self.apply(lifecycle.report, told) is None

    @precondition(lambda self: self.row.owner is not None)
    @rule(outcome=st.sampled_from(["cancelled", "failed", "completed"]), stay=st.booleans())
    def release(self, outcome, stay):
        if outcome != "cancelled" and not self.rerun:
            self.ended = outcome
        if self.apply(lifecycle.release, outcome, "why", "p" if stay else None) is None:
            self.claim(0, self.row.epoch, wins=True)

    @precondition(lambda self: self.row.owner is not None)
    @rule()
    def bury(self):
        attempt = self.row.attempt
        self.apply(lifecycle.bury, self.now, self.now, TERM, random.Random(0))
        assert self.row.attempt == attempt
        assert (self.row.due_at or 0) <= self.now + 60

    @invariant()
    def the_last_order_wins(self):
        row = self.row
        assert row.wanted == self.last_order
        if row.owner is not None:
            assert row.wanted == "run" or row.ordered
            assert (row.status == "on_deleting") == (row.wanted == "stop")
        else:
            rests = {"stop": ["deleted"], "pause": ["paused"]}
            assert row.status in rests.get(row.wanted, [self.ended or "created"])

    @invariant()
    def none_is_lost(self):
        waits = self.row.status == "created" and self.row.owner is None
        assert self.row.owner is not None or waits == (self.row.ticket is not None)

    @invariant()
    def the_log_gives_the_status(self):
        assert self.log[-1] == self.row.status


async def test_any_order_of_steps_keeps_the_promises(fleet):
    """The claim is a statement, so for each one the row goes to Postgres and back."""
    urls = {"database_url": fleet.database_url, "broker_url": fleet.broker_url}
    service = ServiceSettings(name="s", pool="p", broker_prefix=fleet.prefix, **urls)
    database = Database(service, "test", size=1)
    await (installation := Installation(service, database)).join()
    info = KindInfo(name="k", description="", params_schema={}, finite=True, options=Options())
    me = await register(service, installation, {"k": info}, 1, None)
    ownership, loop = Ownership(service, database, me, {"k": info}), asyncio.get_running_loop()
    await database.fetch(CREATE)
    await database.fetch("UPDATE everwatch.observers SET checked = $1", Offer(info).digest)

    async def claim(row, slot):
        async with database.connection() as connection:
            await connection.execute("UPDATE everwatch.observers SET epoch = $1", row.epoch)
            await observers.store(connection, [(replace(row), "test")])
        await ownership.claim([slot], {}, warm=True)
        async with database.connection() as connection:
            [found] = await observers.lock(connection, "true")
        # The model has a clock of its own.
        return replace(found, due_at=row.due_at, claimed_at=row.claimed_at)

    def machine():
        return Lifecycle(lambda *a: asyncio.run_coroutine_threadsafe(claim(*a), loop).result())

    few = settings(max_examples=100, stateful_step_count=30)
    try:
        await asyncio.to_thread(run_state_machine_as_test, machine, settings=few)
    finally:
        database.close()


def test_only_services_that_die_soon_after_the_start_back_an_observer_off():
    row, rng = replace(NEW), random.Random(0)
    for lived, backs_off in [(1, False)] * 3 + [(1, True), (TERM + 1, False)]:
        row.owner, row.claimed_at, row.due_at = 7, 100, None
        lifecycle.bury(row, 100 + lived, 200, TERM, rng)
        assert (row.due_at is not None) == backs_off
