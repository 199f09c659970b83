"""What waited in the last release's own queues is not left behind there."""

import asyncio

from tests.faults.test_servers import answers
from tests.faults.test_upgrade import IMPORTS, amqp, has, peek, publish, read_by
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
    async with amqp(fleet) as channel:
        held, errors = asyncio.Queue(), f"{fleet.prefix}.errors"
        await channel.basic_publish(b"in a consumer's hands", routing_key=errors)
        await channel.basic_consume(errors, held.put)
        await held.get()
        manager = await fleet.manager(wait=False)
        await eventually(lambda: f"stop the consumers of {errors}" in manager.output())
    await fleet.service("a", imports=IMPORTS)
    await eventually(lambda: fleet.sql("SELECT FROM fleet WHERE NOT old_queues"))
    assert [body for body, *_ in await peek(fleet, "errors")] == [b"in a consumer's hands"]
    await answers(fleet)
    await read_by(fleet, "reader", ["before", "meanwhile"])

    await publish(fleet, b'"after"')
    await read_by(fleet, "reader", ["before", "meanwhile", "after"])

    async def nothing_piles_up():
        assert [name for name, queue in (await fleet.queues()).items() if queue.ready] == ["errors"]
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
