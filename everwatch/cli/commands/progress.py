"""`--wait`: what each command waits for, and the bar that shows how far it is."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from everwatch.cli.client.errors import Unfinished
from everwatch.cli.output import cause

if TYPE_CHECKING:
    from everwatch.cli.client.client import Client
    from everwatch.common import api

DEFAULT_TIMEOUT = 60.0
# An observer counts as running from its claim on, so give a failing start the time to show.
STEADY = 0.5


def _limit(timeout: float | None) -> float:
    return DEFAULT_TIMEOUT if timeout is None else timeout


@contextmanager
def bar(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yields the function that takes how many are done. Shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    with progress.Progress(title, *columns, console=Console(stderr=True), transient=True) as shown:
        task = shown.add_task("", total=total)
        yield lambda done: shown.update(task, completed=done)


async def observers(
    client: Client, names: Sequence[str], timeout: float | None, *, starting: bool = True
) -> api.Progress:
    with bar("Waiting", len(names)) as show:
        return await client.wait(
            *names,
            timeout=_limit(timeout),
            steady=STEADY if starting and names else 0.0,
            watch=lambda now: show(sum(now.statuses.values()) - now.failing),
        )


async def moved(client: Client, names: Sequence[str], timeout: float | None) -> None:
    """Until each has its new service. One that was failing before need not recover."""
    from everwatch.cli.client.waiting import poll

    def lacks(now: api.Progress) -> str | None:
        if not now.pending:
            return None
        example = "".join(f"; {one.name}: {one.reason}" for one in now.examples[-1:])
        return f"{now.pending} of {len(names)} have not moved{example}"

    with bar("Moving", len(names)) as show:
        fetch = partial(client.progress, *names)
        await poll(fetch, lacks, _limit(timeout), lambda now: show(len(names) - now.pending))


async def rollout(client: Client, id: int, total: int, timeout: float | None) -> None:
    """Without a timeout of its own: each batch has one."""
    with bar("Rolling out", total) as show:
        await client.wait_rollout(
            id, timeout=timeout, watch=lambda now: show(now.applied - now.compensated)
        )


async def drained(client: Client, service: api.Service, timeout: float | None) -> api.Service:
    from everwatch.cli.client.waiting import poll

    async def fetch() -> api.Service:
        for one in await client.services(all=True):
            if one.id == service.id:
                return one
        raise Unfinished(f"service {service.name} has gone")

    def lacks(now: api.Service) -> str | None:
        if now.status == "alive":
            raise Unfinished(f"the drain of {now.name} was undone")
        return f"{now.name} still runs {now.running}: {now.reason}" if now.running else None

    with bar("Draining", service.running) as show:
        return await poll(
            fetch, lacks, _limit(timeout), lambda now: show(service.running - now.running)
        )


async def consumed(client: Client, name: str, ids: set[str], timeout: float | None) -> None:
    """Until the observer has taken these replayed events."""
    from everwatch.cli.client.waiting import poll

    async def fetch() -> int:
        waiting = sum(item.id in ids for item in await client.inbox(name))
        for item in await client.inbox(name, parked=True):
            if item.id in ids:
                raise Unfinished(f"event {item.id} was parked again: {cause(item.error)}")
        return waiting

    def lacks(left: int) -> str | None:
        return f"{left} of {len(ids)} events are still in the inbox" if left else None

    with bar("Replaying", len(ids)) as show:
        await poll(fetch, lacks, _limit(timeout), lambda left: show(len(ids) - left))
