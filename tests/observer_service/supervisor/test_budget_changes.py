"""What was drawn under an old rate counts for the new rate's period."""

import asyncio

from tests.harness import eventually


async def test_a_new_rate_applies_at_once(fleet):
    await asyncio.gather(
        fleet.manager(),
        fleet.service("a", imports=["tests.observer_service.supervisor.guest_kinds"]),
    )
    await fleet.client.apply(budgets={"api": {"rate": "510/1d"}})
    await fleet.client.create("x", "draws", {})
    [run] = await eventually(fleet.journal.starts)
    await eventually(lambda: fleet.journal.starts() and run.ticks == 1)

    await fleet.client.apply(budgets={"api": {"rate": "20/s"}})
    await eventually(lambda: fleet.journal.starts() and run.ticks == 2)

    await fleet.client.apply(budgets={"api": {"rate": "20/1h"}})
    [(uses, now)] = await fleet.sql("SELECT uses::jsonb, date_part('epoch', now()) FROM budgets")
    assert 3500 < uses[-1][0] - now < 3601
    assert uses[-1][1] == 20
