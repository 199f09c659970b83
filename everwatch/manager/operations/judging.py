"""Judges the parameters that a kind's rules alone did not accept.

An entry is accepted if it is unchanged, or if any live service's code takes it. Where that has
validators of its own, the service is asked. Without an answer the entry is accepted, since no
service starts what its model refuses.
"""

from collections.abc import Mapping, Sequence
from copy import copy

from everwatch.common.fleet.questions import Asker
from everwatch.common.model.checking import Fault
from everwatch.common.model.offers import Offer, params_of
from everwatch.common.model.rules import UNSURE
from everwatch.manager.core.manager import Manager
from everwatch.manager.planning.drafts import Draft
from everwatch.manager.planning.plan import Plan
from everwatch.manager.store import lookup
from everwatch.manager.util.pacing import pieces

# A validator may look at its machine, so a refusal is put to so many services with that code.
OPINIONS = 3

Refused = dict[bytes, list[Fault]]


async def changing(manager: Manager, drafts: Mapping[int, Draft]) -> dict[int, Draft]:
    """Those that would be created or updated, with what is masked put back."""
    async with manager.reads.connection() as connection:
        stored = await lookup.stored(connection, [draft.name for draft in drafts.values()])
    found = {}
    async for piece in pieces(list(drafts)):
        for at in piece:
            draft, plan = copy(drafts[at]), Plan(manager.catalog.secret_schemas)
            # What it objects to, the real plan refuses.
            plan.consider(0, draft, stored.get(draft.name))
            if any(step.action != "relabel" for step in plan.steps):
                found[at] = draft
    return found


async def judge(manager: Manager, drafts: Mapping[int, Draft]) -> dict[int, list[Fault]]:
    """The faults of those that are refused, by position."""
    changed: dict[tuple[str, str], dict[int, bytes]] = {}
    for at, draft in (await changing(manager, drafts)).items():
        changed.setdefault((draft.kind, draft.pool), {})[at] = params_of(draft.spec)
    faults: dict[int, list[Fault]] = {}
    for (kind, pool), entries in changed.items():
        refused = await _by_every_offer(manager, kind, pool, list(set(entries.values())))
        faults |= {at: refused[params] for at, params in entries.items() if params in refused}
    return faults


async def _by_every_offer(manager: Manager, kind: str, pool: str, rest: list[bytes]) -> Refused:
    """What all refuse, with the faults of the offer that came closest."""
    refused: Refused = {}
    for offer, services in manager.catalog.offers(kind, pool):
        found = await _by_offer(manager, offer, services, rest)
        refused = {p: min(refused.get(p, faults), faults, key=len) for p, faults in found.items()}
        rest = list(refused)
    return refused


async def _by_offer(
    manager: Manager, offer: Offer, services: Sequence[int], given: list[bytes]
) -> Refused:
    refused: Refused = {}
    unsure = []
    async for piece in pieces(given):
        for params in piece:
            faults = offer.faults(params)
            if certain := [fault for fault in faults if fault.certain]:
                refused[params] = certain
            elif any(fault.type == UNSURE for fault in faults):
                unsure.append(params)
    said: Refused = {}
    for service in services[:OPINIONS]:
        said |= await Asker(manager.writes, manager.publisher).ask(service, offer.info.name, unsure)
        unsure = [params for params in unsure if said.get(params) != []]
    return refused | {params: faults for params, faults in said.items() if faults}
