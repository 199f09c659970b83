"""Stop, pause, resume and restart, and how far observers are with those."""

from collections import Counter
from typing import Any

from everwatch.common.api import Downgrade, Observer, Order, Ordered, Progress, Selection
from everwatch.common.postgres.database import Connection
from everwatch.manager.http.route import BulkRoute, QuickRoute, TheManager, router
from everwatch.manager.operations import views
from everwatch.manager.store import listing, lookup, rollouts, selectors
from everwatch.manager.store.selectors import Selector
from everwatch.manager.util.problems import Rejection, some


class OrderRoute(QuickRoute, BulkRoute):
    """An order may name many, but most name one."""


routes = router(OrderRoute)

EXAMPLES = 5


def _selector(selection: Selection) -> Selector | None:
    if bool(selection.names) + bool(selection.ids) + (selection.selector is not None) != 1:
        raise Rejection(422, "give either names or a selector, or else ids")
    return None if selection.selector is None else selectors.parse(selection.selector)


async def _named(connection: Connection, names: list[str]) -> dict[str, tuple[int, bool]]:
    found = await lookup.holders(connection, names)
    if unknown := [name for name in names if name not in found]:
        raise lookup.unknown(unknown)
    return found


async def _chosen(
    connection: Connection, body: Selection, verb: str
) -> tuple[list[str], list[int]]:
    """The names that an order is for, and the ids of those that are not deleted."""
    if (selector := _selector(body)) is not None:
        selected = await lookup.selected(connection, selector)
        return [name for name, _, _ in selected], [id for _, id, _ in selected]
    if body.ids:
        chosen = await lookup.by_ids(connection, list(dict.fromkeys(body.ids)))
        # A stopped one's name may have a new holder by now.
        live = {each.name: each.id for each in chosen if not each.stopping}
        names = list(live)
    else:
        found = await _named(connection, names := list(dict.fromkeys(body.names)))
        live = {name: id for name, (id, gone) in found.items() if not gone}
        if verb != "stop" and (deleted := [name for name in found if name not in live]):
            said = f"cannot {verb} {some(deleted)}: deleted"
            raise Rejection(409, f"{said}; `everwatch create --restore` brings one back")
    if verb == "stop":
        fix = "pause it, remove its items, or stop the whole entry"
        await lookup.check_whole(connection, live, "stop", fix)
    return names, list(live.values())


async def _not_started(connection: Connection, ids: list[int], body: Order) -> dict[str, int]:
    """Those that the order will not start, as `Ordered` counts them."""
    found = await lookup.by_ids(connection, ids) if body.verb in ("restart", "resume") else []
    paused = [each for each in found if each.paused]
    return {
        "paused": len(paused) * (body.verb == "restart"),
        "ended": sum(each.ended for each in paused) * (body.verb == "resume"),
        "stopped": len(set(body.ids).difference(ids)) + sum(each.stopping for each in found),
    }


@routes.post("/v1/orders", response_model=Ordered)
async def order(manager: TheManager, body: Order) -> Any:
    """Give one order to the named or the selected observers, all or nothing."""
    selector = _selector(body)
    async with manager.ordering() as changes:
        names, ids = await _chosen(changes.connection, body, body.verb)
        idle = await _not_started(changes.connection, ids, body)
        changed = await changes.order(ids, body.verb)
        if body.verb == "stop":
            coming = await rollouts.may_create(changes.connection, selector) if selector else ()
            await rollouts.make_way(changes.connection, {*names, *coming}, refuse=False)
    return {"names": names, "changed": changed, **idle}


@routes.post("/v1/downgrade", response_model=Ordered)
async def downgrade(manager: TheManager, body: Downgrade) -> Any:
    """Let an earlier version of their kind have the state of the named or selected observers."""
    async with manager.ordering() as changes:
        names, ids = await _chosen(changes.connection, body, "downgrade")
        return dict(Ordered(names=names, changed=await changes.downgrade(ids, body.to)))


@routes.delete("/v1/observers/{name}", response_model=Observer)
async def stop(manager: TheManager, name: str) -> Any:
    """Stop an observer for good. Stopping it again changes nothing."""
    async with manager.ordering() as changes:
        id = await lookup.one(changes.connection, name)
        names, ids = await _chosen(changes.connection, Selection(ids=[id]), "stop")
        await changes.order(ids, "stop")
        await rollouts.make_way(changes.connection, {name, *names}, refuse=False)
    for view in await views.by_ids(manager, [id]):
        return view
    raise lookup.unknown([name])


@routes.post("/v1/progress", response_model=Progress)
async def progress(manager: TheManager, body: Selection) -> Any:
    """How far the observers are with their last orders. It changes nothing."""
    selector, names = _selector(body), list(dict.fromkeys(body.names))
    async with manager.reads.connection() as connection:
        if body.ids:
            groups = await listing.PROGRESS_OF_IDS.fetch(connection, ids=body.ids)
            if sum(group["count"] for group in groups) < len(set(body.ids)):
                await lookup.by_ids(connection, body.ids)
        elif selector is None:
            groups = await listing.PROGRESS_OF_NAMED.fetch(connection, names=names)
        else:
            groups = await listing.PROGRESS_OF_SELECTED.fetch(connection, **selector._asdict())
        if sum(group["count"] for group in groups) < len(names):
            await _named(connection, names)
    # Those that have failed first, then those that are failing.
    odd = [g for g in groups if g["pending"] or g["failing"] or g["status"] == "retrying"]
    odd.sort(key=lambda group: (group["pending"], group["status"]))
    ids = [id for group in odd for id in group["ids"]][:EXAMPLES]
    examples = await views.by_ids(manager, ids) if ids else []
    statuses: Counter[str] = Counter()
    for group in groups:
        statuses[group["status"]] += 0 if group["pending"] else group["count"]
    return {
        "statuses": dict(+statuses),
        "failing": sum(group["count"] for group in odd if not group["pending"]),
        "pending": sum(group["count"] for group in groups if group["pending"]),
        "examples": sorted(examples, key=lambda view: ids.index(view.id)),
    }
