"""Resolves `${secret:name}` in parameters, on the service and at each start."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.masking import SECRET_NAME, SECRET_REFERENCE


class MissingSecret(EverwatchError):
    """Retried like any error, since the secret may be about to arrive."""


def resolve(value: Any, folder: Path | None, hide: Callable[[str], None]) -> Any:
    """The JSON value with each reference replaced. A secret's own text is not searched again."""

    def replace(match: re.Match[str]) -> str:
        secret = _read(match[1], folder)
        hide(secret)
        return secret

    if isinstance(value, str):
        return SECRET_REFERENCE.sub(replace, value)
    if isinstance(value, dict):
        return {key: resolve(item, folder, hide) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, folder, hide) for item in value]
    return value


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
            f"this service has no secret {name!r}: set {variable}, or add it to the secrets folder"
        )
    return secret
