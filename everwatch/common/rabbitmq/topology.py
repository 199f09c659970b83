"""Our queues and exchanges. All can be declared again at any time.

A queue whose messages cannot be rebuilt from the rows is a quorum queue, and outlives a node.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aio_pika.abc import AbstractQueue
from aio_pika.exceptions import ChannelPreconditionFailed

from everwatch.common.model.calls import MAX_TIMEOUT
from everwatch.common.model.topics import LIFECYCLE
from everwatch.common.rabbitmq.connection import Channel, Connection

_CLASSIC: dict[str, Any] = {"x-queue-type": "classic"}
# From 4.0 a quorum queue would drop a message on its 21st return, and before it -1 means the first.
_QUORUM: dict[str, Any] = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}
_CAPPED = _QUORUM | {"x-max-length": 100_000, "x-max-length-bytes": 256 * 2**20}
# Several may consume, but one at a time, which keeps the order.
_IN_ORDER: dict[str, Any] = {"x-single-active-consumer": True}
# So that the queues of a database that was dropped do not stay for ever.
_EXPIRING: dict[str, Any] = {"x-expires": 30 * 86400 * 1000}
_DROPPING = _CLASSIC | {"x-overflow": "drop-head"}
# By role: the queues that one connection has to itself, on the exchange for signals.
_OWN = {
    "stop": _CLASSIC,
    # A note that is dropped costs only a repeat, and a full queue must refuse nothing.
    "notes": _DROPPING | {"x-max-length-bytes": 64 * 2**20},
    # What piles up for a frozen process is of no use to anyone for long.
    "calls": _DROPPING | {"x-max-length-bytes": 2**28, "x-message-ttl": round(MAX_TIMEOUT * 1000)},
}
_HERE = "client-local"
_HOUR_MS = 3600 * 1000
_TEN_YEARS_MS = 10 * 365 * 24 * _HOUR_MS


@dataclass
class Names:
    """What only Everwatch uses ends in the installation's identity, so two never share it."""

    prefix: str
    identity: str = ""
    mark: str = ""
    # Of the queues for start messages; see `start_queues`.
    generation: int = 0

    def _own(self, name: str) -> str:
        return f"{self.prefix}.{name}.{self.identity}"

    @property
    def marker(self) -> str:
        """An exchange by which the installation recognises its broker."""
        return self._own(f"mark.{self.mark}")

    def start(self, pool: str) -> str:
        return self._own(f"start.{pool}.g{self.generation}")

    def home(self, service: int) -> str:
        return self._own(f"home.{service}.g{self.generation}")

    def fresh(self, role: str, service: int) -> str:
        """For one connection's own queue. An earlier one's may be on a node that is gone."""
        return self._own(f"{role}.{service}.{secrets.token_hex(6)}")

    @property
    def proofs(self) -> str:
        return self._own("proofs")

    @property
    def stop(self) -> str:
        """The exchange for signals: to all services with an empty key, and to one with its id."""
        return self._own("stop")

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def resend(self) -> str:
        """An exchange like `events`, to which only the inbox queue is bound."""
        return self._own("resend")

    @property
    def state(self) -> str:
        return self._own("state")

    @property
    def inbox(self) -> str:
        return self._own("inbox")

    @property
    def dropped(self) -> str:
        """Gets the events that a policy makes the inbox queue drop."""
        return self._own("dropped")

    @property
    def errors(self) -> str:
        return f"{self.prefix}.errors"

    @property
    def failed(self) -> str:
        return f"{self.prefix}.failed"


async def declare_common(connection: Connection, names: Names) -> None:
    async with connection.brief_channel() as channel:
        await channel.declare_exchange(names.stop, durable=True)
        for exchange in (names.events, names.resend):
            await channel.declare_exchange(exchange, "topic", durable=True)
        # Under a policy that limits it, it refuses, unless that says otherwise.
        keeping = {"x-overflow": "reject-publish", **_dead_letters(names.dropped)}
        await _declare(connection, names.dropped, _QUORUM | _IN_ORDER | _EXPIRING)
        await _declare(connection, names.inbox, _QUORUM | _IN_ORDER | _EXPIRING | keeping)
        await declare_capped(connection, names.state, _IN_ORDER | _EXPIRING)
        for queue in (names.errors, names.failed):
            # These two are for people, who may have declared them otherwise.
            with suppress(ChannelPreconditionFailed):
                await declare_capped(connection, queue)
        failed = await channel.get_queue(names.failed, ensure=False)
        await failed.bind(names.events, f"{LIFECYCLE}.failed")


async def declare_capped(
    connection: Connection, queue: str, more: dict[str, Any] | None = None
) -> None:
    await _declare(connection, queue, _CAPPED | (more or {}))


async def declare_start(connection: Connection, names: Names, pool: str) -> None:
    await _declare_held(connection, names.start(pool), _CLASSIC | {"x-expires": _HOUR_MS})


async def declare_home(connection: Connection, names: Names, pool: str, service: int) -> None:
    """A service's own start queue. What nobody takes from it falls to the pool's."""
    arguments = {"x-message-ttl": 1000, "x-expires": 60_000, **_dead_letters(names.start(pool))}
    await _declare_held(connection, names.home(service), _CLASSIC | arguments)


def _dead_letters(queue: str) -> dict[str, Any]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


async def declare_proofs(connection: Connection, names: Names) -> None:
    """They pile up while Postgres is away, and matter only for a few terms."""
    arguments = _QUORUM | _IN_ORDER | _EXPIRING | {"x-message-ttl": _HOUR_MS}
    await _declare(connection, names.proofs, arguments)


async def declare_own(
    channel: Channel, names: Names, role: str, service: int, *keys: str
) -> AbstractQueue:
    exchange = await channel.declare_exchange(names.stop, durable=True)
    name = names.fresh(role, service)
    queue = await channel.declare_queue(name, exclusive=True, arguments=_OWN[role])
    for key in keys:
        await queue.bind(exchange, key)
    return queue


def notes_key(row: int) -> str:
    """On the exchange for signals: what a copy's partner in a standby pair tells it."""
    return f"notes.{row}"


async def declare_witness(connection: Connection, name: str, term: float) -> None:
    """On the connection's own node: another would return the canary on losing sight of that one.

    It is durable so that it outlasts its connection, for as long as that is of any use.
    """
    arguments = _CLASSIC | {"x-expires": round(2000 * term)}
    try:
        await _declare_held(connection, name, arguments | {"x-queue-leader-locator": _HERE})
    except ChannelPreconditionFailed:
        # Its name before 4.0.
        await _declare_held(connection, name, arguments | {"x-queue-master-locator": _HERE})


async def _declare_held(connection: Connection, queue: str, arguments: dict[str, Any]) -> None:
    """Brokers up to 4.2 must be told not to time out a held message; later ones refuse that."""
    try:
        await _declare(connection, queue, arguments | {"x-consumer-timeout": _TEN_YEARS_MS})
    except ChannelPreconditionFailed:
        await _declare(connection, queue, arguments)


async def _declare(connection: Connection, queue: str, arguments: dict[str, Any]) -> None:
    async with connection.brief_channel() as channel:
        await channel.declare_queue(queue, durable=True, arguments=arguments)
