"""Stored secrets: set, deleted and re-encrypted under the orders' lock, and never read out."""

from contextlib import suppress
from typing import Any

from everwatch.common.postgres.database import columns, statements
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.util.keyring import VARIABLE, Keyring, Unreadable
from everwatch.manager.core.manager import Manager
from everwatch.manager.util.pacing import pieces
from everwatch.manager.util.problems import Rejection, some

SQL = statements(__file__)


def _keyring(manager: Manager) -> Keyring:
    if not manager.settings.encryption_keys:
        raise Rejection(409, f"stored secrets need a key: set {VARIABLE} on managers and services")
    return Keyring(manager.settings.encryption_keys)


async def store(manager: Manager, name: str, value: str) -> dict[str, Any]:
    """An `api.SecretChanged`. The value that it has already disturbs nobody who runs."""
    keyring, changed = _keyring(manager), True
    async with manager.ordering() as changes:
        connection = changes.connection
        for key_id, data in await connection.fetch(SQL["one"], name):
            with suppress(Unreadable):
                changed = keyring.decrypt(name, key_id, data) != value
        if changed:
            await connection.execute(SQL["store"], name, *keyring.encrypt(name, value))
        users = await connection.fetch(SQL["users"], name)
        ids = [id for id, active, failed in users if failed or (active and changed)]
        return {"name": name, "restarted": await changes.order(ids, "restart")}


async def delete(manager: Manager, name: str) -> dict[str, Any]:
    """Those that run with it are restarted, so that none goes on using it."""
    async with manager.ordering() as changes:
        if not await changes.connection.fetch(SQL["delete"], name):
            raise Rejection(404, f"no secret is named {name!r}; see `everwatch secret list`")
        users = await changes.connection.fetch(SQL["users"], name)
        ids = [id for id, active, _ in users if active]
        return {"name": name, "restarted": await changes.order(ids, "restart")}


async def rekey(manager: Manager) -> dict[str, Any]:
    """An `api.Rekeyed`. Every secret moves to the first key, or none does."""
    keyring, count, after = _keyring(manager), 0, ""
    key_id = keyring.ids[0]
    async with manager.ordering() as changes:
        connection = changes.connection
        if lacking := [name for (name,) in await connection.fetch(SQL["lacking"], key_id)]:
            said = f"service {some(lacking)} lacks the key {key_id}, and could read no secret"
            raise Rejection(409, f"{said}; add it to {VARIABLE} there first")
        while rows := await connection.fetch(SQL["outdated"], key_id, after, CHUNK):
            fresh = [_again(keyring, *row) async for piece in pieces(rows) for row in piece]
            await connection.execute(SQL["rekey"], *columns(fresh, 3))
            count, after = count + len(rows), rows[-1]["name"]
    return {"key_id": key_id, "count": count}


def _again(keyring: Keyring, name: str, key_id: str, data: bytes) -> tuple[str, str, bytes]:
    try:
        return name, *keyring.encrypt(name, keyring.decrypt(name, key_id, data))
    except Unreadable as error:
        raise Rejection(409, f"nothing was changed: {error}") from None
