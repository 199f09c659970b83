"""A connection for questions that may hang, such as about a queue on a node that is gone."""

import asyncio

from everwatch.common.rabbitmq.connection import Connection, Dial


class Probe:
    """A call cannot be cancelled, so one that hangs costs the connection. This one is spare."""

    def __init__(self, dial: Dial) -> None:
        self._dial, self._dialling = dial, asyncio.Lock()
        self._connection: Connection | None = None

    async def connection(self) -> Connection:
        """Opened when it is first needed."""
        async with self._dialling:
            if self._connection is None or self._connection.lost:
                self._connection = connection = Connection()
                try:
                    await self._dial(connection, "probe")
                except BaseException:
                    self.close()
                    raise
                return connection
            return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
