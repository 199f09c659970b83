"""Shows a supervisor this folder as its control group, since making a real one needs root."""

import sys
from contextlib import suppress
from pathlib import Path

if sys.orig_argv[-1] == "service":
    from everwatch.observer_service.supervisor import resources

    def held(_):
        size, pids = 0, ["self"]
        for pid in pids:
            with suppress(OSError):
                process = Path(f"/proc/{pid}")
                size += int((process / "statm").read_text().split()[1]) * 4096
                for task in (process / "task").iterdir():
                    pids += (task / "children").read_text().split()
        return size

    resources._cgroups = lambda: [Path(__file__).parent]
    resources.Container.held = held
