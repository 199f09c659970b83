"""Events of one source and topic as one envelope: a JSON array, with their ids one a line."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from everwatch.common.model.events import MAX_VALUE_BYTES, Envelope

# Half of what the strictest hosted broker takes by default. A larger event travels alone.
MOST_BYTES = 2**18
# The ids are a header, and all headers must fit in one frame: 128 KiB by default.
MOST_ID_BYTES = 2**15
MAX_ID_LENGTH = 200

_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


def check_ids(ids: Sequence[str]) -> None:
    """Refuse what could not be a message's id, or a line among the ids of a batch."""
    try:
        text = "".join(ids)
    except TypeError:
        raise ValueError("an event's id is text") from None
    if not (text.isprintable() and all(ids)) or (
        len(text) > MAX_ID_LENGTH // 4
        and max(map(len, ids if text.isascii() else map(str.encode, ids))) > MAX_ID_LENGTH
    ):
        raise ValueError(f"an event's id is 1 to {MAX_ID_LENGTH} bytes of printable text")


def check_bodies(bodies: Sequence[bytes]) -> None:
    """One that is not JSON would spoil its whole batch."""
    try:
        array = _array(bodies)
        whole = len(_elements(array)) == len(bodies)
        array.isascii() or array.decode()
    except (TypeError, ValueError, RecursionError):
        whole = False
    if not whole:
        raise ValueError("each body is bytes that hold one JSON value")
    if len(array) > MAX_VALUE_BYTES and (size := max(map(len, bodies))) > MAX_VALUE_BYTES:
        raise ValueError(f"a body takes {size} bytes; the limit is {MAX_VALUE_BYTES}")


def count(event: Envelope) -> int:
    return 1 if event.ids is None else event.ids.count("\n") + 1


def size(event: Envelope) -> int:
    return len(event.body) + len(event.ids or "")


def pack(
    ids: Sequence[str], topic: str, bodies: Sequence[bytes], source: str, time: float
) -> Iterator[Envelope]:
    """As few batches as the limits allow, or nearly."""
    lines = "\n".join(ids)
    weight = sum(map(len, bodies)) + len(bodies)
    parts = 1 + max(weight // MOST_BYTES, len(lines.encode()) // MOST_ID_BYTES)
    if parts == 1 or len(ids) == 1:
        yield Envelope(ids[0], topic, _array(bodies), source, time, lines)
        return
    step = max(1, len(ids) // parts)
    for at in range(0, len(ids), step):
        yield from pack(ids[at : at + step], topic, bodies[at : at + step], source, time)


def unpack(event: Envelope) -> list[Envelope]:
    """Its single events. Raises `ValueError` if it is not a sound batch."""
    if event.ids is None:
        return [event]
    pairs = zip(event.ids.split("\n"), _elements(event.body), strict=True)
    topic, source, time, scope = event.topic, event.source, event.time, event.scope
    return [Envelope(id, topic, bytes(body), source, time, None, scope) for id, body in pairs]


def singles(events: Iterable[Envelope]) -> list[Envelope]:
    return [single for event in events for single in unpack(event)]


def within(events: Iterable[Envelope], most: float, most_ids: int) -> Iterator[Envelope]:
    """Halve the batches that pass these sizes. An event that does so alone leaves its array."""
    for event in events:
        if event.ids is None or (len(event.body) <= most and len(event.ids.encode()) <= most_ids):
            yield event
        elif len(each := unpack(event)) == 1:
            yield each[0]
        else:
            for half in (each[: len(each) // 2], each[len(each) // 2 :]):
                ids, bodies = [e.id for e in half], [e.body for e in half]
                packed = pack(ids, event.topic, bodies, event.source, event.time)
                yield from within(packed, most, most_ids)


def merge(events: Sequence[Envelope]) -> list[Envelope]:
    """Join each batch to the last of its source and topic, while that has room."""
    if all(event.ids is None for event in events):
        return list(events)
    groups: list[list[Envelope]] = []
    last: dict[tuple[str, str], tuple[list[Envelope], int, int]] = {}
    for event in events:
        group, body_bytes, id_bytes = last.pop(key := (event.source, event.topic), ([], 0, 0))
        if event.ids is None:
            groups.append([event])
            continue
        body, ids = len(event.body), len(event.ids.encode()) + 1
        if not group or body_bytes + body > MOST_BYTES or id_bytes + ids > MOST_ID_BYTES:
            group, body_bytes, id_bytes = [], 0, 0
            groups.append(group)
        group.append(event)
        last[key] = group, body_bytes + body, id_bytes + ids
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def _joined(group: list[Envelope]) -> Envelope:
    body = _array([batch.body[1:-1] for batch in group])
    return msgspec.structs.replace(group[0], body=body, ids="\n".join([b.ids or "" for b in group]))


def _array(bodies: Sequence[bytes]) -> bytes:
    return b"[%b]" % b",".join(bodies)
