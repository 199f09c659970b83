"""Programs from conda-forge, installed once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO

from platformdirs import site_cache_path, user_cache_path

from everwatch.cli.local.process import Child
from everwatch.common.util.errors import EverwatchError


def cache_folder() -> Path:
    # Root runs Postgres as another user, who cannot reach into root's home.
    return (site_cache_path if os.geteuid() == 0 else user_cache_path)("everwatch")


def try_lock(file: IO[str]) -> bool:
    """Take a file's lock if it is free. Closing the file, or dying, releases it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def install(spec: str) -> Path:
    """The folder that holds a package such as `postgresql 18.*`, with its programs in `bin`."""
    cache = cache_folder()
    prefix = cache / re.sub(r"[^\w.]+", "-", spec).strip("-.")
    done = prefix / ".complete"
    if done.exists():
        return prefix
    cache.mkdir(parents=True, exist_ok=True)
    if os.geteuid() == 0:
        cache.chmod(0o755)
    with (cache / f"{prefix.name}.lock").open("w") as lock:
        while not try_lock(lock):
            await asyncio.sleep(0.2)
        if not done.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            await _download(spec, prefix, cache / "packages")
            done.touch()
    return prefix


async def _download(spec: str, prefix: Path, packages: Path) -> None:
    print(f"Installing {spec} from conda-forge into {prefix} (only once)", file=sys.stderr)
    program = Path(__file__).with_name("download.py")
    command = [sys.executable, "-P", str(program), spec, str(prefix), str(packages)]
    with tempfile.TemporaryFile("w+") as cause:
        child = Child("the installer", command, None, stdout=cause, umask=0o022)
        try:
            status = await child.wait()
        finally:
            await child.kill()
        if status:
            cause.seek(0)
            reason = cause.read().strip() or f"the installer ended with status {status}"
            raise EverwatchError(f"cannot install {spec} from conda-forge: {reason}")
