"""An owner and a watcher on a virtual clock: nobody is buried while it trusts a witness."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from everwatch.common.fleet.burial import postgres_witness_gone
from everwatch.common.rabbitmq.connection import heartbeat_for
from everwatch.observer_service.supervisor.lease.trust import Trust

TERM = 5.0
witnesses = st.sampled_from(["postgres", "broker"])


class Terms(RuleBasedStateMachine):
    """A running server's close reaches the owner at once: that is what the settle time is for."""

    def __init__(self):
        super().__init__()
        self.now, self.trust = 100.0, Trust(TERM)
        self.connected = {"postgres": True, "broker": True}
        self.replies = []
        self.lease_until = self.heard_at = 0.0
        self.renewals = 0
        self.seen_locked, self.probe_since = False, 0.0
        self.suspected_at, self.queue_gone, self.buried = None, False, False
        for witness in self.connected:
            self.request(witness)
            self.reply()

    @rule(seconds=st.sampled_from([0.1, 1.0, 2.4, 4.9, 5.1, 6.1]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule(witness=witnesses)
    def request(self, witness):
        if self.trust.lapsed(self.now):
            return
        self.connected[witness] = True
        if witness == "broker":
            self.heard_at = self.now
        elif self.buried:
            self.trust.revoke()
            return
        else:
            self.lease_until, self.renewals = self.now + TERM, self.renewals + 1
        self.replies.append((witness, self.now))

    @precondition(lambda self: self.replies)
    @rule()
    def reply(self):
        self.trust.confirm(*self.replies.pop(0), self.now)

    @rule(witness=witnesses)
    def close(self, witness):
        self.connected[witness] = False
        self.replies = [reply for reply in self.replies if reply[0] != witness]
        self.trust.lose(witness)
        self.trust.lapsed(self.now)

    @rule(witness=witnesses)
    def the_server_restarts_unseen(self, witness):
        self.connected[witness] = False
        if witness == "postgres":
            self.seen_locked = False
        else:
            self.probe_since = self.now

    @rule()
    def the_watcher_takes_its_next_step(self):
        if self.now - self.heard_at >= 2 * heartbeat_for(TERM):
            self.connected["broker"] = False
        if self.suspected_at is None:
            locked, expired = self.connected["postgres"], self.lease_until < self.now
            self.seen_locked |= locked
            if postgres_witness_gone(expired=expired, locked=locked, seen_locked=self.seen_locked):
                self.suspected_at = self.renewals
        elif not self.queue_gone:
            self.queue_gone = self.now - self.probe_since >= TERM and not self.connected["broker"]
            self.suspected_at = self.suspected_at if self.queue_gone else None
        else:
            self.buried |= self.renewals == self.suspected_at
            self.suspected_at, self.queue_gone = None, False

    @invariant()
    def the_buried_do_not_run(self):
        lapsed = self.trust.lapsed(self.now)
        assert lapsed or not self.buried
        assert lapsed or self.trust.deadline > self.now


TestTerms = Terms.TestCase
TestTerms.settings = settings(max_examples=300, stateful_step_count=30)


def test_one_witness_is_enough_for_any_time():
    for witness in ("postgres", "broker"):
        trust = Trust(TERM)
        for now in range(1, 1000):
            trust.confirm(witness, now, now + 0.5)
            assert not trust.lapsed(now + 1.4)


def test_the_term_counts_from_the_request_and_a_late_reply_revives_nothing():
    trust = Trust(TERM)
    trust.confirm("postgres", sent=1, now=5)
    assert trust.deadline == 6
    trust.confirm("broker", sent=5, now=6.5)
    assert trust.lapsed(6.5)


def test_the_broker_outwaits_every_term():
    assert all(2 * heartbeat_for(tenths / 10) > tenths / 10 for tenths in range(10, 6001))
