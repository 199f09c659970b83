"""A group with standby comes to rest, whole, after its services freeze and die."""

import asyncio
import random

from tests.faults import support
from tests.faults.pairs import COPIES, Pairs
from tests.harness import eventually


async def test_a_group_with_standby_regains_every_copy(fleet):
    # Four remain. Three would all be at `max_per_service`, and a pair on one could not part.
    services = (support.service(fleet, name, 10) for name in "abcdef")
    manager, a, b, *_ = await asyncio.gather(fleet.manager(), *services)
    pairs = Pairs([manager, manager], random.Random(1), fleet.folder)

    async def whole():
        pairs.check()
        return await fleet.unacked() == COPIES

    await pairs.begin()
    await eventually(whole)
    b.freeze()
    await a.kill()
    await pairs.act()
    await pairs.act()

    async def buried():
        return not await fleet.sql("SELECT FROM services WHERE live_name IN ('a', 'b')")

    await eventually(buried)
    await eventually(whole, 60)
    assert set((await fleet.client.show("pairs")).services) <= set("cdef")
