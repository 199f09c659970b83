"""`everwatch run`: one observer, with no servers."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from everwatch.cli.commands import options as o
from everwatch.common.util.errors import EverwatchError


def run(
    kind: Annotated[str, Argument(metavar="KIND", help="What to run.")],
    imports: o.Imports = None,
    param: o.Param = None,
    params: o.Params = None,
    name: Annotated[str | None, Option(help="Its ctx.name: the kind's name.")] = None,
    active: o.Active = None,
    items: o.Items = None,
    call: Annotated[
        list[str] | None,
        Option(metavar="METHOD[=JSON]", help="Call it, print the reply, and end. Repeatable."),
    ] = None,
    secrets_dir: Annotated[
        Path | None,
        Option(envvar="EVERWATCH_SECRETS_DIR", metavar="DIR", help="One file a secret."),
    ] = None,
) -> None:
    """Run one observer here, with no servers."""
    from everwatch.cli.commands.assignments import data_argument, parameters
    from everwatch.cli.manifests.values import Shape
    from everwatch.observer_service.runner.loading import load_kinds
    from everwatch.observer_service.runtime import signals
    from everwatch.observer_service.runtime.foreground import run_foreground
    from everwatch.observer_service.runtime.standalone import find_kind

    given = parameters(params, param)
    parts = (each.partition("=") for each in call or ())
    calls = [(method, data_argument("--call", data or "null")) for method, _, data in parts]
    signals.reserve()
    # It runs as the user, so it may read and run whatever their shell may.
    kinds = load_kinds(imports or [], [Path("/")], ["*"])
    if kind in {"file", "command"} - kinds.keys():
        raise EverwatchError(f"the kind {kind!r} needs Linux")
    typed = Shape(find_kind(kind).info.params_schema).typed(given)
    raise Exit(
        run_foreground(
            kind,
            typed,
            name=name or kind,
            secrets_dir=secrets_dir,
            active=active or None,
            items=items or (),
            calls=calls,
        )
    )
