"""`everwatch dev`: a whole installation on this machine, until Ctrl-C."""

import asyncio
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from platformdirs import user_data_path

from everwatch.cli.local import guide
from everwatch.cli.local.demo import start_demo, start_feed
from everwatch.cli.local.discovery import announce
from everwatch.cli.local.install import try_lock
from everwatch.cli.local.stack import SERVICES, Stack
from everwatch.common.util.errors import EverwatchError


def run_dev(*, demo: bool, imports: list[str], port: int | None, data_dir: Path | None) -> None:
    folder = (data_dir or user_data_path("everwatch") / "dev").expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / "dev.lock").open("w") as lock:
            if not try_lock(lock):
                raise EverwatchError(
                    f"another `everwatch dev` is using {folder}; stop it, or pass --data-dir"
                )
            with suppress(asyncio.CancelledError):
                asyncio.run(_run(Stack(folder, imports, port), demo))
    except OSError as error:
        raise EverwatchError(f"cannot run the local stack in {folder}: {error}") from None


async def _run(stack: Stack, demo: bool) -> None:
    _cancel_on_signals()
    guide.say(f"Starting, with data and logs in {stack.folder}")
    async with AsyncExitStack() as exits:
        exits.push_async_callback(stack.stop)
        feed = await start_feed(stack.folder, exits, demo=demo)
        await stack.start()
        exits.enter_context(announce(stack.url, stack.token))
        exits.callback(guide.say, "Stopping. A second Ctrl-C kills the services.")
        busiest = await start_demo(stack, feed) if demo and feed else None
        services = [stack.nodes[name] for name in SERVICES]
        guide.say(guide.summary(stack.url, stack.token_file, services, stack.logs))
        guide.say(guide.next_steps(busiest))
        await stack.keep_running()


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` asks us to outlive the terminal.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
