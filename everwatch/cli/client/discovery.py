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
from typing import NamedTuple

from platformdirs import user_state_path

# In a data folder, while the services' code is older than its files: what to say of that.
STALE = "stale"


class Dev(NamedTuple):
    began: float
    url: str
    token: str
    folder: Path


def _folder() -> Path:
    return user_state_path("everwatch") / "running"


def _read_live(path: Path) -> Dev | None:
    with suppress(OSError, ValueError, KeyError), path.open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            record = json.load(file)
            began = os.fstat(file.fileno()).st_mtime
            return Dev(began, record["url"], record["token"], Path(record["folder"]))
        path.unlink()
    return None


def find_dev(url: str | None = None) -> Dev | None:
    """This user's running dev at this URL, or else the newest."""
    live = filter(None, map(_read_live, _folder().glob("*.json")))
    return max((dev for dev in live if not url or url.rstrip("/") == dev.url), default=None)


def stale_code(url: str | None) -> str | None:
    """What that dev says of its services' code, if the files have changed since."""
    with suppress(OSError):
        if dev := find_dev(url):
            return (dev.folder / STALE).read_text(encoding="utf-8")
    return None


@contextmanager
def announce(url: str, token: str, folder: Path) -> Iterator[None]:
    """Let `find_dev` find this process."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = _folder() / f"{os.urandom(8).hex()}.new"
    record = draft.with_suffix(".json")
    draft.touch(mode=0o600)
    with draft.open("w", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump({"url": url, "token": token, "folder": str(folder)}, file)
        file.flush()
        draft.rename(record)
        try:
            yield
        finally:
            record.unlink(missing_ok=True)
