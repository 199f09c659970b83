"""A manager or a service, as a real process."""

import json
import os
import sys
from pathlib import Path

from tests.harness.breakable import Child

ROOT = Path(__file__).parents[2]
EVERWATCH = [sys.executable, "-m", "everwatch"]


def environment(**settings):
    """Ours, with these settings as its only EVERWATCH_* variables. None leaves one unset."""
    variables = {key: value for key, value in os.environ.items() if "EVERWATCH_" not in key}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    for name, value in settings.items():
        if value is not None:
            text = json.dumps(value, default=str) if isinstance(value, list) else str(value)
            variables[f"EVERWATCH_{name.upper()}"] = text
    return variables


class Node(Child):
    """`database` and `broker` are its proxies, if it has any; a manager has a `url`."""

    def __init__(self, role, name, log, variables, proxies):
        super().__init__(name, [*EVERWATCH, role], log, env=variables, cwd=log.parent)
        self.database, self.broker = proxies
        self.url = None
        self.port = None
        self.id = None

    def runners(self):
        """The supervisor's own children, as `psutil.Process` objects."""
        return [child for process in self.family()[:1] for child in process.children()]

    def output(self):
        return self.log.read_text(errors="replace")
