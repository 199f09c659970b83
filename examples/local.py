"""Starts an `everwatch dev` for the length of one example."""

import asyncio
import os
import re
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from everwatch import Client, EverwatchError

ROOT = Path(__file__).parents[1]


@asynccontextmanager
async def dev(module: str, **variables: str) -> AsyncIterator[Client]:
    async with stack("--import", module, **variables) as (client, _):
        yield client


@asynccontextmanager
async def stack(*options: str, **variables: str) -> AsyncIterator[tuple[Client, dict[str, str]]]:
    """A client, and what `everwatch dev --print-env` would print, such as the servers' URLs.

    It has a temporary folder and none of your settings, so it touches nothing of yours.
    """
    title = " ".join(["everwatch dev", *options])
    print(f"Starting `{title}` (the first run downloads its servers)")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("EVERWATCH_")}
    with tempfile.TemporaryDirectory(prefix="everwatch-") as folder:
        log = Path(folder, "dev.log")
        command = ["-m", "everwatch", "dev", *options, "--data-dir", folder, "--port=0"]
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                *command,
                stdout=output,
                stderr=output,
                cwd=ROOT,
                env=inherited | variables,
                start_new_session=True,
            )
        try:
            while not (url := re.search(r"Dashboard +(\S+)/\n", log.read_text())):
                if process.returncode is not None:
                    raise EverwatchError(f"`everwatch dev` did not start:\n{log.read_text()}")
                await asyncio.sleep(0.1)
            words = shlex.split(Path(folder, "env").read_text())
            settings = dict(word.split("=", 1) for word in words if word != "export")
            async with Client(url[1], settings["EVERWATCH_TOKEN"]) as client:
                yield client, settings
            if "--stay" in sys.argv:
                print("\nTry `everwatch list` in another terminal. Ctrl-C stops everything.")
                await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


def run(main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    if sys.argv[1:] not in ([], ["--stay"]):
        sys.exit("The only option is --stay, which keeps `everwatch dev` running at the end.")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(main())
    except EverwatchError as error:
        sys.exit(str(error))
