"""Imports the kinds as a service would, and writes down which files that took and how it went."""

import json
import os
import site
import sys
import sysconfig
import traceback
from pathlib import Path

import everwatch
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.masking import mask
from everwatch.observer_service.runner.loading import load_kinds


def main(report: str, *imports: str) -> None:
    files, problem = [source for source in imports if source.endswith(".py")], None
    try:
        load_kinds(imports)
    except EverwatchError as error:
        problem, cause = mask(str(error)), error.__cause__ or error
        # A module that fails is dropped from `sys.modules`.
        files += [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
        files += [cause.filename or ""] if isinstance(cause, SyntaxError) else []
    files += [getattr(each, "__dict__", {}).get("__file__", "") for each in [*sys.modules.values()]]
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    foreign = [Path(folder).resolve() for folder in (*installed, *everwatch.__path__)]
    paths = {Path(file).resolve() for file in files if str(file).endswith(".py")}
    own = {str(path.parent) for path in paths if not any(map(path.is_relative_to, foreign))}
    Path(report).write_text(json.dumps([sorted(own), problem]), encoding="utf-8")
    # Whatever threads the imports have started.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
