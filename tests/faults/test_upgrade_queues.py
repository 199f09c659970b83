"""What waited in the last release's own queues is not left behind there."""

import asyncio

from tests.faults.test_upgrade import IMPORTS, has, publish, read_by
from tests.harness import eventually
from tests.harness.release import Release, call


async def test_an_event_published_during_the_upgrade_reaches_its_inbox(fleet):
    release = Release(fleet)
    manager = await release.manager()
    service = await release.service("a", imports=IMPORTS)
    reader = {"name": "reader", "kind": "reader", "params": {"file": "unused"}}
    await call(fleet, "POST", "observers", reader)
    await publish(fleet, b'"before"')
    await has(fleet, "observers/reader/state", read=["before"])
    await asyncio.gather(service.terminate(), manager.terminate())

    await publish(fleet, b'"meanwhile"')
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=IMPORTS))
    await read_by(fleet, "reader", ["before", "meanwhile"])

    await publish(fleet, b'"after"')
    await read_by(fleet, "reader", ["before", "meanwhile", "after"])

    async def nothing_piles_up():
        assert [name for name, queue in (await fleet.queues()).items() if queue.ready] == []
        return True

    await eventually(nothing_piles_up)


async def test_the_migration_refuses_while_any_released_process_lives(fleet):
    release = Release(fleet)
    manager = await release.manager(proxied=True)
    service = await release.service("a", proxied=True)

    async def refused(because):
        new = await fleet.service("new", wait=False)
        await eventually(lambda: new.returncode is not None)
        assert f"while Everwatch 0.1.0 runs ({because})" in new.output()
        assert await fleet.sql("SELECT FROM alembic_version WHERE version_num = '0001'")

    # Each is cut off from one server, so that only the other knows of it.
    await eventually(lambda: fleet.sql("SELECT FROM services WHERE on_broker"))
    service.database.cut()
    manager.broker.cut()
    await refused("a manager or service, service a")

    await asyncio.gather(service.kill(), manager.kill())
    await fleet.service("new")
