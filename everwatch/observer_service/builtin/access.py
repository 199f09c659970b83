"""What a service's own settings let `file` and `command` reach."""

import os
import re
import shutil
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from everwatch.observer_service.api.errors import Fatal

# Far too many variables make some program load code to list those, so this lists the others.
_HARMLESS = re.compile(r"APP_\w+|\w+_(KEY|TOKEN|SECRET|USER|ID)|\w*PASSWORD|TZ")


class Folders:
    def __init__(self, allowed: Sequence[Path]) -> None:
        self._allowed = [folder.expanduser().absolute() for folder in allowed]

    def check(self, path: Path) -> Path:
        """Where the path really leads, provided that is inside."""
        real = Path(os.path.realpath(path))
        if not any(real.is_relative_to(os.path.realpath(folder)) for folder in self._allowed):
            raise Fatal(f"{path} is outside the folders in this service's allow_folders")
        return real

    def open(self, path: Path) -> int:
        """A descriptor to read a regular file by."""
        # Without O_NONBLOCK, opening a named pipe would wait for its writer.
        file = os.open(self.check(path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            # A link may have changed since the check; the kernel knows what it opened.
            self.check(Path(f"/proc/self/fd/{file}"))
            if not stat.S_ISREG(os.fstat(file).st_mode):
                raise Fatal(f"{path} is not a regular file")
        except BaseException:
            os.close(file)
            raise
        return file


class Programs:
    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed = allowed
        self.unlimited = "*" in allowed

    def find(self, program: str) -> Path:
        """The file to run. Names are looked up on the service's PATH, never on the observer's."""
        wanted = _locate(program)
        for entry in self._allowed:
            found = wanted if entry == "*" else _locate(entry)
            if entry in ("*", program) or (wanted and found and _place(found) == _place(wanted)):
                if found is None:
                    raise FileNotFoundError(f"this service has no program {program!r}")
                return found
        raise Fatal(f"{program} is not in this service's allow_programs")

    def environment(self, given: Mapping[str, str]) -> dict[str, str]:
        """The service's variables without its credentials, and then the observer's own."""
        for name in given:
            if not (self.unlimited or _HARMLESS.fullmatch(name)):
                raise Fatal(
                    f"env may not set {name} where allow_programs is a list: use TZ, or a name "
                    "that starts with APP_ or ends in _KEY, _TOKEN, _SECRET, _USER, _ID or PASSWORD"
                )
        inherited = {
            name: value
            for name, value in os.environ.items()
            # Settings are read in either letter case.
            if not name.upper().startswith(("EVERWATCH_", "PGPASS"))
        }
        return inherited | dict(given)


def _locate(program: str) -> Path | None:
    found = shutil.which(program)
    return Path(found).absolute() if found else None


def _place(program: Path) -> Path:
    # Not the file's own link: one binary may be many programs, by the name that it is run under.
    return program.parent.resolve() / program.name
