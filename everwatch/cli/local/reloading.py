"""Notices edits to the code of `everwatch dev`'s kinds, and reloads it or says that it is old."""

import asyncio
import json
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from everwatch.cli.client.discovery import STALE
from everwatch.cli.local.files import write_private
from everwatch.cli.local.guide import say
from everwatch.cli.local.process import Child
from everwatch.cli.local.stack import SERVICES, Stack
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.terminal import printable
from everwatch.common.util.units import format_duration
from everwatch.observer_service.supervisor.runners.environment import for_runner

LOOK_EVERY = 0.25
Stamps = dict[Path, tuple[int, int]]


def _stamps(folders: set[Path]) -> Stamps:
    """Also of files that are not imported yet, since a function may import them later."""
    found = {}
    for file in (file for folder in folders for file in folder.glob("*.py")):
        if not file.name.startswith((".", "test_", "conftest.")):
            with suppress(OSError):
                found[file] = ((stat := file.stat()).st_mtime_ns, stat.st_size)
    return found


class Code:
    """The folders from which the kinds import, other than those of installed packages."""

    def __init__(self, stack: Stack) -> None:
        self._stack, self._note = stack, stack.folder / STALE
        self._folders: set[Path] = set()
        self._seen: Stamps = {}
        self._note.unlink(missing_ok=True)

    async def try_import(self) -> str | None:
        """Why the code does not import, if it does not."""
        settings, report = self._stack.service_settings, self._stack.folder / "imports.json"
        report.unlink(missing_ok=True)
        command = [sys.executable, "-P", "-m", "everwatch.cli.local.import_check", str(report)]
        log = self._stack.logs / "imports.log"
        log.unlink(missing_ok=True)
        check = Child("importing", [*command, *settings.imports], log, env=for_runner(settings))
        try:
            status = await asyncio.wait_for(check.wait(), settings.import_timeout)
        except TimeoutError:
            return f"importing took more than {format_duration(settings.import_timeout)}"
        finally:
            await check.kill()
        if not report.exists():
            return f"importing ended with status {status}; see {log}"
        folders, problem = json.loads(report.read_text(encoding="utf-8"))
        new = set(map(Path, folders)) - self._folders
        self._folders |= new
        self._seen |= _stamps(new)
        return str(problem) if problem else None

    async def follow(self, *, reload: bool) -> None:
        while True:
            changed = f"{await self._change()} has changed"
            if not reload:
                cure = "restart `everwatch dev`, or run it with --reload"
                self._tell(f"{changed}, but the services still have the old code: {cure}.")
                continue
            self._tell(f"{changed}. The services have the old code until they have reloaded.")
            if problem := await self.try_import():
                self._tell(f"The services keep the old code: {problem}")
            else:
                await self._roll()

    async def _change(self) -> str:
        """The name of a file that has changed, once an editor has finished writing."""
        last = self._seen
        while (now := _stamps(self._folders)) == self._seen or now != last:
            last = now
            await asyncio.sleep(LOOK_EVERY)
        changed = sorted({file for file, _ in now.items() ^ self._seen.items()})
        self._seen = now
        for file in changed:
            # Python goes by size and whole seconds, and so can miss a quick edit.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
        return changed[0].name

    async def _roll(self) -> None:
        for name in SERVICES:
            try:
                await self._stack.replace(name)
            except EverwatchError as error:
                return self._tell(f"Not every service has the new code: {error}")
        self._note.unlink(missing_ok=True)
        return say("Reloaded.")

    def _tell(self, text: str) -> None:
        """Here, and to whoever orders a restart."""
        write_private(self._note, text := printable(text))
        say(text)
