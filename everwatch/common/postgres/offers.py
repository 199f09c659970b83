"""Reads what services offer, and what observers need."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from everwatch.common.model.offers import Need, Offer
from everwatch.common.model.placement import Member
from everwatch.common.model.spec import KindInfo
from everwatch.common.postgres.database import Connection, Database, statements
from everwatch.common.util.loops import chunks

SQL = statements(__file__)
KEPT = 64

# By a service's `code`, which is the hash of what it registered.
_known: dict[str, dict[str, Offer]] = {}


def record(infos: Iterable[str]) -> tuple[str, str]:
    """A service's `code` and `offers`, given its kinds as JSON."""
    offers = f"[{','.join(infos)}]"
    return hashlib.sha256(offers.encode()).hexdigest()[:32], offers


async def of(source: Connection | Database, service: int, code: str) -> Mapping[str, Offer]:
    """A service's offers, by kind."""
    if code not in _known:
        rows = await source.fetch(SQL["of_service"], service)
        if not rows:
            return {}
        if len(_known) >= KEPT:
            del _known[next(iter(_known))]
        infos = map(KindInfo.model_validate, msgspec.json.decode(rows[0][0]))
        _known[code] = {info.name: Offer(info) for info in infos}
    return _known[code]


def sole_digests(offered: Iterable[Mapping[str, Offer]]) -> list[str]:
    """Of the kinds that all these services have alike, if they have them."""
    digests: dict[str, set[str]] = {}
    for kinds in offered:
        for kind, offer in kinds.items():
            digests.setdefault(kind, set()).add(offer.digest)
    return [min(each) for each in digests.values() if len(each) == 1]


async def needs(
    source: Connection | Database, ids: Sequence[int], members: Iterable[Member]
) -> dict[int, Need]:
    """Enough about these observers to judge them for these members."""
    sole = sole_digests(member.kinds for member in members)
    found: dict[int, Need] = {}
    for chunk in chunks(ids, 2500):
        found |= {id: Need(*rest) for id, *rest in await source.fetch(SQL["needs"], chunk, sole)}
    return found
