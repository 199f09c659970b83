"""The `everwatch` program: its commands, and how errors become messages and exit codes."""

import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Annotated, Any

import typer

from everwatch.cli.client.errors import Faults, Unreachable
from everwatch.cli.commands import (
    calling,
    events,
    fleet,
    foreground,
    items,
    manifests,
    observers,
    orders,
    secrets,
    servers,
)
from everwatch.cli.output import note
from everwatch.common.util.errors import EverwatchError, Mismatch, first_of

REFUSED, UNREACHABLE = 1, 3
_MOST_FAULTS = 200
_LONGEST_MESSAGE = 2000

COMMANDS: tuple[Callable[..., Any], ...] = (
    *(servers.dev, servers.manager, servers.service, servers.reconfigure, foreground.run),
    *(orders.create, orders.stop, orders.pause, orders.resume, orders.restart),
    orders.downgrade,
    *(observers.list_, observers.show, observers.history, observers.logs, observers.state),
    items.items,
    *(manifests.apply, manifests.diff, manifests.export, manifests.rollouts),
    *(fleet.services, fleet.kinds, fleet.drain, fleet.rebalance),
    *(events.tail, events.publish, events.inbox, calling.call),
)

# Help in Rich would take longer to load than all the rest.
app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


@app.callback(invoke_without_command=True)
def everwatch(
    context: typer.Context,
    url: Annotated[str | None, typer.Option(help="The manager, in place of EVERWATCH_URL.")] = None,
    config: servers.Config = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Keep tasks that never end running, once each, on a fleet of machines."""
    # Whichever command follows reads these.
    for variable, value in (("EVERWATCH_URL", url), ("EVERWATCH_CONFIG", config)):
        if value is not None:
            os.environ[variable] = str(value)
    if version:
        from importlib import metadata

        typer.echo(f"everwatch {metadata.version('everwatch')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(2)


def _blocking(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def run(**arguments: Any) -> None:
        # Loading modules and large manifests makes little garbage, and looking for it is slow.
        gc.set_threshold(200_000)
        import asyncio

        try:
            asyncio.run(command(**arguments))
        finally:
            # Spares the interpreter a last search of everything, as it exits.
            gc.freeze()

    return run if inspect.iscoroutinefunction(command) else command


_secret = typer.Typer(help=secrets.HELP, rich_markup_mode=None, no_args_is_help=True)
app.add_typer(_secret, name="secret")
for _group, _commands in ((app, COMMANDS), (_secret, secrets.COMMANDS)):
    for _command in _commands:
        _group.command(_command.__name__.rstrip("_"))(_blocking(_command))


def _run() -> Any:
    try:
        return app(prog_name="everwatch", standalone_mode=False)
    except* Mismatch as errors:
        raise first_of(errors) from None


def main() -> None:
    try:
        sys.exit(_run())
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "everwatch")
        cause = error.format_message().removeprefix("Invalid value: ").rstrip(".")
        cause = cause.replace(": Value error, ", ": ", 1)
        _fail(error.exit_code, f"{cause} (see `{path} --help`)")
    except Faults as faults:
        more = len(faults.lines) - _MOST_FAULTS
        _fail(REFUSED, *faults.lines[:_MOST_FAULTS], *[f"and {more:,} more"] * (more > 0))
    except EverwatchError as error:
        notes = getattr(error, "__notes__", ())
        _fail(UNREACHABLE if isinstance(error, Unreachable) else REFUSED, str(error), notes=notes)
    except OSError as error:
        _fail(REFUSED, str(error))
    except Exception as error:
        if os.environ.get("EVERWATCH_LOG_LEVEL") == "debug":
            raise
        hint = "this is a bug, and EVERWATCH_LOG_LEVEL=debug shows where"
        _fail(REFUSED, f"{type(error).__name__}: {error}; {hint}")


def _fail(code: int, *messages: str, notes: Iterable[str] = ()) -> None:
    from everwatch.common.util.masking import hide, mask, storable

    # Masking a very short token would blot out ordinary words.
    if len(token := os.environ.get("EVERWATCH_TOKEN", "").strip()) >= 8:
        hide(token)
    note(*(f"error: {storable(message, _LONGEST_MESSAGE)}" for message in messages))
    note(*(line for text in notes for line in mask(text).splitlines()))
    sys.exit(code)
