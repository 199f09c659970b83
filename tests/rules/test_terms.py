"""A service, its servers and a watcher on a virtual clock: nobody is buried while it may run.

The model is only the world: delays, losses, closes, restarts and a wipe. Each decision in it is
the product's. A running server's close reaches the service at once, which `settle` stands for.
"""

import random
from types import SimpleNamespace

import pytest

from everwatch.common.model import terms
from everwatch.common.model.terms import Sighting, Trust
from everwatch.common.rabbitmq.connection import heartbeat_for

TERM, SETTLE = 5.0, 0.04


class World:
    def __init__(self, rng):
        self.rng, self.now, self.trust = rng, 100.0, Trust(TERM)
        self.row = SimpleNamespace(renewals=0, queue=None, until=0, proved_at=None, lately=False)
        self.locked, self.buried = False, None
        # By witness queue: "held", "returned", or "dropped" by a restart.
        self.canaries, self.queue, self.heard_at = {}, None, 0.0
        self.proofs, self.replies, self.suspicion = [], [], None
        self.watcher_since = 0.0
        for step in (self.attend, self.reply, self.renew, self.reply):
            step()

    def later(self, link, confirm):
        self.replies.append((link, confirm))

    def reply(self):
        if self.replies:
            self.replies.pop(self.rng.randrange(len(self.replies)))[1]()

    def forget(self, link):
        self.replies = [reply for reply in self.replies if reply[0] != link]
        self.trust.lose(link)
        self.trust.lapsed(self.now)

    def wait(self):
        self.now += self.rng.choice([0.1, 0.1, 1.0, 1.0, 2.4, 4.9])
        silent = self.now - self.heard_at >= 2 * heartbeat_for(TERM)
        if silent and self.canaries.get(self.queue) == "held":
            self.canaries[self.queue] = "returned"

    def renew(self):
        if not self.trust.lapsed(self.now) and not self.buried:
            sent, queue, row = self.now, self.trust.queue, self.row
            self.locked = row.lately = True
            row.renewals, row.queue, row.until = row.renewals + 1, queue, sent + TERM
            self.later("postgres", lambda: self.trust.renewed(sent, self.now, queue, locked=True))

    def attend(self):
        if self.queue is None:
            self.queue = f"witness{len(self.canaries)}"
            self.canaries[self.queue] = "held"
        if self.canaries[self.queue] == "held":
            self.heard_at = sent = self.now
            self.later("broker", lambda queue=self.queue: self.trust.heard(queue, sent, self.now))

    def prove(self):
        if not self.trust.lapsed(self.now):
            self.proofs.append(None)
            self.later("proofs", lambda sent=self.now: self.trust.proved(sent, self.now))

    def close_postgres(self):
        self.locked = False
        self.forget("postgres")

    def close_broker(self):
        if self.canaries.get(self.queue) == "held":
            self.canaries[self.queue] = "returned"
        self.queue = None
        self.forget("broker")

    def restart_postgres_unseen(self):
        self.locked = self.row.lately = False
        self.watcher_since, self.suspicion = self.now, None

    def restart_node_unseen(self):
        self.canaries = dict.fromkeys(self.canaries, "dropped")

    def wipe_broker_unseen(self):
        self.restart_node_unseen()
        self.proofs, self.watcher_since = [], self.now

    def look(self):
        row = self.row
        until = max(row.until, (row.proved_at or 0) + TERM)
        seen = Sighting(1, row.renewals, row.queue, self.locked, row.lately, self.now, until)
        if terms.lock_closed(seen, set()):
            self.suspicion = seen
        if terms.may_challenge(seen, self.now - self.watcher_since, TERM, SETTLE):
            self.proofs.append(seen)

    def probe(self):
        if seen := self.suspicion:
            counts = {"held": (0, 1), "returned": (1, 0), "dropped": (0, 0)}
            if seen.queue is None or terms.canary_returned(*counts[self.canaries[seen.queue]]):
                self.bury(seen, "early")

    def consume(self):
        if not self.proofs:
            return
        if (seen := self.proofs.pop(0)) is None:
            self.row.proved_at = self.now
        elif terms.out_of_time(seen.at, self.row.proved_at, self.now, TERM):
            self.bury(seen, "late")

    def bury(self, seen, how):
        if seen.renewals == self.row.renewals:
            self.buried = how


