"""Plain functions that do what blocking libraries do."""

import ctypes
import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from everwatch import PlainContext, observer
from tests.harness.kinds import journaled

IMPORTED_BY = os.getpid()


class Way(BaseModel):
    way: str = ""
    file: str = ""


@observer()
def sleeper(ctx: PlainContext) -> None:
    with journaled(ctx):
        ctx.commit({"importer": IMPORTED_BY, "runs": ctx.state.get("runs", 0) + 1})
        ctx.log.info("going to sleep")
        try:
            time.sleep(3600)
        finally:
            ctx.commit({"cleaned": True})


@observer()
def unruly(ctx: PlainContext, params: Way) -> None:
    with journaled(ctx) as tick:
        match params.way:
            case "segfault":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)
            case "eat":
                ctx.hoard = b"x" * 300 * 2**20
            case "daemon":
                command = [sys.executable, "-c", "import time; time.sleep(600)"]
                Path(params.file).write_text(
                    str(subprocess.Popen(command, start_new_session=True).pid)
                )
        while True:
            with suppress(BaseException):
                tick()
                threading.Event().wait(0.05)
