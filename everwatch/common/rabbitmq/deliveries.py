"""Reads the deliveries of chosen consumers, and confirms, straight from a connection's bytes."""

from collections.abc import Callable
from struct import Struct
from typing import TypeAlias

from pamqp.commands import Basic
from pamqp.constants import FRAME_HEADER, FRAME_METHOD
from pamqp.heartbeat import Heartbeat

from everwatch.common.rabbitmq.framing import FRAME

# Given a delivery's tag, whether it is a redelivery, and its body.
Delivered: TypeAlias = Callable[[int, bool, bytes], None]

_DELIVER = Basic.Deliver.index.to_bytes(4)
_ACK, _NACK = Basic.Ack.index.to_bytes(4), Basic.Nack.index.to_bytes(4)
_DELIVERY = Struct(">Q?").unpack_from
_BODY_SIZE = Struct(">4xQ").unpack_from


class Deliveries:
    """Feed it from the start of a frame. Every other frame goes to `rest`, in order."""

    def __init__(self, rest: Callable[[bytes], None]) -> None:
        self._rest, self._unread = rest, b""
        # By consumer tag.
        self.consumers: dict[bytes, Delivered] = {}
        # By channel. Given a tag, whether it covers earlier ones too, and whether it is an ack.
        self.confirms: dict[int, Callable[[int, bool, bool], None]] = {}
        # By channel, since their frames may interleave: a delivery, and the bytes that it lacks.
        self._begun: dict[int, tuple[Delivered, int, bool, list[bytes]]] = {}
        self._lacking: dict[int, int] = {}

    def feed(self, data: bytes) -> None:
        data, at, others = self._unread + data, 0, []
        while (start := at + FRAME.size) <= len(data):
            kind, channel, size = FRAME.unpack_from(data, at)
            if (end := start + size) >= len(data):
                break
            if not self._take(kind, channel, data[start:end]):
                others.append(data[at : end + 1])
            at = end + 1
        self._unread = data[at:]
        # The library must still learn that the broker lives.
        self._rest(b"".join(others) or Heartbeat.value)

    def _take(self, kind: int, channel: int, payload: bytes) -> bool:
        if kind == FRAME_METHOD:
            if payload.startswith(_DELIVER):
                end = 5 + payload[4]
                if delivered := self.consumers.get(payload[5:end]):
                    tag, again = _DELIVERY(payload, end)
                    self._begun[channel] = (delivered, tag, again, [])
                    return True
            elif channel in self.confirms and payload.startswith((_ACK, _NACK)):
                tag, multiple = int.from_bytes(payload[4:12]), bool(payload[12] & 1)
                self.confirms[channel](tag, multiple, payload.startswith(_ACK))
                return True
            return False
        if channel not in self._begun:
            return False
        delivered, tag, again, parts = self._begun[channel]
        if kind == FRAME_HEADER:
            [lacking] = _BODY_SIZE(payload)
        else:
            parts.append(payload)
            lacking = self._lacking[channel] - len(payload)
        self._lacking[channel] = lacking
        if not lacking:
            del self._begun[channel]
            delivered(tag, again, b"".join(parts))
        return True
