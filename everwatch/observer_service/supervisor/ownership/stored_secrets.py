"""Gives each copy the stored secrets that its entry lists. The keys stay in the supervisor."""

from collections.abc import Iterable

import msgspec

from everwatch.common.postgres.database import Connection
from everwatch.common.util.keyring import Keyring, Unreadable
from everwatch.observer_service.ipc.wire import Begin

_READ = "SELECT name, key_id, ciphertext FROM everwatch.secrets WHERE name = ANY($1::text[])"


class _Listing(msgspec.Struct):
    secrets: list[str] | None = None


_decode = msgspec.json.Decoder(_Listing).decode


async def attach(connection: Connection, keyring: Keyring, begins: Iterable[Begin]) -> None:
    """Read after the claim, so a secret that is set any later also orders a restart."""
    listed = [(b, _decode(b.spec).secrets or ()) for b in begins if b'"secrets"' in b.spec]
    if not (wanted := {name for _, names in listed for name in names}):
        return
    values, problems = {}, {}
    for name, key_id, data in await connection.fetch(_READ, wanted):
        try:
            values[name] = keyring.decrypt(name, key_id, data)
        except Unreadable as error:
            problems[name] = str(error)
    for begin, names in listed:
        begin.secrets = {name: values[name] for name in names if name in values}
        begin.unreadable = {name: problems[name] for name in names if name in problems}
