"""The URLs of the two servers: what they may say, and what follows when they are wrong."""

import asyncio
import socket
from urllib.parse import parse_qsl, urlsplit

import pytest

from everwatch.common.postgres.database import Database
from everwatch.common.postgres.url import parse
from everwatch.common.rabbitmq.connection import Connection
from everwatch.common.settings import Settings
from everwatch.common.util.errors import EverwatchError, Misconfigured
from tests.harness import eventually
from tests.harness.checks import tickers
from tests.harness.fleet import query
from tests.harness.replica import Replicated


def settings(database_url="postgresql://", broker_url="amqp://127.0.0.1:1"):
    return Settings(database_url=database_url, broker_url=broker_url)


async def connect(url):
    return await Database(settings(url), "test", size=1).connect()


async def test_the_parameters_of_libpq_take_effect(postgres):
    connection = await connect(
        f"{postgres.url}?connect_timeout=10&channel_binding=prefer&gssencmode=disable&sslsni=1"
        "&keepalives=1&keepalives_idle=41&keepalives_count=3&tcp_user_timeout=9000"
        "&application_name=a+b&options=-c%20work_mem%3D7MB&target_session_attrs=read-write"
        "&client_encoding=auto&load_balance_hosts=random&dbname=template1"
    )
    said = (
        "SELECT current_setting('application_name'), current_setting('work_mem'), current_catalog"
    )
    assert tuple(await connection.fetchrow(said)) == ("a+b", "7MB", "template1")
    line = connection._transport.get_extra_info("socket")
    assert line.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 41
    connection.terminate()


@pytest.fixture
async def pair(tmp_path):
    servers = Replicated(tmp_path, mode="async")
    try:
        await servers.start()
        yield servers
    finally:
        await servers.kill()


async def test_of_several_hosts_the_writable_one_is_used(pair):
    primary, replica = pair.primary, pair.replica
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = silent.getsockname()[1], replica.port, primary.port
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        url = primary.url.replace(f"127.0.0.1:{primary.port}", hosts)
        connection = await connect(f"{url}?connect_timeout=1")
    assert not await connection.fetchval("SELECT pg_is_in_recovery()")
    connection.terminate()


@pytest.mark.parametrize(
    ("rest", "variables", "named"),
    [
        ("h/d?conect_timeout=1", {}, "did you mean 'connect_timeout'"),
        ("h/d?connect_timeout=soon", {}, "`connect_timeout` must be a whole number"),
        ("h/d?require_auth=scram-sha-256", {}, "`require_auth` is not supported"),
        ("h/d", {"PGGSSENCMODE": "require"}, "`gssencmode` must be"),
        ("h/d?sslrootcert=system&sslmode=require", {}, "needs `sslmode=verify-full`"),
        ("h/d?sslmode=disable", {"PGCHANNELBINDING": "require"}, "needs TLS"),
        ("h/d?target_session_attrs=standby", {}, "`target_session_attrs` must be"),
        ("a,b,c/d?port=1,2", {}, "one for each host"),
        ("u:hunter/2@h/d", {}, "percent-encode"),
        ("u:2@hunter@h/d", {}, "percent-encode"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(rest, variables, named):
    with pytest.raises(EverwatchError, match=named) as caught:
        parse(f"postgresql://{rest}", variables)
    assert "hunter" not in str(caught.value)


def test_the_url_counts_before_its_service_and_that_before_the_variables(tmp_path):
    (file := tmp_path / "services").write_text("[main]\nhost=::1\nuser=entry\ndbname=entry\n")
    variables = {"PGSERVICEFILE": str(file), "PGDATABASE": "variable", "PGPORT": "6000"}
    (host,) = parse("postgres://url:p%40+@?service=main", variables).hosts
    assert dict(parse_qsl(urlsplit(host).query)) == {
        "host": "[::1]", "port": "6000", "user": "url", "password": "p@+", "dbname": "entry"
    }  # fmt: skip


async def test_each_wrong_setting_is_told_from_an_outage(postgres, broker):
    for url, named in (
        (postgres.url_of("nonesuch"), '"nonesuch" does not exist'),
        (f"{postgres.url}?options=-c%20nonesuch%3D1", "unrecognized configuration parameter"),
        (f"{postgres.url}?sslmode=require", "rejected SSL"),
        (f"{postgres.url}?sslmode=verify-ca&sslrootcert=/nonesuch", "cannot read `sslrootcert`"),
    ):
        with pytest.raises(Misconfigured, match=named):
            await connect(url)
    amqps = broker.url.replace("amqp:", "amqps:")
    for url, named in (
        (f"{broker.url}nonesuch", "nonesuch not found"),
        (f"{broker.url}?cacertfile=ca.pem", "unknown option 'cacertfile'"),
        (f"{broker.url}?cafile=ca.pem", "needs amqps"),
        (f"{amqps}?cafile=/nonesuch", "cannot read `cafile`"),
        (amqps, "TLS fails"),
    ):
        connection = Connection(lambda: None)
        with pytest.raises(Misconfigured, match=named):
            await connection.open(settings(broker_url=url), "test")
        connection.abort()


async def test_a_process_that_has_never_connected_exits_with_the_cause(fleet):
    for name, server in (("database_url", fleet.postgres), ("broker_url", fleet.broker)):
        wrong = {name: getattr(fleet, name).replace(server.password, "hunter2")}
        nodes = fleet.manager(wait=False, **wrong), fleet.service("a", wait=False, **wrong)
        for node in await asyncio.gather(*nodes):
            assert await asyncio.wait_for(node.wait(), 60) == 1
            assert "password" in node.output()
            assert f"check EVERWATCH_{name.upper()}" in node.output()
            assert not any(word in node.output() for word in ("hunter2", "Traceback"))


async def test_a_running_service_keeps_its_observers_and_says_the_cause(fleet):
    role, admin = fleet.prefix, fleet.postgres.url
    await query(admin, f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'hunter2'")
    url = f"{fleet.database_url}?user={role}&password=hunter2"
    await fleet.manager()
    service = await fleet.service("a", database_url=url)
    await fleet.client.apply(tickers(3))
    await eventually(lambda: len(fleet.journal.running()) == 3)

    await query(admin, f"ALTER ROLE {role} PASSWORD 'another'")
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1"
    await query(admin, cut, role)
    await eventually(lambda: "cannot use Postgres (password authentication" in service.output())

    await query(admin, f"ALTER ROLE {role} PASSWORD 'hunter2'")
    await fleet.client.create("later", "ticker")
    await eventually(lambda: len(fleet.journal.running()) == 4)
    assert len(fleet.journal.starts()) == 4
