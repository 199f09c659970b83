"""Where the observers that are called run, or why they cannot be called."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Double, cast, extract, func, select

from everwatch.common.model import call_errors as errors
from everwatch.common.postgres.database import Database
from everwatch.common.postgres.tables import observers
from everwatch.manager.store.queries import Query, among
from everwatch.manager.util.problems import shown

o = observers.c


class Place(NamedTuple):
    id: int
    epoch: int
    service: int


class Found(NamedTuple):
    id: int
    epoch: int
    owner: int | None
    status: str
    reason: str
    wanted: str
    ordered: bool
    twin: int | None
    # Seconds since its status changed.
    age: float

    @property
    def place(self) -> Place | None:
        return None if self.owner is None else Place(self.id, self.epoch, self.owner)


_age = cast(extract("epoch", func.now() - o.changed_at), Double)
_columns = (_age if name == "age" else o[name] for name in Found._fields)
_FOUND = Query(select(o.name, *_columns).where(among(o.name, "names"), o.grave == 0))


async def find(database: Database, names: Iterable[str]) -> dict[str, Found]:
    rows = await _FOUND.fetch(database, names=[name for name in names if "\0" not in name])
    return {name: Found(*rest) for name, *rest in rows}


def destination(name: str, row: Found | None) -> Place | errors.CallError:
    if row is None or row.wanted == "stop":
        said = f"no observer is named {shown(name)!r}; see `everwatch list --all`"
        return errors.UnknownObserver(said)
    if row.twin is not None:
        said = f"{name} has `standby`: its two copies share no state, so neither takes calls"
        return errors.CallError(said)
    if row.status == "group":
        return errors.CallError(f"{name} is a group; call one of its observers, such as {name}.1")
    if row.wanted == "pause":
        return errors.Paused(f"{name} is paused; `everwatch resume` starts it again")
    return row.place if row.place and not row.ordered else absence(name, row)


def absence(name: str, row: Found) -> errors.CallError:
    """Of one that is meant to run, and does not."""
    if row.ordered or row.status in ("created", "processing"):
        why = row.reason if row.status == "created" else "its attempt is ending"
        return errors.Moving(f"{name} is moving or starting ({why}); try again")
    return errors.NotRunning(f"{name} is {row.status}: {row.reason}")
