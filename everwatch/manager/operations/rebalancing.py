"""Orders the fewest moves that even the load, among those that the targets' code accepts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from everwatch.common.fleet import arranging, burial
from everwatch.common.fleet.questions import Asker
from everwatch.common.model import placement
from everwatch.common.model.items import shown_name
from everwatch.common.model.placement import Member
from everwatch.common.postgres import observers, offers
from everwatch.common.postgres.database import columns
from everwatch.common.util.loops import chunks
from everwatch.manager.core.manager import Manager
from everwatch.manager.store import fleet

# Each is (observer, from, to).
Moves = list[tuple[int, int, int]]


async def rebalance(manager: Manager, pools: Sequence[str], *, dry_run: bool) -> dict[str, Any]:
    refusals = [each for pool in pools for each in await _rule_out(manager, pool)]
    moved: list[Any] = []
    names: dict[int, str] = {}
    async with manager.ordering() as changes:
        connection = changes.connection
        for pool in pools:
            members, spread, moves = await _plan(manager, pool, dry_run=dry_run)
            names |= {member.id: member.name for member in members}
            moved += await connection.fetch(observers.SQL["would_move"], *columns(spread, 3))
            for chunk in chunks(sorted(moves), observers.CHUNK):
                if not dry_run:
                    await observers.lock_ids(connection, [id for id, _, _ in chunk])
                statement = observers.SQL["would_move" if dry_run else "move"]
                moved += await connection.fetch(statement, *columns(chunk, 3))
        if dry_run:
            await connection.execute(observers.SQL["forget_refusals"], *columns(refusals, 2))
        changes.dispatch.renew = bool(moved) and not dry_run
    counts = Counter((names[source], names[target]) for _, source, target in moved)
    return {
        "moves": [{"source": s, "target": t, "count": n} for (s, t), n in sorted(counts.items())],
        "names": sorted({shown_name(row[0]) for row in moved}),
    }


async def _rule_out(manager: Manager, pool: str) -> list[tuple[int, int]]:
    """Ask the targets until they take all that is planned. Returns each (observer, refuser)."""
    refusals: list[tuple[int, int]] = []
    asker, asked = Asker(manager.writes, manager.publisher), set[tuple[int, int]]()
    while True:
        members, spread, moves = await _plan(manager, pool, dry_run=True)
        targets = {id: to for id, _, to in spread + moves if (id, to) not in asked}
        asked.update(targets.items())
        if not (refused := await asker.refused(members, targets)):
            return refusals
        refusals += [(id, targets[id]) for id in refused]


async def _plan(manager: Manager, pool: str, *, dry_run: bool) -> tuple[list[Member], Moves, Moves]:
    """The moves of groups and pairs, which this orders, and those of the rest."""
    sent, spread = await arranging.rebalance(manager.writes, pool, dry_run=dry_run)
    manager.publisher.dispatch(sent)
    members = await burial.members(manager.writes, pool)
    placement.expect(members, [move[1:] for move in spread if dry_run])
    owned = await fleet.PLACED.fetch(manager.writes, owners=[member.id for member in members])
    needs = await offers.needs(manager.writes, [id for id, _ in owned], members)
    placed = ((id, needs[id], owner) for id, owner in owned)
    return members, spread, placement.rebalance(members, placed) if members else []
