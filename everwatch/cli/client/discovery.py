"""How the CLI finds a running `everwatch dev`. Every command imports this, so it stays cheap.

Each dev holds a lock on its record. The kernel drops the lock however the process ends, so a
record without one is stale.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_state_path

# In a data folder, while the services' code is older than its files: what to say of that.
STALE = "stale"


def _folder() -> Path:
    return user_state_path("everwatch") / "running"


def _read_live(path: Path) -> tuple[float, str, str, str] | None:
    with suppress(OSError, ValueError, KeyError), path.open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            record = json.load(file)
            began = os.fstat(file.fileno()).st_mtime
            return began, record["url"], record["token"], record.get("folder", "")
        path.unlink()
    return None


def _live() -> list[tuple[float, str, str, str]]:
    return [record for path in _folder().glob("*.json") if (record := _read_live(path))]


def find_dev() -> tuple[str, str] | None:
    """The URL and token of this user's running dev; of the newest, if there are several."""
    return max(live)[1:3] if (live := _live()) else None


def data_folder(url: str | None = None) -> Path | None:
    """That of the running dev at this URL, or of the newest."""
    live = [record for record in _live() if not url or url.rstrip("/") == record[1]]
    return Path(max(live)[3]) if live and max(live)[3] else None


def stale_code(url: str | None) -> str | None:
    """What that dev says of its services' code, if the files have changed since."""
    with suppress(OSError):
        if folder := data_folder(url):
            return (folder / STALE).read_text(encoding="utf-8")
    return None


@contextmanager
def announce(url: str, token: str, folder: Path | None = None) -> Iterator[None]:
    """Let `find_dev` find this process."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = _folder() / f"{os.urandom(8).hex()}.new"
    record = draft.with_suffix(".json")
    draft.touch(mode=0o600)
    with draft.open("w", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump({"url": url, "token": token, "folder": str(folder or "")}, file)
        file.flush()
        draft.rename(record)
        try:
            yield
        finally:
            record.unlink(missing_ok=True)
