"""Fixtures: `fleet` on servers that tests share, `private_fleet` for tests that break them."""

import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest
import pytest_asyncio

from tests.harness.breakable import Postgres
from tests.harness.broker import Broker
from tests.harness.cluster import Cluster
from tests.harness.fleet import Fleet
from tests.harness.replica import Replicated
from tests.harness.zones import ZonedFleet

FLEETS = pytest.StashKey[list]()


@asynccontextmanager
async def _running(*servers):
    try:
        async with asyncio.TaskGroup() as group:
            for server in servers:
                group.create_task(server.start())
        yield
    finally:
        for server in servers:
            await server.kill()
            for part in getattr(server, "members", [server]):
                shutil.rmtree(part.data, ignore_errors=True)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    async with _running(server):
        yield server


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def broker(tmp_path_factory):
    server = Broker(tmp_path_factory.mktemp("rabbitmq"))
    async with _running(server):
        yield server


@pytest.fixture
async def fleet(postgres, broker, request, tmp_path_factory):
    async with Fleet(postgres, broker, tmp_path_factory.mktemp("fleet")) as fleet:
        request.node.stash.setdefault(FLEETS, []).append(fleet)
        yield fleet
    await fleet.erase()


@pytest.fixture
async def _private(request, tmp_path_factory):
    async with AsyncExitStack() as exits:

        async def make(fleet_type, broker_type, *, replica=None, postgres_config=None, **options):
            folder = tmp_path_factory.mktemp("fleet")
            database_type = partial(Replicated, mode=replica) if replica else Postgres
            postgres = database_type(folder / "postgres", config=postgres_config)
            broker = broker_type(folder / "rabbitmq", **options)
            await exits.enter_async_context(_running(postgres, broker))
            fleet = await exits.enter_async_context(fleet_type(postgres, broker, folder))
            request.node.stash.setdefault(FLEETS, []).append(fleet)
            return fleet

        yield make


@pytest.fixture
def make_fleet(_private):
    """Makes fleets on servers of their own.

    The options are those of `RabbitMQ`, `postgres_config`, and `replica`: "sync" or "async".
    """
    return partial(_private, Fleet, Broker)


@pytest.fixture
def make_cluster(_private):
    """Like `make_fleet`, on three broker nodes. It also takes the options of `Cluster`."""
    return partial(_private, ZonedFleet, Cluster)


@pytest.fixture
async def private_fleet(make_fleet):
    return await make_fleet()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of each process's log under a failure."""
    report = yield
    if report.failed:
        for fleet in item.stash.get(FLEETS, []):
            report.sections += [(str(node.log), node.tail(40)) for node in fleet.nodes]
    return report
