"""Passes managers' questions about parameters to a runner, and stores what it says."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from everwatch.common.postgres.database import Database
from everwatch.common.postgres.questions import SQL
from everwatch.common.util.loops import Bell, repeat
from everwatch.observer_service.ipc.wire import Check, Checked
from everwatch.observer_service.supervisor.runners.runners import Runners

PATIENCE = 5.0


class Questions:
    def __init__(self, me: int, database: Database, runners: Runners) -> None:
        self._me, self._database, self._runners = me, database, runners
        self.asked = Bell()
        self._waiting: dict[int, asyncio.Future[bytes]] = {}

    async def run(self) -> NoReturn:
        await repeat("checking parameters", self._answer, None, self.asked)

    def checked(self, message: Checked) -> None:
        if (answer := self._waiting.get(message.question)) and not answer.done():
            answer.set_result(message.faults)

    async def _answer(self) -> None:
        for id, kind, params in await self._database.fetch(SQL["open"], self._me):
            await self._database.fetch(SQL["answer"], id, await self._ask(Check(id, kind, params)))

    async def _ask(self, check: Check) -> bytes:
        """Empty if no runner says, so that a validator that hangs is not given a second one."""
        if (runner := self._runners.any_up()) is None:
            return b""
        answer = self._waiting[check.question] = asyncio.Future[bytes]()
        runner.send(check)
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(answer, PATIENCE)
            return b""
        finally:
            del self._waiting[check.question]
