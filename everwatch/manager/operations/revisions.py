"""A revision stands for one observer's entry as it is, so that an edit undoes nobody else's."""

import hmac
from collections.abc import Mapping

from everwatch.common.postgres.database import Connection
from everwatch.common.settings import ManagerSettings
from everwatch.manager.planning import drafts
from everwatch.manager.planning.plan import Stored
from everwatch.manager.store import lookup
from everwatch.manager.util.problems import Rejection, some


def of(stored: Stored, settings: ManagerSettings) -> str:
    """Keyed, since a plain hash would let a reader test guesses at the hidden passwords."""
    key, text = settings.token.get_secret_value(), f"{stored.id} {drafts.fingerprint(stored)}"
    return hmac.digest(key.encode(), text.encode(), "sha256").hex()[:24]


async def check(
    connection: Connection, expected: Mapping[str, str], settings: ManagerSettings
) -> None:
    found = await lookup.stored(connection, list(expected))
    now = {name: of(stored, settings) for name, stored in found.items() if not stored.stopping}
    if stale := [name for name, revision in expected.items() if now.get(name) != revision]:
        said = f"{some(stale)} has been changed, stopped or replaced meanwhile"
        raise Rejection(409, f"{said}; read it again, and repeat the edit")
