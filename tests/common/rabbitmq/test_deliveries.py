"""However the bytes are cut and the channels interleaved, each frame reaches one reader, whole."""

import random

import pytest
from pamqp.body import ContentBody
from pamqp.commands import Basic
from pamqp.frame import marshal
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat

from everwatch.common.rabbitmq.deliveries import Deliveries


def message(channel, consumer, tag, body):
    parts = [ContentBody(body[at : at + 9]) for at in range(0, len(body), 9)]
    frames = [Basic.Deliver(consumer, tag, tag % 2 == 0, "", "key"), ContentHeader(0, len(body))]
    return [marshal(frame, channel) for frame in (*frames, *parts)]


@pytest.mark.parametrize("seed", range(20))
def test_ours_are_taken_and_the_rest_passed_on(seed):
    rng, wanted, channels = random.Random(seed), [], {1: [], 2: [], 3: []}
    for tag in range(40):
        channel, consumer = rng.choice(list(channels)), rng.choice(["ours", "other"])
        body = rng.randbytes(rng.choice([0, 1, 9, 30]))
        channels[channel] += [(consumer, frame) for frame in message(channel, consumer, tag, body)]
        channels[channel].append(("other", marshal(Basic.QosOk(), channel)))
        wanted += [(tag, tag % 2 == 0, body)] * (consumer == "ours")
    stream = []
    while left := [frames for frames in channels.values() if frames]:
        stream.append(rng.choice(left).pop(0))
    data, taken, rest = b"".join(frame for _, frame in stream), [], []
    deliveries = Deliveries(rest.append)
    deliveries.consumers[b"ours"] = lambda *each: taken.append(each)

    while data:
        size = rng.choice([1, 7, 8, 200])
        deliveries.feed(data[:size])
        data = data[size:]

    assert sorted(taken) == wanted
    assert all(rest)
    passed = b"".join(part for part in rest if part != Heartbeat.value)
    assert passed == b"".join(frame for whose, frame in stream if whose == "other")
