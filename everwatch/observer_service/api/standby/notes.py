"""What the two copies of a pair tell each other, through the broker: lines of JSON."""

import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

# Keeps a note far below any broker's limit on a message.
IDS_A_NOTE = 1000


class Sight(Struct):
    """A copy's latest time without data, in Unix seconds. It lasts while `until` is None."""

    since: float | None = None
    until: float | None = None
    # It is still asking whether that was a gap; or it has found so, and sent the event.
    asking: bool = False
    reported: bool = False


class Note(Struct, omit_defaults=True):
    # The keys of the events that were published with it, one a line.
    keys: str = ""
    leads: bool = False
    # The sender is about to publish what it holds, from the event with this key.
    claims: str | None = None
    # With a claim: the other copy has noted an event from the sender's present connection.
    in_step: bool = False
    resigns: bool = False
    # When the sender last had data, unless it is blind.
    seen: float | None = None
    asks: bool = False
    answers: Sight | None = None


encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Note).decode_lines


def keys_of(topic: str, ids: Sequence[str]) -> str:
    """One a line. The same id on two topics is two events."""
    prefix = f"{zlib.crc32(topic.encode()):08x}"
    return prefix + f"\n{prefix}".join(ids)
