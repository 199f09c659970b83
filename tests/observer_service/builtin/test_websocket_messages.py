"""What the kind `websocket` makes of messages and of templates."""

import gzip
import json
import zlib
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everwatch.observer_service.builtin.websocket import patterns
from everwatch.observer_service.builtin.websocket.connection import TooBig
from everwatch.observer_service.builtin.websocket.params import Params
from everwatch.observer_service.builtin.websocket.reader import Reader, Refused
from everwatch.observer_service.builtin.websocket.subscriptions import Subscriptions
from everwatch.observer_service.builtin.websocket.templates import answer, fill


def reader(**params):
    ctx = SimpleNamespace(name="n", mask=lambda text: text.replace("hunter-two", "***"))
    connection = SimpleNamespace(pongs_due=0)
    return Reader(ctx, Params(url="ws://feed", topic="t", **params), connection)


def flat(runs):
    return [
        (topic, body, id)
        for topic, bodies, ids in runs
        for body, id in zip(bodies, ids or [None] * len(bodies), strict=True)
    ]


def read(*frames, **params):
    return flat(reader(**params).runs(list(frames), False))


def test_an_items_element_repeats_in_the_innermost_list():
    template = {"a": [{"b": ["x", "${item}!"], "c": "${items}"}], "d": [{"${item}": 1}]}
    expected = {"a": [{"b": ["x", "1!", '\\"!'], "c": '1,\\"'}], "d": [{"1": 1}, {'\\"': 1}]}
    assert fill(template, ["1", '\\"']) == expected


def test_only_the_difference_is_sent_in_frames_of_a_size():
    templates = {"subscribe": ["hello", {"+": ["${item}"]}], "unsubscribe": "-${item}"}
    sent = Subscriptions(Params(url="ws://feed", items_per_frame=2, **templates))
    assert [sent.next(set("abc"), 0) for _ in range(3)] == [[{"+": ["a", "b"]}], [{"+": ["c"]}], []]
    steps = [["-a"], ["-b"], [{"+": ["d"]}], []]
    assert [sent.next(set("cd"), 0) for _ in range(4)] == steps


def test_listed_events_keep_their_digits_and_may_use_their_messages_fields():
    frame = b'{"c":"x","d":[{"n":1.10000000000000000001,\n"p":0.00001230},{"p":1}]}'
    assert read(frame, b'{"d":[]}', b'{"ack":1}', events="d", id=["c", "n"], topic_field="c") == [
        ("t.x", b'{"n":1.10000000000000000001, "p":0.00001230}', "x:1.10000000000000000001"),
        ("t.x", b'{"p":1}', None),
        ("t", b'{"ack":1}', None),
    ]


def test_a_field_may_be_a_place_in_a_list():
    assert read(b'[7,[8,"a"]]', id=["0", "1.1"]) == [("t", b'[7,[8,"a"]]', "7:a")]


def test_any_value_makes_a_valid_topic_and_id():
    [(topic, _, id)] = read(json.dumps({"s": "#\n" + "語" * 300}).encode(), id="s", topic_field="s")
    assert (topic, len(id)) == ("t.__" + "語" * 83, 64)


VALUES = st.sampled_from(
    [
        *('"x"', '"y"', '""', "1", "-0", "1.50", "true", "null", "1" * 30, "9" * 400 + ".0"),
        *("1e999", "1E+400", '"hunter-two"', '"\\ud800"', '"\\u00e9\\n"', '"Error"', '"error"'),
        *('{"b":2}', '{"b":\n"é"}', "[1]", "nonsense", '"\udcff"'),
    ]
)
MESSAGES = st.dictionaries(st.sampled_from(["a", "s", "type"]), VALUES).map(
    lambda fields: "{" + ",".join(f'"{key}":{value}' for key, value in fields.items()) + "}"
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.lists(MESSAGES | VALUES, min_size=1, max_size=2),
    st.sampled_from([None, "s", "a.b", ["s", "a"], ["a", "a.b"], ["s", "s"], 'q"']),
    st.sampled_from([None, "s"]),
    st.sampled_from([None, {"type": "error"}, {"a": None}, {"a.b": 2}, "1"]),
)
def test_a_whole_read_gives_what_its_messages_give_one_by_one(texts, id, topic_field, ignore):
    frames = [text.encode(errors="surrogateescape") for text in texts]
    one = reader(id=id, topic_field=topic_field, ignore=ignore)
    assert flat(one.runs(frames, False)) == flat(one._one_by_one(frames, one._is_event))


def test_events_before_a_refusal_are_kept():
    runs = reader(error={"a.b": "*"}).runs([b'{"a":{"b":null}}', b'{"a":{"b":0}}', b"2"], False)
    assert next(runs) == ("t", [b'{"a":{"b":null}}'], None)
    with pytest.raises(Refused):
        next(runs)


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ('{"code":2,"msg":"Invalid request"}', True),
        ('{"jsonrpc":"2.0","error":{"code":-32602}}', True),
        ('{"code":0,"msg":""}', False),
        ('{"event":"login","code":"0","msg":""}', False),
        ('{"error":null,"success":0,"type":["error"]}', False),
    ],
)
def test_the_usual_forms_of_a_refusal(text, refusal):
    assert patterns.is_refusal(patterns.Parsed(text, json.loads(text))) is refusal


def test_an_echo_keeps_types_and_digits():
    ping = patterns.Parsed('{"a":{"n":1.10}}', {"a": {"n": 1.1}})
    pong = answer({"x": ["${a.n}", "n=${a.n}"], "y": "${none}"}, ping)
    assert patterns.text_of(pong) == '{"x":[1.10,"n=1.10"],"y":null}'


@pytest.mark.parametrize(
    ("second", "error"),
    [(gzip.compress(bytes(101)), TooBig), (gzip.compress(b"2")[:-1], zlib.error)],
    ids=["large", "cut"],
)
def test_gzip_is_bounded_and_checked(second, error):
    runs = reader(gzip=True, max_size=100).runs([gzip.compress(b"1"), second], True)
    assert next(runs) == ("t", [b"1"], None)
    with pytest.raises(error):
        next(runs)
