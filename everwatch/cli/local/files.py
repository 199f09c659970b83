"""Files that only their owner may read."""

import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, so that nobody reads half of it. Its mode is 0600."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, encoding="utf-8", delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


def kept_secret(path: Path, make: Callable[[], str] = lambda: secrets.token_hex(24)) -> str:
    """The secret in a file, which is generated the first time."""
    if not path.exists() or not path.stat().st_size:
        write_private(path, make())
    return path.read_text(encoding="utf-8").strip()
