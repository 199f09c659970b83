"""Finding the items that a feed refuses, on a virtual clock."""

import random

import pytest

from everwatch.observer_service.builtin.websocket.params import Params
from everwatch.observer_service.builtin.websocket.subscriptions import Subscriptions

TEMPLATES = {"subscribe": {"+": ["${item}"]}, "unsubscribe": {"-": ["${item}"]}}
WORDS = {
    "names the first": lambda asked, bad: f"no such symbol: {bad[0]}",
    "repeats the request": lambda asked, bad: f"invalid: {asked}",
    "names none": lambda asked, bad: "invalid request",
}


class Feed:
    """It refuses a whole request for one bad item, and takes `lag` ticks to say so."""

    def __init__(self, bad, words="names none", lag=0):
        self.sent = Subscriptions(Params(url="ws://feed", items_per_frame=20, **TEMPLATES))
        self.bad, self.carried, self.requests = set(bad), set(), 0
        self._words, self._lag, self._tick, self._answers = WORDS[words], lag, 0, {}

    def run(self, wanted, seconds):
        for _ in range(4 * seconds):
            self._tick += 1
            for message in self.sent.next(wanted, now := self._tick / 4):
                self._hear(message)
            if words := self._answers.pop(self._tick, None):
                assert self.sent.blame({"error": words}, words, now)

    def _hear(self, message):
        self.requests += 1
        asked = message.get("+", [])
        if bad := sorted(self.bad.intersection(asked)):
            self._answers[self._tick + self._lag] = self._words(asked, bad)
        else:
            self.carried = self.carried.union(asked).difference(message.get("-", []))


@pytest.mark.parametrize("words", WORDS)
@pytest.mark.parametrize("seed", range(8))
def test_exactly_the_bad_items_are_left_out(words, seed):
    rng, wanted = random.Random(seed), {f"s{number}" for number in range(100)}
    feed = Feed(rng.sample(sorted(wanted), rng.randint(1, 4)), words, lag=rng.randrange(6))
    feed.run(wanted, 120)
    assert (feed.carried, feed.sent.refused.keys()) == (wanted - feed.bad, feed.bad)


def test_a_refused_item_is_tried_ever_more_rarely_until_the_feed_has_it():
    feed, wanted = Feed({"b"}), {"a", "b"}
    feed.run(wanted, 3600)
    assert feed.requests < 12
    feed.bad.clear()
    feed.run(wanted, 3600)
    assert (feed.carried, feed.sent.refused, feed.sent.retry_at) == (wanted, {}, None)


def test_a_later_refusal_is_an_items_only_if_it_names_one():
    feed, wanted = Feed(()), {"BTC-USD", "BTC-USD-SWAP", "T"}
    feed.run(wanted, 10)
    feed.bad.add("BTC-USD-SWAP")
    assert not feed.sent.blame({"T": "error", "msg": "The session has expired"}, "", 10)
    assert feed.sent.blame({"T": "error", "msg": "BTC-USD-SWAP is delisted"}, "", 10)
    feed.run(wanted, 10)
    assert (feed.sent.refused.keys(), feed.requests) == (feed.bad, 3)
