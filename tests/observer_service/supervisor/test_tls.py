"""TLS to both servers."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from everwatch.cli.local.ports import Port
from tests.harness import eventually
from tests.harness.checks import tickers


@pytest.fixture
def certificates():
    # Not under pytest's folder, which the user that Postgres runs as cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for each in ("server", "other"):
            request = (
                f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {each}.key -out {each}.pem "
                "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
            )
            subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
        if os.geteuid() == 0:
            shutil.chown(folder / "server.key", "nobody")
        shutil.copy(folder / "server.pem", folder / "trusted.pem")
        yield folder


async def test_a_refused_certificate_is_an_outage_like_any_other(make_fleet, certificates):
    port, trusted = Port(), certificates / "trusted.pem"
    pem, key = certificates / "server.pem", certificates / "server.key"
    fleet = await make_fleet(
        postgres_config={"ssl": "on", "ssl_cert_file": pem, "ssl_key_file": key},
        config={
            "listeners.ssl.1": f"127.0.0.1:{port}",
            "ssl_options.certfile": pem,
            "ssl_options.keyfile": key,
            "ssl_options.cacertfile": pem,
            "ssl_options.verify": "verify_none",
            "ssl_options.fail_if_no_peer_cert": "false",
        },
    )
    amqps = fleet.broker_url.replace("amqp:", "amqps:").replace(str(fleet.broker.port), str(port))
    fleet.settings |= {
        "database_url": f"{fleet.database_url}?sslmode=verify-full&sslrootcert={trusted}",
        "broker_url": f"{amqps}?cafile={pem}",
    }
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.apply(tickers(5))
    await eventually(lambda: len(fleet.journal.running()) == 5)

    shutil.copy(certificates / "other.pem", trusted)
    await fleet.postgres.restart()
    ticks = fleet.journal.starts()[0].ticks
    await eventually(lambda: fleet.journal.starts()[0].ticks > ticks + 50)
    assert len(fleet.journal.starts()) == len(fleet.journal.running()) == 5

    shutil.copy(pem, trusted)
    await fleet.service("b")
    await a.kill()
    await eventually(lambda: len(fleet.journal.running("b")) == 5)
    assert not fleet.journal.overlaps()
