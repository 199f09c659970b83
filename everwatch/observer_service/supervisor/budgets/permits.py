"""Draws on the budgets in Postgres for this service's observers, first come first served.

While Postgres is away nothing is granted: no service could know what the others had used.
"""

import asyncio
import random
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import islice

import msgspec

from everwatch.common.postgres.database import PATIENCE, Connection, Database, statements
from everwatch.common.util.loops import persist
from everwatch.common.util.units import parse_rate
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.ipc.wire import Acquire, Denied, Hold, Permit, Withdraw
from everwatch.observer_service.supervisor.budgets.rate_window import Window
from everwatch.observer_service.supervisor.runners.handle import Handle

SQL = statements(__file__)

# How long a permit may take to reach its observer, beyond the time that drawing it takes.
VALID_FOR = 0.1
# Look again at least this often, in case the rate was raised.
LONGEST_WAIT = 5.0

# Requests by runner and call.
Queue = OrderedDict[tuple[Handle, int], Acquire]


async def read_window(connection: Connection, budget: str) -> tuple[Window, float] | None:
    """A budget, and the time on the database's clock."""
    if (row := await connection.fetchrow(SQL["read"], budget)) is None:
        return None
    rate, held_until, paced_until, uses, now = row
    used = msgspec.json.decode(uses, type=list[tuple[float, int]])
    return Window(*parse_rate(rate), held_until, paced_until, used), now


class Permits:
    def __init__(self, database: Database, spawn: Callable[..., object]) -> None:
        self._database, self._spawn = database, spawn
        self._queues: dict[str, Queue] = {}
        self._holds: dict[str, float] = {}
        self._latency = 0.0

    def ask(self, runner: Handle, request: Acquire) -> None:
        self._queue(request.budget)[runner, request.call] = request

    def withdraw(self, runner: Handle, request: Withdraw) -> None:
        _answer(self._queues.get(request.budget, OrderedDict()), (runner, request.call))

    def hold(self, hold: Hold) -> None:
        until = kernel.now() + hold.seconds
        self._holds[hold.budget] = max(until, self._holds.get(hold.budget, 0))
        self._queue(hold.budget)

    def _queue(self, budget: str) -> Queue:
        if budget not in self._queues:
            self._queues[budget] = OrderedDict()
            self._spawn(self._serve(budget))
        return self._queues[budget]

    async def _serve(self, budget: str) -> None:
        queue = self._queues[budget]
        while queue or budget in self._holds:
            wait = await persist(f"drawing on budget {budget}", partial(self._draw, budget, queue))
            # The jitter gives every service its turn.
            wake = kernel.now() + min(wait, LONGEST_WAIT) + random.uniform(0, 0.004)
            while queue and budget not in self._holds and (left := wake - kernel.now()) > 0:
                await asyncio.sleep(min(left, VALID_FOR))
        del self._queues[budget]

    async def _draw(self, budget: str, queue: Queue) -> float:
        """Answer what can be answered now. Returns how long the next in line has to wait."""
        if (held := self._holds.get(budget)) is not None:
            async with self._database.transaction(patience=PATIENCE) as connection:
                await connection.execute(SQL["hold"], budget, held - kernel.now())
            if self._holds[budget] == held:
                del self._holds[budget]
        while queue and queue[first := next(iter(queue))].id not in first[0].observers:
            _answer(queue, first)
        if not queue:
            return 0.0
        valid_for = VALID_FOR + 2 * self._latency
        async with self._database.transaction(patience=PATIENCE) as connection:
            await connection.execute(SQL["lock"], budget)
            asked = kernel.now()
            found = await read_window(connection, budget)
            if found is None or _next_cost(queue) > found[0].count:
                missing = f"no budget {budget!r}: add it to a manifest's `budgets`"
                error = f"the cost is more than budget {budget!r} ever allows" if found else missing
                _answer(queue, next(iter(queue), None), error=error)
                return 0.0
            window, now = found
            count = window.grant((request.cost for request in queue.values()), now, valid_for)
            if granted := list(islice(queue, count)):
                uses = msgspec.json.encode(window.uses).decode()
                await connection.execute(SQL["write"], budget, window.paced_until, uses)
        self._latency += (min(kernel.now() - asked, 1.0) - self._latency) / 8
        for key in granted:
            _answer(queue, key, until=asked + valid_for)
        return window.wait(_next_cost(queue), now + kernel.now() - asked) if queue else 0.0


def _next_cost(queue: Queue) -> int:
    return next((request.cost for request in queue.values()), 0)


def _answer(
    queue: Queue, key: tuple[Handle, int] | None, *, error: str | None = None, until: float = 0.0
) -> None:
    """Unless the request was withdrawn meanwhile. By default, with a permit that is void."""
    if key is not None and queue.pop(key, None) is not None:
        key[0].send(Denied(key[1], error) if error else Permit(key[1], until))
