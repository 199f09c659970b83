"""Which of the broker's nodes a process talks to: the first in `broker_url`, until that fails."""

from weakref import WeakSet

from everwatch.common.rabbitmq.connection import Connection

# Its connection is of use even on a node that is cut off, and may be all that a service has.
WITNESS = "witness"


class Nodes:
    def __init__(self, count: int) -> None:
        self._count, self.current = count, 0
        self._movable: WeakSet[Connection] = WeakSet()

    def opened(self, connection: Connection, role: str) -> None:
        if role != WITNESS:
            self._movable.add(connection)

    def pass_over(self, node: int) -> None:
        """New connections go to the next. Many may fail on one node, and that counts once."""
        if node == self.current:
            self.current = (node + 1) % self._count

    def leave(self, node: int) -> None:
        """It answers but cannot reach a majority, so open connections move too."""
        self.pass_over(node)
        for connection in list(self._movable):
            if connection.node == node != self.current:
                connection.abort("its node cannot reach a majority of the cluster")
