"""Passes questions about parameters to a runner, and stores what it says."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from everwatch.common.fleet.questions import SQL
from everwatch.common.postgres.database import Database
from everwatch.common.util.keyring import Keyring
from everwatch.common.util.loops import Bell, repeat
from everwatch.observer_service.ipc.wire import Begin, Check, Checked
from everwatch.observer_service.supervisor.ownership import stored_secrets
from everwatch.observer_service.supervisor.runners.runners import Runners

PATIENCE = 5.0


class Questions:
    def __init__(self, me: int, database: Database, runners: Runners, keyring: Keyring) -> None:
        self._me, self._database, self._runners, self._keyring = me, database, runners, keyring
        self.asked = Bell()
        self._waiting: dict[int, asyncio.Future[bytes]] = {}

    async def run(self) -> NoReturn:
        await repeat("checking parameters", self._answer, None, self.asked)

    def checked(self, message: Checked) -> None:
        if (answer := self._waiting.get(message.question)) and not answer.done():
            answer.set_result(message.faults)

    async def _answer(self) -> None:
        for id, kind, given, specs in await self._database.fetch(SQL["open"], self._me):
            begins = [Begin(0, 0, "", kind, spec) for spec in given] if specs else []
            async with self._database.connection() as connection:
                await stored_secrets.attach(connection, self._keyring, begins)
            answer = await self._ask(Check(id, kind, [] if specs else given, begins))
            await self._database.fetch(SQL["answer"], id, answer)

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
