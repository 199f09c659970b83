"""Imports the code that defines kinds. Only runners, `run` and tests do this."""

import importlib
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service import builtin
from everwatch.observer_service.api.kinds import Kind, registry


def load_kinds(
    imports: Sequence[str] = (),
    allow_folders: Sequence[Path] = (),
    allow_programs: Sequence[str] = (),
) -> dict[str, Kind]:
    """The built-in kinds, those of installed plugins, and those in the named modules or files."""
    builtin.register(allow_folders, allow_programs)
    plugins = [point.module for point in entry_points(group="everwatch.observers")]
    for source in (*plugins, *imports):
        try:
            _import(source)
        except (Exception, SystemExit) as error:
            raise EverwatchError(f"cannot import {source}: {_explain(error)}") from error
    return registry


def _import(source: str) -> None:
    if not source.endswith(".py"):
        sys.path.append(str(Path.cwd()))
        importlib.import_module(source)
        return
    path = Path(source).resolve(strict=True)
    # As when Python runs a script, its siblings can be imported.
    sys.path.append(str(path.parent))
    found = importlib.import_module(path.stem).__file__
    if found is None or Path(found).resolve() != path:
        raise EverwatchError(f"another module is already called {path.stem!r}; rename the file")


def _explain(error: BaseException) -> str:
    what = str(error) if isinstance(error, EverwatchError) else f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.name == "<module>":
            what += f" ({frame.filename}, line {frame.lineno})"
            break
    return " ".join(what.split())