STEPS = {
    World.wait: 5, World.reply: 10, World.renew: 2, World.attend: 4, World.prove: 5,
    World.look: 5, World.probe: 3, World.consume: 4, World.close_postgres: 1,
    World.close_broker: 1, World.restart_postgres_unseen: 0.5, World.restart_node_unseen: 0.5,
    World.wipe_broker_unseen: 1,
}  # fmt: skip


def test_the_buried_do_not_run():
    burials = set()
    for seed in range(20_000):
        world = World(rng := random.Random(seed))
        # Each run lacks some steps and favours others, or long outages would hardly occur.
        weights = [weight * rng.choice([0.01, 1, 1, 4]) for weight in STEPS.values()]
        for step in rng.choices(list(STEPS), weights, k=100):
            step(world)
            if world.buried:
                assert world.trust.lapsed(world.now), f"seed {seed}: buried {world.buried}"
                burials.add(world.buried)
                break
    assert burials == {"early", "late"}


@pytest.mark.parametrize("away", ["postgres", "broker"])
def test_either_server_is_enough_for_any_time(away):
    trust = Trust(TERM)
    trust.heard("queue", 0, 0)
    trust.renewed(0, 0, "queue", locked=True)
    trust.lose(away)
    for now in range(1, 1000):
        if away == "postgres":
            trust.heard("queue", now, now + 0.5)
            trust.proved(now, now + 0.5)
        else:
            trust.renewed(now, now + 0.5, None, locked=True)
        assert not trust.lapsed(now + 1.4)


def test_a_node_that_only_answers_gives_no_time():
    trust = Trust(TERM)
    trust.heard("queue", 1, 1)
    trust.renewed(1, 1, "queue", locked=True)
    trust.heard("queue", 5, 5)
    assert trust.lapsed(6)


def test_behind_a_pooler_time_alone_counts():
    trust = Trust(TERM)
    trust.renewed(1, 1, None, locked=False)
    trust.lose("postgres")
    assert trust.deadline == 6


def test_the_term_counts_from_the_request_and_a_late_reply_revives_nothing():
    trust = Trust(TERM)
    trust.renewed(1, 5, None, locked=True)
    assert trust.deadline == 6
    trust.proved(5, 6.5)
    assert trust.lapsed(6.5)


def test_a_challenge_that_outlived_the_proofs_before_it_buries_nobody():
    assert terms.out_of_time(100, None, 101, TERM)
    assert not terms.out_of_time(100, None, 3700, TERM)


def test_only_a_watcher_that_would_have_seen_a_wipe_challenges():
    expired = Sighting(1, 1, "queue", False, False, at=100, until=99)
    assert terms.may_challenge(expired, TERM, TERM, SETTLE)
    assert not terms.may_challenge(expired, TERM - 1, TERM, SETTLE)


def test_a_step_of_the_databases_clock_is_told_from_a_slow_reply_and_from_drift():
    earlier = terms.Clock(1000, asked=0, answered=0.01)
    assert terms.jumped(earlier, terms.Clock(1002, asked=1, answered=1.01), SETTLE)
    assert not terms.jumped(earlier, terms.Clock(1003, asked=1, answered=3), SETTLE)
    assert not terms.jumped(earlier, terms.Clock(4601, asked=3600, answered=3600), SETTLE)


def test_the_broker_outwaits_every_term():
    assert all(2 * heartbeat_for(tenths / 10) > tenths / 10 for tenths in range(10, 6001))
