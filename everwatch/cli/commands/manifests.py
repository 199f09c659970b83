"""The commands that work on whole manifests."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Exit, Option

from everwatch.cli import output as out
from everwatch.cli.client.errors import Refused
from everwatch.cli.commands import options as o
from everwatch.cli.commands import progress
from everwatch.cli.commands.connection import connect

if TYPE_CHECKING:
    from everwatch.cli.client.client import Client
    from everwatch.common.api import Applied

# A list, because a second -f that silently replaced the first would have its observers pruned.
File = Annotated[
    list[str], Option("--file", "-f", metavar="FILE", help="YAML, JSON, TOML or CSV; - for stdin.")
]
Prune = Annotated[bool, Option("--prune", help="Stop what -l selects and the file lacks.")]
MaxPrune = Annotated[
    int | None, Option(min=0, help="How many it may stop: a tenth of the selection.")
]


async def apply(
    file: File,
    prune: Prune = False,
    selector: o.SelectorFlag = None,
    max_prune: MaxPrune = None,
    allow_pending: o.AllowPending = False,
    rollback: Annotated[
        bool, Option("--rollback", help="Go batch by batch, and undo it all if one fails.")
    ] = False,
    batch: Annotated[int | None, Option(min=1, help="Observers in a batch: a tenth.")] = None,
    healthy_for: Annotated[float | None, o.duration("How long a batch must run well: 5s.")] = None,
    batch_timeout: Annotated[float | None, o.duration("How long a batch may take: 60s.")] = None,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Create and update the observers in a manifest."""
    pacing = {"batch": batch, "healthy_for": healthy_for, "timeout": batch_timeout}
    pacing = {key: value for key, value in pacing.items() if value is not None}
    if pacing and not rollback:
        raise BadParameter("--batch, --healthy-for and --batch-timeout go with --rollback")
    options = _pruning(prune, selector, max_prune) | {"rollback": pacing if rollback else None}
    async with connect(timeout) as client:
        applied = await _send(client, file, **options, allow_pending=allow_pending)
        begun = "" if applied.rollout is None else f"rollout {applied.rollout} has begun: "
        output.say(applied, begun + _summary(applied, planned=bool(begun)))
        if not wait and timeout is None:
            return
        names = [*applied.created, *applied.updated, *applied.pruned]
        if applied.rollout is None:
            await progress.observers(client, names, timeout)
        else:
            total = len(names) + len(applied.relabelled)
            await progress.rollout(client, applied.rollout, total, timeout)
            out.note(f"rollout {applied.rollout} is done")


async def diff(
    file: File,
    prune: Prune = False,
    selector: o.SelectorFlag = None,
    max_prune: MaxPrune = None,
    output: o.Output = o.Format.TEXT,
) -> None:
    """Show what apply would change; exit 1 if anything."""
    from everwatch.cli.manifests.difference import describe

    options = _pruning(prune, selector, max_prune)
    if prune and max_prune is None:
        # A diff is how one learns what would be stopped, so the default limit must not hide that.
        options["max_prune"] = 2**31
    async with connect() as client:
        plan = await _send(client, file, **options, allow_pending=True, dry_run=True)
    if output is o.Format.JSON:
        out.say_json(plan)
    else:
        out.say(*describe(plan), _summary(plan, planned=True))
    if plan.changes or plan.budgets:
        raise Exit(1)


def _pruning(prune: bool, selector: list[str] | None, most: int | None) -> dict[str, Any]:
    if prune and not selector:
        raise BadParameter("--prune needs -l SELECTOR, to say which observers this file owns")
    if not prune and (selector or most is not None):
        raise BadParameter("-l and --max-prune go with --prune")
    return {"prune": o.selector_of(selector), "max_prune": most}


async def _send(client: "Client", files: list[str], **options: Any) -> "Applied":
    from everwatch.cli.manifests.entries import EntryTypes
    from everwatch.cli.manifests.reading import read

    if len(files) > 1:
        raise BadParameter("give one file", param_hint="-f")
    source = read(files[0])
    manifest = EntryTypes(await client.kinds()).manifest(source)
    try:
        return await client.apply(manifest.pop("observers"), **manifest, **options)
    except Refused as refusal:
        if not refusal.errors:
            raise
        raise source.explain(refusal.errors) from None


def _summary(applied: "Applied", *, planned: bool) -> str:
    budgets = "budget" if len(applied.budgets) == 1 else "budgets"
    counts = {
        ("created", "to create"): applied.created,
        ("updated", "to update"): applied.updated,
        ("relabelled", "to relabel"): applied.relabelled,
        ("pruned", "to prune"): applied.pruned,
        (f"{budgets} set", f"{budgets} to set"): applied.budgets,
    }
    parts = [f"{len(names):,} {words[planned]}" for words, names in counts.items() if names]
    paused = f"; {len(applied.paused):,} still paused" if applied.paused else ""
    return ", ".join([*parts, f"{applied.unchanged:,} unchanged"]) + paused


async def export(
    selector: o.SelectorFlag = None,
    output: Annotated[
        Literal["yaml", "json", "csv"], Option("--output", "-o", help="The manifest's format.")
    ] = "yaml",
) -> None:
    """Print observers as a manifest."""
    from everwatch.cli.manifests.csv_file import write_csv
    from everwatch.cli.manifests.writing import write_yaml

    async with connect() as client:
        manifest = await client.export(o.selector_of(selector))
    sections = manifest.model_dump(exclude_defaults=True)
    sections.setdefault("observers", [])
    if output == "json":
        out.write(out.to_json(sections, indent=True) + "\n")
    elif output == "yaml":
        out.write(write_yaml(sections))
    else:
        out.write_data(write_csv(manifest.observers))
        if manifest.budgets:
            out.note("CSV has no place for the rates of budgets; export YAML to keep them")


async def rollouts(output: o.Output = o.Format.TEXT) -> None:
    """List the rollouts of apply --rollback."""
    async with connect() as client:
        found = await client.rollouts()
    rows = []
    for one in found:
        counts = f"{one.applied}/{one.total}", one.compensated, one.skipped
        reason = "; ".join(filter(None, [one.reason, one.error]))
        ages = out.age(one.created_at), out.age(one.ended_at)
        rows.append((one.id, one.status, *ages, *counts, reason))
    titles = "ID", "STATUS", "AGE", "ENDED", "APPLIED", "UNDONE", "SKIPPED", "REASON"
    output.table(found, titles, rows)
