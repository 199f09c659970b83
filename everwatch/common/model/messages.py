"""What travels through the broker between managers and services. A later release may add fields."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Prose = Annotated[str, Meta(pattern=r"^[^\x00]*$", max_length=2000)]

# What an observer that holds a slot, or waits for one, can be. `inactive`: outside its hours.
Live = Literal["created", "processing", "retrying", "inactive"]


class Start(Struct, frozen=True, gc=False):
    """Run this observer, if the ticket is still the one on its row."""

    id: Id
    ticket: Id


class Signal(Struct, omit_defaults=True):
    """A hint to owners. Each is also in Postgres, so a lost one only costs time."""

    # (observer, epoch): end that copy, and any earlier one.
    end: list[tuple[Id, Id]] = []
    # Observers whose inbox has grown.
    wake: list[Id] = []
    # Look at your own row now, rather than at the next renewal.
    renew: bool = False
    # Services for which there are questions. A manager goes on without an answer that is late.
    ask: list[Id] = []


class Report(Struct, array_like=True, gc=False):
    """What one copy is doing. `seq` counts up within the epoch."""

    id: Id
    epoch: Id
    seq: Annotated[int, Meta(ge=0, le=2**31 - 1)]
    event: Prose
    status: Live
    reason: Prose
    failing: bool = False


class Proof(Struct, tag=True):
    """This service lives. With none, it only asks whether a majority of the broker answers."""

    service: Id | None = None


class Challenge(Struct, tag=True):
    """At this time on the database's clock, after so many renewals, its lease had expired."""

    service: Id
    renewals: Id
    at: float


encode = msgspec.json.Encoder().encode
decode_start = msgspec.json.Decoder(Start).decode
decode_signal = msgspec.json.Decoder(Signal).decode
decode_proof = msgspec.json.Decoder(Proof | Challenge).decode
decode_reports = msgspec.json.Decoder(list[Report]).decode

# What the decoders raise for bytes that are not a message of ours.
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
