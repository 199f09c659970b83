"""Our queues and exchanges. All are classic, and all can be declared again at any time."""

from dataclasses import dataclass
from typing import Any

from aio_pika.exceptions import ChannelPreconditionFailed

from everwatch.common.model.topics import LIFECYCLE
from everwatch.common.rabbitmq.connection import Connection

_CLASSIC: dict[str, Any] = {"x-queue-type": "classic"}
_CAPPED = _CLASSIC | {"x-max-length": 100_000, "x-max-length-bytes": 256 * 2**20}
# Several may consume, but one at a time, which keeps the order.
_IN_ORDER: dict[str, Any] = {"x-single-active-consumer": True}
# So that the queues of a database that was dropped do not stay for ever.
_EXPIRING: dict[str, Any] = {"x-expires": 30 * 86400 * 1000}
_TEN_YEARS_MS = 10 * 365 * 86400 * 1000


@dataclass
class Names:
    """What only Everwatch uses ends in the installation's identity, so two never share it."""

    prefix: str
    identity: str = ""
    mark: str = ""

    def _own(self, name: str) -> str:
        return f"{self.prefix}.{name}.{self.identity}"

    @property
    def marker(self) -> str:
        """An exchange by which the installation recognises its broker."""
        return self._own(f"mark.{self.mark}")

    def start(self, pool: str) -> str:
        return self._own(f"start.{pool}")

    def home(self, service: int) -> str:
        return self._own(f"home.{service}")

    def stop_queue(self, service: int) -> str:
        return self._own(f"stop.{service}")

    @property
    def stop(self) -> str:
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
    def errors(self) -> str:
        return f"{self.prefix}.errors"

    @property
    def failed(self) -> str:
        return f"{self.prefix}.failed"


async def declare_common(connection: Connection, names: Names) -> None:
    for queue, more in (
        (names.state, _IN_ORDER | _EXPIRING),
        (names.errors, {}),
        (names.failed, {}),
    ):
        # Named, so that no policy can make it refuse. Queues from 0.1.0 stay as they are.
        await _declare(connection, queue, _CAPPED | more, {"x-overflow": "drop-head"})
    async with connection.brief_channel() as channel:
        await channel.declare_exchange(names.marker, durable=True)
        await channel.declare_exchange(names.stop, "fanout", durable=True)
        for exchange in (names.events, names.resend):
            await channel.declare_exchange(exchange, "topic", durable=True)
        arguments = _CLASSIC | _IN_ORDER | _EXPIRING
        await channel.declare_queue(names.inbox, durable=True, arguments=arguments)
        failed = await channel.get_queue(names.failed, ensure=False)
        await failed.bind(names.events, f"{LIFECYCLE}.failed")


async def declare_start(connection: Connection, names: Names, pool: str) -> None:
    await _declare_held(connection, names.start(pool), _CLASSIC | _EXPIRING)


async def declare_home(connection: Connection, names: Names, pool: str, service: int) -> None:
    """A service's own start queue. What nobody takes from it falls to the pool's."""
    arguments = _CLASSIC | {
        "x-message-ttl": 1000,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": names.start(pool),
        "x-expires": 60_000,
    }
    await _declare_held(connection, names.home(service), arguments)


async def _declare_held(connection: Connection, queue: str, arguments: dict[str, Any]) -> None:
    """Brokers up to 4.2 must be told not to time out a held message; later ones refuse that."""
    await _declare(connection, queue, arguments, {"x-consumer-timeout": _TEN_YEARS_MS})


async def _declare(
    connection: Connection, queue: str, arguments: dict[str, Any], wished: dict[str, Any]
) -> None:
    """With the `wished` arguments too, unless the broker refuses them."""
    try:
        async with connection.brief_channel() as channel:
            await channel.declare_queue(queue, durable=True, arguments=arguments | wished)
    except ChannelPreconditionFailed:
        async with connection.brief_channel() as channel:
            await channel.declare_queue(queue, durable=True, arguments=arguments)
