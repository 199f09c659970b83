"""What `everwatch dev` prints. Never a secret: this output ends up in logs and screenshots."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from everwatch.cli.local.process import Child


def say(text: str) -> None:
    # A terminal that has closed must not cut the shutdown short.
    with suppress(OSError):
        print(text, flush=True)


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    width = max(len(left) for left, _ in rows)
    return "\n".join(["", title, *(f"  {left:<{width}}  {right}" for left, right in rows)])


def _program() -> str:
    """How to call this installation from another terminal, which may not have it on its PATH."""
    script = Path(sys.executable).with_name("everwatch")
    found = shutil.which("everwatch")
    if found and (not script.exists() or script.samefile(found)):
        return "everwatch"
    return shlex.quote(min(str(script), f"./{os.path.relpath(script)}", key=len))


def summary(url: str, token_file: Path | None, services: list[Child], logs: Path) -> str:
    token = f"cat {shlex.quote(str(token_file))}" if token_file else "as in EVERWATCH_TOKEN"
    rows = [
        ("Dashboard", f"{url}/"),
        ("Token", token),
        ("Services", ", ".join(f"{service.name} (pid {service.pid})" for service in services)),
        ("Logs", str(logs)),
    ]
    return _table("Everwatch is running. Ctrl-C stops it and keeps the data.", rows)


def next_steps(victim: Child | None) -> str:
    """Commands to try. With the demo, `victim` is the service to kill."""
    run = _program()
    rows = [
        (f"{run} services", "the two services and their room"),
        (f"{run} kinds", "what they can run; --import adds your own"),
        (f"{run} create --help", "how to start an observer"),
    ]
    if victim:
        rows = [
            (f"{run} list", "the observers, all on a made-up exchange"),
            (f"{run} tail 'price.*'", "its trades, from one observer a coin"),
            (f"{run} tail demo.trade", "the same from demo-trades, which has a standby"),
            (
                f"kill -9 {victim.pid}",
                f"crash {victim.name}, and see that no trade is missing",
            ),
            (f"{run} list", "its observers have moved to the other service"),
            (f"{run} stop demo-btc", "stop one for good"),
        ]
    return _table("Try these in another terminal:", rows) + "\n"
