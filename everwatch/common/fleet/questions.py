"""Asks a service what its kind's own code says of some parameters: for a create, and for a move.

They travel through a table, since they may hold passwords, and the broker only rings the bell.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence

import msgspec

from everwatch.common.model.checking import Fault
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.offers import params_of
from everwatch.common.model.placement import Member
from everwatch.common.postgres import observers, offers
from everwatch.common.postgres.database import Database, columns, statements
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.util.loops import chunks_by

SQL = statements(__file__)

# How long an answer may take. A move is in no hurry, and has more to lose.
PATIENCE, MOVE_PATIENCE = 2.0, 5.0
# A question is short enough not to hold up the runner's observers.
QUESTION_BYTES = 256 * 1024

_decode_answer = msgspec.json.Decoder(list[list[Fault]]).decode


class Asker:
    def __init__(self, database: Database, publisher: Publisher) -> None:
        self._database, self._publisher = database, publisher

    async def ask(
        self, service: int, kind: str, given: Sequence[bytes], *, specs: bool = False
    ) -> dict[bytes, list[Fault]]:
        """The faults of each, as far as the service answers.

        `specs` are judged as at a start, with the values of their secrets.
        """
        said: dict[bytes, list[Fault]] = {}
        for some in chunks_by(given, lambda each: len(each) + 200, QUESTION_BYTES):
            if not (answer := await self._answer(service, kind, some, specs)):
                break
            said |= zip(some, _decode_answer(answer), strict=True)
        return said

    async def _answer(self, service: int, kind: str, given: list[bytes], specs: bool) -> bytes:
        if not self._publisher.healthy:
            return b""
        [(id,)] = await self._database.fetch(SQL["ask"], service, kind, given, specs)
        self._publisher.dispatch(Dispatch(ask=[service]))
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            late = waited > (MOVE_PATIENCE if specs else PATIENCE)
            await asyncio.sleep(max(0.001, waited / 4))
            for (answer,) in await self._database.fetch(SQL["collect"], id, late):
                return answer or b""
            if late:
                return b""

    async def refused(self, members: Sequence[Member], targets: Mapping[int, int]) -> set[int]:
        """Of these observers, the ones that their targets would not start.

        Each one's row notes that, so its move is off and no placing chooses that service again.
        """
        kinds = {member.id: member.kinds for member in members}
        needs = await offers.needs(self._database, list(targets), ())
        unsure: dict[tuple[int, str], dict[bytes, list[int]]] = {}
        for id, need in needs.items():
            offer, spec = kinds.get(targets[id], {}).get(need.kind), need.spec
            if offer and spec and ("${secret" in spec or not offer.takes(params_of(spec))):
                by_spec = unsure.setdefault((targets[id], need.kind), {})
                by_spec.setdefault(spec.encode(), []).append(id)
        found: set[int] = set()
        for (service, kind), by_spec in unsure.items():
            said = await self.ask(service, kind, list(by_spec), specs=True)
            if ids := sorted(id for each, faults in said.items() if faults for id in by_spec[each]):
                rows = columns(((id, needs[id].generation) for id in ids), 2)
                await self._database.fetch(observers.SQL["refuse"], service, *rows)
                found.update(ids)
        return found
