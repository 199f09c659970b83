"""The fleet: its health, services and kinds, and moving work between services."""

from datetime import UTC, datetime
from operator import attrgetter
from typing import Annotated, Any

from fastapi import Query
from starlette.requests import Request

from everwatch.common.api import (
    Access,
    Kind,
    Overview,
    Page,
    Rebalance,
    Rebalanced,
    Servers,
    Service,
)
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.spec import Strict
from everwatch.common.util.errors import nearest
from everwatch.manager.core import troubles
from everwatch.manager.core.manager import Manager
from everwatch.manager.http.route import TheManager, router
from everwatch.manager.operations import rebalancing
from everwatch.manager.store import fleet
from everwatch.manager.util.problems import Rejection, shown

routes = router()


class ServiceQuery(Strict):
    all: bool = False


@routes.get("/healthz", response_model=dict[str, str], openapi_extra={"security": []})
async def health(manager: TheManager) -> Any:
    """200 while Postgres answers and takes writes. It needs no token."""
    if problem := await manager.health.problem():
        raise Rejection(503, problem)
    return {"status": "ok"}


@routes.get("/v1/servers", response_model=Servers)
async def servers(manager: TheManager) -> Servers:
    """Which server is away or in alarm, and what is on hold. It answers without Postgres too."""
    problem = await manager.health.problem()
    found = [troubles.of_postgres(problem)] if problem else []
    return Servers(now=datetime.now(UTC), troubles=found + manager.broker.troubles())


@routes.get("/v1/services", response_model=Page[Service])
async def list_services(manager: TheManager, query: Annotated[ServiceQuery, Query()]) -> Any:
    """Each name's newest record, an ended one for an hour; or with `all`, every record."""
    return {"items": await manager.services(all=query.all), "next": None}


@routes.get("/v1/kinds", response_model=Page[Kind])
async def list_kinds(manager: TheManager) -> Any:
    """The kinds of each pool, with the schemas of their parameters."""
    kinds = await fleet.kinds(manager.reads)
    await manager.catalog.refresh()
    for kind in kinds:
        # Manifests are typed by this, so an old service that registers last must not decide.
        live = (offer.info for offer, _ in manager.catalog.offers(kind.name, kind.pool))
        for field, value in max(live, key=attrgetter("version"), default=()):
            setattr(kind, field, value)
    return {"items": kinds, "next": None}


@routes.get("/v1/overview", response_model=Overview)
async def overview(manager: TheManager) -> Overview:
    """Counts by status and pool, troubles, incidents, and the last hour's activity."""
    return (await manager.overview())[0]


@routes.post("/v1/services/{name}/drain", response_model=Service)
async def drain(manager: TheManager, name: str) -> Service:
    """Make a service take no work, and hand on what has somewhere to go."""
    return await _set_draining(manager, name, True)


@routes.delete("/v1/services/{name}/drain", response_model=Service)
async def undrain(manager: TheManager, name: str) -> Service:
    """Let a service take work again."""
    return await _set_draining(manager, name, False)


async def _set_draining(manager: Manager, name: str, draining: bool) -> Service:
    changed = await manager.writes.fetch(fleet.SQL["drain"], name, draining)
    manager.publisher.dispatch(Dispatch(renew=bool(changed)))
    services = await manager.services()
    for service in services:
        if changed and service.name == name:
            return service
    live = (service.name for service in services if service.status in fleet.LIVE)
    raise Rejection(404, f"no live service is named {shown(name)!r}{nearest(shown(name), live)}")


@routes.post("/v1/rebalance", response_model=Rebalanced)
async def rebalance(manager: TheManager, body: Rebalance) -> Any:
    """Order the fewest moves that even the load of one pool, or of each."""
    pools = [pool for (pool,) in await fleet.POOLS.fetch(manager.reads)]
    if body.pool is not None and body.pool not in pools:
        raise Rejection(404, f"pool {body.pool!r} has no live service{nearest(body.pool, pools)}")
    chosen = [body.pool] if body.pool else pools
    return await rebalancing.rebalance(manager, chosen, dry_run=body.dry_run)


@routes.get("/v1/session", response_model=Access)
async def session(request: Request) -> Access:
    """Which of the two tokens this call carries."""
    return Access(read_only=request.scope["read_only"])
