"""Resolves `${secret:name}` in parameters, on the service and at each start."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from everwatch.common.model import credentials, numbers, references
from everwatch.common.model.spec import KindInfo
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.known_secrets import LONG, Secrets
from everwatch.common.util.masking import SECRET_NAME
from everwatch.observer_service.api.errors import Fatal


class MissingSecret(EverwatchError):
    """Retried like any error, since the secret may be about to arrive."""


class Access(NamedTuple):
    """The secrets that one copy may read, and what its supervisor found stored for those."""

    listed: Collection[str] = ()
    stored: Mapping[str, str] | None = None
    unreadable: Mapping[str, str] | None = None


NO_ACCESS = Access()


def resolve(
    value: Any,
    access: Access,
    folder: Path | None,
    hide: Callable[[str], None],
    spell: Callable[[str], str] = str,
) -> Any:
    """The JSON value with each reference replaced. A secret's own text is not searched again."""

    def read(name: str) -> str:
        if name not in access.listed:
            raise Fatal(references.unlisted(name))
        if access.unreadable and name in access.unreadable:
            raise MissingSecret(access.unreadable[name])
        stored = access.stored or {}
        secret = stored[name] if name in stored else _read(name, folder)
        hide(secret)
        return spell(secret)

    return references.resolved(value, read)


def written_out(params: bytes, kind: KindInfo) -> tuple[Secrets, ...]:
    """The credentials in the parameters, which logs and errors lack for as long as this is kept.

    They are not the copy's own secrets: a guess by name must not change its events or state.
    """
    if not kind.secret_schemas and not credentials.hinted(params.decode()):
        return ()
    found = credentials.find(numbers.load(params), kind.secret_schemas)
    texts = (credentials.bare(str(value)) for _, value in found)
    return tuple(_known(text) for text in texts if len(text) >= LONG)


@lru_cache(256)
def _known(text: str) -> Secrets:
    """Many observers share one."""
    known = Secrets()
    known.add(text)
    return known


def _read(name: str, folder: Path | None) -> str:
    # The name has no dot or slash, so it cannot leave the folder.
    if not SECRET_NAME.fullmatch(name):
        raise MissingSecret(f"{name!r} is not a secret's name: use letters, digits, _ and -")
    variable = f"EVERWATCH_SECRET_{name.upper().replace('-', '_')}"
    secret = os.environ.get(variable)
    if secret is None and folder is not None and (folder / name).is_file():
        secret = (folder / name).read_text(encoding="utf-8-sig").rstrip("\r\n")
    if secret is None:
        raise MissingSecret(
            f"there is no secret {name!r}: store it with `everwatch secret set`, "
            f"set {variable} on this service, or add it to the secrets folder"
        )
    return secret
