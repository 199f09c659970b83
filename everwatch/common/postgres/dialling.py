"""Opens a connection to the host that takes it, and tells a wrong setting from an outage."""

import asyncio
import os
import socket
import ssl
from typing import Any

import asyncpg

from everwatch.common.postgres import url
from everwatch.common.util.errors import Misconfigured, Unavailable
from everwatch.common.util.loops import cancellable
from everwatch.common.util.masking import mask

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# The role or its password, the database, and a setting in `options`.
_REFUSED = ("28", "3D", "42", "22", "55P02")
READ_ONLY, OUT_OF_SPACE = "Postgres is read-only", "Postgres is out of disk space"
UNUSABLE, UNREACHABLE = "cannot use Postgres", "Postgres is unreachable"
_STATES = {"25006": READ_ONLY, "53100": OUT_OF_SPACE}


def unavailable(error: BaseException) -> Unavailable:
    state = _STATES.get(getattr(error, "sqlstate", ""), UNREACHABLE)
    return Unavailable(mask(f"{state} ({str(error) or 'no answer in time'})"), state)


def _explain(error: Exception) -> Unavailable:
    """Why a connection could not be opened."""
    if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
        return Unavailable(f"{READ_ONLY} (no host that answers takes writes)", READ_ONLY)
    if isinstance(error, ssl.SSLCertVerificationError):
        problem = f"its certificate is refused: {error}"
    elif _is_refusal(error):
        problem = str(error)
    else:
        return unavailable(error)
    return Misconfigured(mask(f"{UNUSABLE} ({problem}); check EVERWATCH_DATABASE_URL"), UNUSABLE)


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, ssl.SSLError):
        return not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    return (
        isinstance(error, ValueError)
        or str(getattr(error, "sqlstate", "")).startswith(_REFUSED)
        # The first has no code of its own, and PgBouncer gives one code to all that it says.
        or any(
            words in str(error)
            for words in (
                "rejected SSL upgrade",
                "authentication failed",
                "no such database",
                "unsupported startup parameter",
            )
        )
    )


class Dialler:
    def __init__(self, database_url: str, role: str) -> None:
        self._target = target = url.parse(database_url)
        self._settings = {"application_name": f"everwatch {role}"} | target.settings
        self._hosts, self.timeout = target.hosts, target.timeout

    async def dial(self, **options: Any) -> "asyncpg.Connection[asyncpg.Record]":
        """Try each host, starting with the one that worked last."""
        errors = []
        for host in self._hosts:
            try:
                connection = await self._open(host, options)
            except (ValueError, *FAILURES) as error:
                errors.append(_explain(error))
            else:
                self._hosts = sorted(self._hosts, key=lambda other: other != host)
                return connection
        raise next((each for each in errors if isinstance(each, Misconfigured)), errors[0])

    async def _open(self, host: str, options: Any) -> "asyncpg.Connection[asyncpg.Record]":
        try:
            async with asyncio.timeout(self.timeout):
                with cancellable():
                    connection: Any = await asyncpg.connect(
                        host, server_settings=self._settings, timeout=self.timeout, **options
                    )
        except (FileNotFoundError, PermissionError) as error:
            # It names no file, and may as well mean the socket of a server that has yet to start.
            for name, path in self._target.files.items():
                if not os.access(path, os.R_OK):
                    raise ValueError(f"cannot read `{name}`, {path}: {error.strerror}") from None
            raise
        try:
            line = connection._transport.get_extra_info("socket")
            for option in self._target.tcp if line.family != socket.AF_UNIX else ():
                line.setsockopt(*option)
        except BaseException:
            connection.terminate()
            raise
        return connection  # type: ignore[no-any-return]
