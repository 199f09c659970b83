"""TLS to both servers."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from everwatch.cli.local.ports import Port
from tests.harness import eventually
from tests.harness.certificates import issue
from tests.harness.checks import tickers


@pytest.fixture
def certificates():
    # Not under pytest's folder, which the user that Postgres runs as cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        issue(folder)
        if os.geteuid() == 0:
            shutil.chown(folder / "server.key", "nobody")
        shutil.copy(folder / "ca.pem", folder / "trusted.pem")
        yield folder


async def test_a_refused_certificate_stops_only_a_process_that_has_never_connected(
    make_fleet, certificates
):
    port, trusted = Port(), certificates / "trusted.pem"
    authority, other = certificates / "ca.pem", certificates / "other.pem"
    pem, key = certificates / "server.pem", certificates / "server.key"
    fleet = await make_fleet(
        postgres_config={"ssl": "on", "ssl_cert_file": pem, "ssl_key_file": key},
        config={
            "listeners.ssl.1": f"127.0.0.1:{port}",
            "ssl_options.certfile": pem,
            "ssl_options.keyfile": key,
            "ssl_options.cacertfile": authority,
            "ssl_options.verify": "verify_none",
            "ssl_options.fail_if_no_peer_cert": "false",
        },
    )
    amqps = fleet.broker_url.replace("amqp:", "amqps:").replace(str(fleet.broker.port), str(port))
    fleet.settings |= {
        "database_url": f"{fleet.database_url}?sslmode=verify-full&sslrootcert={trusted}",
        "broker_url": f"{amqps}?cafile={authority}",
    }
    system = {"env": {"SSL_CERT_FILE": str(authority)}}
    _, a = await asyncio.gather(
        fleet.manager(database_url=f"{fleet.database_url}?sslrootcert=system", **system),
        fleet.service("a"),
    )
    bound = f"{fleet.database_url}?sslmode=require&channel_binding=require"
    strangers = [
        await fleet.manager(wait=False, **settings)
        for settings in ({"database_url": bound}, {"broker_url": f"{amqps}?cafile={other}"})
    ]
    for stranger in strangers:
        assert await asyncio.wait_for(stranger.wait(), 60) == 1
        assert "its certificate is refused" in stranger.output()
    await fleet.manager(database_url=bound, **system)
    await fleet.client.apply(tickers(5))
    await eventually(lambda: len(fleet.journal.running()) == 5)

    shutil.copy(other, trusted)
    await fleet.postgres.restart()
    ticks = fleet.journal.starts()[0].ticks
    await eventually(lambda: fleet.journal.starts()[0].ticks > ticks + 50)
    assert len(fleet.journal.starts()) == len(fleet.journal.running()) == 5
    await eventually(lambda: "its certificate is refused" in a.output())

    shutil.copy(authority, trusted)
    await fleet.service("b")
    await a.kill()
    await eventually(lambda: len(fleet.journal.running("b")) == 5)
    assert not fleet.journal.overlaps()
