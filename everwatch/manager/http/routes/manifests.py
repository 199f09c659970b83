"""Apply and export manifests, and follow rollouts."""

from typing import Any

from msgspec import Raw
from pydantic import Field
from starlette.requests import Request

from everwatch.common.api import Applied, Apply, Budget, Manifest, Page, Rollout
from everwatch.common.model.spec import MAX_ENTRIES, Strict, Text
from everwatch.manager.core import Manager
from everwatch.manager.http import bodies
from everwatch.manager.http.routing import MAX_ID, Routes
from everwatch.manager.operations import apply
from everwatch.manager.pacing import packed, pieces
from everwatch.manager.planning.drafts import Draft, entry_of
from everwatch.manager.problems import Refusal
from everwatch.manager.store import budgets, rollouts, selectors

SQL = selectors.statements(__file__)
routes = Routes()


class ExportQuery(Strict):
    selector: Text | None = None


class RolloutQuery(Strict):
    limit: int = Field(100, ge=1, le=1000)
    after: int = Field(MAX_ID, ge=0, le=MAX_ID)


@routes.add("POST /v1/apply", Applied, body=Apply)
async def apply_manifest(manager: Manager, request: Request) -> Any:
    """Store a manifest, all or nothing."""
    # The entries stay encoded for now: decoding them all at once would hold up the loop.
    parts = bodies.decode(await bodies.read(request, bodies.LARGE), dict[str, Raw])
    entries = bodies.decode(parts.pop("observers", b"[]"), list[Raw], "observers")
    if len(entries) > MAX_ENTRIES:
        raise Refusal(422, f"observers: a manifest holds {MAX_ENTRIES:,} at most")
    if sum(map(len, parts.values())) > 16 * bodies.SMALL:
        raise Refusal(413, "a manifest may take 16 MiB at most, apart from its observers")
    body = bodies.validate(Apply, {key: bodies.decode(part) for key, part in parts.items()})
    return await apply.apply(manager, body, entries)


@routes.add("GET /v1/export", Manifest)
async def export(manager: Manager, query: ExportQuery) -> Any:
    """The manifest that would change nothing. With a selector, it has only the budgets in use."""
    found = await manager.reads.fetch(SQL["export"], *selectors.parse(query.selector))
    await manager.catalog.refresh()
    observers, used = [], set()
    async for piece in pieces(found):
        entries = [entry_of(Draft(*row)) for row in piece]
        observers.append(packed(entries))
        for entry in entries:
            known = manager.catalog.find(entry["kind"], entry.get("pool", "default"))
            used.add(entry.get("budget") or (known and known.info.options.budget))
    rates = await list_budgets(manager)
    kept = {name: rate for name, rate in rates.items() if query.selector is None or name in used}
    return {"budgets": kept, "defaults": {}, "observers": observers}


@routes.add("GET /v1/budgets", dict[str, Budget])
async def list_budgets(manager: Manager) -> dict[str, Any]:
    """Every budget, by name."""
    return {name: {"rate": rate} for name, rate in (await budgets.rates(manager.reads)).items()}


@routes.add("GET /v1/rollouts", Page[Rollout])
async def list_rollouts(manager: Manager, query: RolloutQuery) -> Any:
    """Rollouts, newest first."""
    found = await rollouts.read(manager.reads, 0, query.after - 1, query.limit)
    return {"items": found, "next": str(found[-1].id) if len(found) == query.limit else None}


@routes.add("GET /v1/rollouts/{id}", Rollout)
async def show_rollout(manager: Manager, id: int) -> Rollout:
    """One rollout."""
    for found in await rollouts.read(manager.reads, id, id, 1):
        return found
    raise Refusal(404, f"there is no rollout {id}; see `everwatch rollouts`")
