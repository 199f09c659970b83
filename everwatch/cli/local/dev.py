"""`everwatch dev`: a whole installation on this machine, until Ctrl-C."""

import asyncio
import shlex
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from platformdirs import user_data_path

from everwatch.cli.client.discovery import announce, find_dev
from everwatch.cli.local import guide
from everwatch.cli.local.demo import start_demo, start_exchange
from everwatch.cli.local.files import write_private
from everwatch.cli.local.install import try_lock
from everwatch.cli.local.reloading import Code
from everwatch.cli.local.stack import SERVICES, Stack
from everwatch.cli.local.tally import keep_tally
from everwatch.common.util.errors import EverwatchError

VARIABLES = "env"


def _folder(data_dir: Path | None) -> Path:
    return (data_dir or user_data_path("everwatch") / "dev").expanduser().resolve()


def variables(data_dir: Path | None) -> str:
    """Shell commands that set the variables of the dev in that folder, or of the running one."""
    folder = dev.folder if not data_dir and (dev := find_dev()) else _folder(data_dir)
    try:
        return (folder / VARIABLES).read_text(encoding="utf-8")
    except OSError as error:
        cure = "start `everwatch dev` first"
        raise EverwatchError(f"cannot read {error.filename}: {error.strerror}; {cure}") from None


def run_dev(
    *, demo: bool, imports: list[str], port: int | None, data_dir: Path | None, reload: bool
) -> None:
    folder = _folder(data_dir)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (folder / "dev.lock").open("w") as lock:
            if not try_lock(lock):
                raise EverwatchError(
                    f"another `everwatch dev` is using {folder}; stop it, or pass --data-dir"
                )
            with suppress(asyncio.CancelledError):
                asyncio.run(_run(Stack(folder, imports, port), demo, reload))
    except OSError as error:
        raise EverwatchError(f"cannot run the local stack in {folder}: {error}") from None


async def _run(stack: Stack, demo: bool, reload: bool) -> None:
    _cancel_on_signals()
    guide.say(f"Starting, with data and logs in {stack.folder}")
    async with AsyncExitStack() as exits:
        exits.push_async_callback(stack.stop)
        exchange = await start_exchange(stack.folder, exits, demo=demo)
        code = Code(stack)
        # First, so that no edit goes unseen. If it fails, so do the services, which say why.
        await code.try_import()
        await stack.start()
        lines = (f"export {k}={shlex.quote(v)}\n" for k, v in sorted(stack.variables().items()))
        write_private(stack.folder / VARIABLES, "".join(lines))
        exits.enter_context(announce(stack.url, stack.token, stack.folder))
        exits.callback(guide.say, "Stopping. A second Ctrl-C kills the services.")
        busiest = await start_demo(stack, exchange) if demo and exchange else None
        services = [stack.nodes[name] for name in SERVICES]
        guide.say(guide.summary(stack.url, stack.token_file, services, stack.logs))
        guide.say(guide.next_steps(busiest))
        async with asyncio.TaskGroup() as group:
            group.create_task(code.follow(reload=reload))
            if busiest and exchange:
                group.create_task(keep_tally(stack, exchange))
            await stack.keep_running()


def _cancel_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` asks us to outlive the terminal.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
