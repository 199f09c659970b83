"""A group keeps `NAME.1`, `NAME.2`, ... for its observers, also those that it has yet to make."""

from collections.abc import Mapping

from everwatch.common.api import FieldError
from everwatch.common.postgres.database import Connection
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.util.loops import chunks
from everwatch.manager.planning.dealing import group_of
from everwatch.manager.planning.plan import Plan
from everwatch.manager.store import kin
from everwatch.manager.util.problems import MAX_ERRORS, invalid


async def check(connection: Connection, plan: Plan, positions: Mapping[str, int]) -> None:
    """Refuse new entries whose names clash with a group's."""
    new = [step.entry for step in plan.steps if step.action == "create"]
    groups = {entry.name for entry in new if entry.per_observer}
    wanted = {entry.name: group for entry in new if (group := group_of(entry.name))}
    clashes = {}
    for name in groups:
        for (other,) in await kin.NAMESAKE.fetch(connection, name=name):
            said = f"a group names its observers {name}.1, {name}.2, ..., and {other!r} exists"
            clashes[name] = f"{said}; stop that, or choose another name"
    for chunk in chunks(list({*wanted.values()} - groups), CHUNK):
        groups |= {name for (name,) in await kin.GROUPS.fetch(connection, names=chunk)}
    for name, group in wanted.items():
        if group in groups:
            clashes[name] = f"the group {group!r} keeps this name for its observers; choose another"
    if clashes:
        errors = [
            FieldError(entry=positions[name], name=name, field="name", message=clashes[name])
            for name in sorted(clashes, key=positions.__getitem__)[:MAX_ERRORS]
        ]
        raise invalid(errors, 409)
