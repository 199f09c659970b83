"""The machine's PgBouncer, in transaction mode."""

import os
import shutil
from contextlib import asynccontextmanager

from yarl import URL

from everwatch.cli.local.ports import LOOPBACK, Port
from everwatch.cli.local.postgres import _account, _hand_over
from everwatch.cli.local.process import Child

# Debian puts it in /usr/sbin, which only root's PATH has.
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")

_CONFIG = """\
[databases]
* = host={target.host} port={target.port}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
"""


@asynccontextmanager
async def pgbouncer(folder, database_url):
    """Yields the process, whose `url` leads through it to that database."""
    target, port = URL(database_url), Port()
    folder.mkdir()
    _hand_over(folder)
    (folder / "pgbouncer.ini").write_text(_CONFIG.format(target=target, host=LOOPBACK, port=port))
    (folder / "users.txt").write_text(f'"{target.user}" "{target.password}"\n')
    command = [PGBOUNCER, "pgbouncer.ini"]
    child = Child("PgBouncer", command, folder / "server.log", cwd=folder, **_account())
    child.url = str(target.with_port(port.number))
    try:
        await child.until(port.is_open)
        yield child
    finally:
        await child.kill()
