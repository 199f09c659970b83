"""A deadline whose handler raises."""

import asyncio

from tests.harness import eventually


async def test_a_deadline_that_always_fails_is_parked_and_can_be_replayed(fleet, tmp_path):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=["tests.flows.kinds"]))
    client, cure = fleet.client, tmp_path / "cure"
    await client.create("alarms", "alarms", {"cure": str(cure)})

    async def parked(count):
        items = await client.inbox("alarms", parked=True)
        return len(items) == count and {item.data["flow"]: item for item in items}

    async def states():
        state = await client.state("alarms")
        return {flow["id"]: flow["state"] for flow in state.values() if "state" in flow}

    items = await eventually(lambda: parked(3))
    assert "cannot ring" in items["raises"].error and "not JSON" in items["unsendable"].error
    stuck = dict.fromkeys(items, "set")
    assert await states() == stuck | {"first": "rung", "last": "rung"}
    shown = await client.show("alarms")
    assert (shown.status, shown.attempt, shown.epoch, shown.parked) == ("processing", 0, 1, 3)
    assert "half done" not in await client.state("alarms")

    await client.publish("cancel", "cancelled")
    await eventually(lambda: parked(2))
    cure.touch()
    assert (await client.replay("alarms", [items["raises"].id])).count == 1

    async def rung():
        return (await states())["raises"] == "rung"

    await eventually(rung)
    assert [*await parked(1)] == ["unsendable"]
    assert [(await states())[id] for id in ("cancelled", "unsendable")] == ["off", "set"]
