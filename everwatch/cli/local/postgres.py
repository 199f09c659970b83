"""A private Postgres."""

import os
import pwd
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import asyncpg
import psutil

from everwatch.cli.local.ports import LOOPBACK
from everwatch.cli.local.process import Child
from everwatch.cli.local.server import USER, Server

# Postgres opens its data by absolute path. As `nobody` it may not pass through the folders above,
# such as root's home, so it starts inside the data and names it this way.
HERE = "/proc/self/cwd"


def _account() -> dict[str, Any]:
    """The `Popen` options that change user, since Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _hand_over(file: Path | int) -> None:
    if account := _account():
        os.chown(file, account["user"], account["group"])


class Postgres(Server):
    spec = "postgresql 18.*"
    config = {
        "listen_addresses": LOOPBACK,
        "unix_socket_directories": "",
        # Enough for 50 services, at up to 8 each, and their managers.
        "max_connections": "500",
        # In the data folder, so that a killed server leaves nothing in /dev/shm.
        "dynamic_shared_memory_type": "mmap",
    }
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    @property
    def url(self) -> str:
        return f"postgresql://{USER}:{self.password}@{LOOPBACK}:{self.port}/postgres"

    async def _launch(self, prefix: Path) -> None:
        if not self.data.exists():
            await self._create(prefix)
        self._forget_dead_server()
        settings = [f"--{name}={value}" for name, value in self.config.items()]
        command = [f"{prefix}/bin/postgres", "-D", HERE, "-p", str(self.port), *settings]
        await self._spawn(command, self.data).until(self._answers)

    def _spawn(self, command: list[str], folder: Path, **options: Any) -> Child:
        child = Child("Postgres", command, self.log, cwd=folder, env={}, **_account(), **options)
        self.children.append(child)
        return child

    async def _create(self, prefix: Path) -> None:
        # Renamed when whole, so that an interrupted first start leaves no broken data.
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        _hand_over(draft)
        command = [f"{prefix}/bin/initdb", "-D", HERE, "-U", USER, "--pwfile=/dev/stdin"]
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C.UTF-8"]
        with tempfile.TemporaryFile(buffering=0) as password:
            password.write(self.password.encode())
            _hand_over(password.fileno())
            initdb = self._spawn(command, draft, stdin=password)
        if await initdb.wait():
            raise initdb.failure("could not create its data")
        self.children.remove(initdb)
        draft.rename(self.data)

    def _forget_dead_server(self) -> None:
        """Postgres takes a zombie, or any new holder of the old id, for a running server."""
        record = self.data / "postmaster.pid"
        with suppress(OSError, ValueError, psutil.Error):
            pid = int(record.read_bytes().partition(b"\n")[0])
            if self.data.samefile(psutil.Process(pid).cwd()):
                return
        record.unlink(missing_ok=True)

    async def _answers(self) -> bool:
        try:
            connection = await asyncpg.connect(self.url, timeout=10, ssl=False)
        except (OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
            return False
        await connection.close()
        return True
