"""Kinds that take memory, or only addresses, in the container of `container/`."""

import asyncio
import mmap
import os
import signal
import subprocess
import sys
import threading

from everwatch import Context, observer
from tests.harness.kinds import journaled

FILL = "b'x' * 2**30"


@observer()
async def spike(ctx: Context) -> None:
    with journaled(ctx):
        await asyncio.sleep(0.2)
        if ctx.attempt > 1:
            subprocess.run([sys.executable, "-c", FILL], check=True)
        else:
            eval(FILL)
        # It has reached the limit, at which the kernel kills the whole container.
        os.kill(os.getppid(), signal.SIGKILL)


@observer()
async def roomy(ctx: Context) -> None:
    """Reserves several times the container's memory, and uses little."""
    with mmap.mmap(-1, 2**31, flags=mmap.MAP_PRIVATE), journaled(ctx):
        for _ in range(200):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        await asyncio.Future()
