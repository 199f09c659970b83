"""The commands that run Everwatch itself."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from everwatch.cli.commands.options import Imports
from everwatch.common.util.errors import EverwatchError

Config = Annotated[
    Path | None,
    Option(
        envvar="EVERWATCH_CONFIG",
        metavar="FILE",
        help="A TOML file of settings. Flags and variables outrank it.",
    ),
]


def _need_linux() -> None:
    if sys.platform != "linux":
        raise EverwatchError("servers need Linux; `everwatch run` tries an observer without them")


def dev(
    demo: Annotated[bool, Option("--demo", help="Add an exchange and observers on it.")] = False,
    imports: Imports = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="The manager's port.")] = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", help="Where data and logs go.")] = None,
    reload: Annotated[
        bool, Option("--reload", help="Replace the services when the kinds' code changes.")
    ] = False,
    print_env: Annotated[
        bool, Option("--print-env", help="Only print the variables for adding a service.")
    ] = False,
) -> None:
    """Run a whole installation on this machine."""
    _need_linux()
    from everwatch.cli.local.dev import run_dev, variables

    if print_env:
        echo(variables(data_dir), nl=False)
    else:
        run_dev(demo=demo, imports=imports or [], port=port, data_dir=data_dir, reload=reload)


def manager(
    host: Annotated[str | None, Option(help="The address to listen on: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="The port: 8470.")] = None,
    config: Config = None,
) -> None:
    """Serve the API and the dashboard."""
    _need_linux()
    from everwatch.common.settings import ManagerSettings
    from everwatch.common.util.tracing import load_propagators

    settings = ManagerSettings.load(config, host=host, port=port)
    load_propagators()

    from everwatch.manager.main import run

    run(settings)


def service(
    name: Annotated[str | None, Option(help="Unique among live services.")] = None,
    capacity: Annotated[int | None, Option(min=1, help="Observers at most.")] = None,
    processes: Annotated[int | None, Option(min=1, help="Shared runners: one a core.")] = None,
    pool: Annotated[str | None, Option(help="The pool whose observers it runs.")] = None,
    imports: Imports = None,
    config: Config = None,
) -> None:
    """Run observers on this machine."""
    _need_linux()
    from everwatch.common.settings import ServiceSettings

    settings = ServiceSettings.load(
        config,
        name=name,
        capacity=capacity,
        processes=processes,
        pool=pool,
        imports=imports or None,
    )

    from everwatch.observer_service.supervisor.main import run

    run(settings)


async def reconfigure(config: Config = None) -> None:
    """Give a stopped installation the broker, prefix and term in these settings."""
    from everwatch.common.fleet import installation
    from everwatch.common.settings import Settings

    await installation.reconfigure(Settings.load(config))
    echo("Recorded. Start the managers and services with these settings.")
