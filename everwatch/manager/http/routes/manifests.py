"""Apply and export manifests, and follow rollouts."""

from typing import Annotated, Any

from fastapi import Path, Query
from msgspec import Raw
from pydantic import BaseModel, Field
from starlette.requests import Request

from everwatch.common.api import Applied, Apply, Budget, Manifest, Page, Rollout
from everwatch.common.model.spec import MAX_ENTRIES, Strict, Text
from everwatch.manager.http.route import MAX_ID, MIB, BulkRoute, TheManager, router
from everwatch.manager.operations import apply
from everwatch.manager.planning.drafts import Draft
from everwatch.manager.planning.hiding import entry_of
from everwatch.manager.store import budgets, listing, rollouts, selectors
from everwatch.manager.util.pacing import packed, pieces
from everwatch.manager.util.problems import Rejection, decode


class ManifestRoute(BulkRoute):
    def parse(self, request: Request, data: bytes) -> BaseModel:
        """The entries stay encoded for now: decoding them all at once would hold up the loop."""
        parts = decode(data, dict[str, Raw])
        request.state.entries = decode(parts.pop("observers", b"[]"), list[Raw], "observers")
        if len(request.state.entries) > MAX_ENTRIES:
            raise Rejection(422, f"observers: a manifest holds {MAX_ENTRIES:,} at most")
        if sum(map(len, parts.values())) > 16 * MIB:
            raise Rejection(413, "a manifest may take 16 MiB at most, apart from its observers")
        return self.validate({key: decode(part) for key, part in parts.items()})


routes = router(ManifestRoute)


class ExportQuery(Strict):
    selector: Text | None = None


class RolloutQuery(Strict):
    limit: int = Field(100, ge=1, le=1000)
    after: int = Field(MAX_ID, ge=0, le=MAX_ID)
    recent: bool = False


@routes.post("/v1/apply", response_model=Applied)
async def apply_manifest(manager: TheManager, request: Request, body: Apply) -> Any:
    """Store a manifest, all or nothing."""
    return await apply.apply(manager, body, request.state.entries)


@routes.get("/v1/export", response_model=Manifest)
async def export(manager: TheManager, query: Annotated[ExportQuery, Query()]) -> Any:
    """The manifest that would change nothing. With a selector, it has only the budgets in use."""
    found = await listing.EXPORT.fetch(manager.reads, **selectors.parse(query.selector)._asdict())
    await manager.catalog.refresh()
    observers, used = [], set[str]()
    async for piece in pieces(found):
        entries = [
            entry_of(Draft(*row), manager.catalog.secret_schemas(row["kind"])) for row in piece
        ]
        observers.append(packed(entries))
        for entry in entries:
            pool = entry.get("pool", "default")
            used.update(manager.catalog.budgets(entry["kind"], pool, entry.get("budget")))
    rates = await list_budgets(manager)
    kept = {name: rate for name, rate in rates.items() if query.selector is None or name in used}
    return {"budgets": kept, "defaults": {}, "observers": observers}


@routes.get("/v1/budgets", response_model=dict[str, Budget])
async def list_budgets(manager: TheManager) -> dict[str, Any]:
    """Every budget, by name."""
    return {name: {"rate": rate} for name, rate in (await budgets.rates(manager.reads)).items()}


@routes.get("/v1/rollouts", response_model=Page[Rollout])
async def list_rollouts(manager: TheManager, query: Annotated[RolloutQuery, Query()]) -> Any:
    """Rollouts, newest first. With `recent`: the open ones, then the last day's by their end."""
    if query.recent:
        found, next = await rollouts.RECENT.fetch(manager.reads, limit=query.limit), None
    else:
        found, next = await rollouts.LIST.page(manager.reads, query.limit, query.after)
    return {"items": [rollouts.view(row) for row in found], "next": next}


@routes.get("/v1/rollouts/{id}", response_model=Rollout)
async def show_rollout(manager: TheManager, id: Annotated[int, Path(ge=0, lt=10**18)]) -> Rollout:
    """One rollout."""
    for found in await rollouts.LIST.fetch(manager.reads, id=id, limit=1):
        return rollouts.view(found)
    raise Rejection(404, f"there is no rollout {id}; see `everwatch rollouts`")
