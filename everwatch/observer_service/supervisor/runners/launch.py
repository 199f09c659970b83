"""Starts the interpreter of a runner or a fork server."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from everwatch.common.settings import ServiceSettings
from everwatch.observer_service.supervisor.runners import environment

_CONFIG = {
    "name", "imports", "secrets_dir", "allow_folders", "allow_programs", "stop_grace", "log_level"
}  # fmt: skip


def launch(settings: ServiceSettings, ends: dict[str, int], family: int) -> subprocess.Popen[bytes]:
    config = settings.model_dump(mode="json", include=_CONFIG) | ends | {"family": family}
    child = subprocess.Popen(
        # -P: a file in the working directory must not shadow a module of ours.
        [sys.executable, "-P", "-m", "everwatch.observer_service.runner", json.dumps(config)],
        stdin=subprocess.DEVNULL,
        pass_fds=list(ends.values()),
        env=environment.for_runner(settings),
        start_new_session=True,
    )
    with suppress(OSError):
        # Where the kernel picks one process to kill for memory, it must not be the supervisor.
        Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
    return child
