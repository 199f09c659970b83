"""The TOML settings file, apart from `settings` so that remote commands need no pydantic."""

import tomllib
from pathlib import Path
from typing import Any

from everwatch.common.util.errors import EverwatchError


def read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise EverwatchError(f"cannot read the settings in {path}: {error}") from None
