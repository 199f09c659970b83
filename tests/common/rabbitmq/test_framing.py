"""pamqp reads what we write."""

from hypothesis import given
from hypothesis import strategies as st
from pamqp.frame import unmarshal

from everwatch.common.rabbitmq.framing import About, message

words = st.text(min_size=1, max_size=30)
headers = st.dictionaries(words, st.text() | st.booleans() | st.integers(0, 2**40), max_size=5)


@given(st.binary(), st.none() | st.builds(About, words, headers, st.none() | words))
def test_a_message_is_read_back(body, about):
    data, frames = message(7, 10, "events", "é.topic", body, about), []
    while data:
        size, channel, frame = unmarshal(data)
        assert channel == 7
        data, frames = data[size:], [*frames, frame]
    method, header, *parts = frames
    assert (method.exchange, method.routing_key) == ("events", "é.topic")
    assert (header.body_size, b"".join(part.value for part in parts)) == (len(body), body)
    assert all(len(part.value) <= 10 for part in parts)
    read = header.properties
    assert (read.content_type, read.headers, read.message_id) == (about or (None, None, None))
    assert read.delivery_mode == (about and 2)
