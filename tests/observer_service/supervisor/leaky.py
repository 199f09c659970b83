"""Kinds that leave threads and processes behind."""

import asyncio
import subprocess
import threading
import time

from pydantic import BaseModel

from everwatch import Context, observer
from tests.harness.kinds import journaled


def _loop_forever(ctx):
    with journaled(ctx) as tick:
        while True:
            time.sleep(0.05)
            tick()


@observer()
async def loops_in_a_thread(ctx: Context) -> None:
    await asyncio.to_thread(_loop_forever, ctx)


@observer(finite=True)
async def completes_and_leaks(ctx: Context) -> None:
    threading.Thread(target=_loop_forever, args=[ctx]).start()


class Daemon(BaseModel):
    file: str


@observer()
async def daemonises(ctx: Context, params: Daemon) -> None:
    """Adds the daemon's pid to the file."""
    script = f'env -i setsid sh -c "echo \\$\\$ >> {params.file}; exec sleep 100" &'
    subprocess.run(script, shell=True, check=True)
    await asyncio.Event().wait()
