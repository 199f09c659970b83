"""Parameters, and the loop that commits lines together with how far their files were read."""

import asyncio
import glob
import os
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from everwatch.common.model import topics
from everwatch.common.util.units import Duration
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.api.kinds import Body
from everwatch.observer_service.builtin.access import Folders
from everwatch.observer_service.builtin.file.follower import Batch, Follower
from everwatch.observer_service.builtin.file.log import Scene
from everwatch.observer_service.builtin.file.state import Store
from everwatch.observer_service.builtin.file.track import Format
from everwatch.observer_service.builtin.lines import LineParams


def _check_encoding(name: str) -> str:
    try:
        "\n".encode(name).decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding, such as cp1252 or utf-16") from None
    return name


class Params(LineParams):
    path: str = Field(min_length=1, description="A file or a glob, on the service's machine.")
    start: Literal["beginning", "end"] = Field(
        "beginning", description="Where to read from the very first time."
    )
    every: Duration = Field(0.5, gt=0, description="Between two looks at a file that is quiet.")
    encoding: Annotated[str, AfterValidator(_check_encoding)] = Field(
        "utf-8", description="Such as cp1252, shift_jis or utf-16."
    )


def within(folders: Folders) -> Body:
    async def file(ctx: Context, params: Params) -> None:
        """Follow files through rotation and truncation, and send an event for each line."""
        store = Store(lambda path: ctx.mask(path, shortest=1))
        follower, changes = await asyncio.to_thread(_prepare, ctx, params, folders, store)
        try:
            if changes:
                batch = await asyncio.to_thread(follower.begin)
                await _send(ctx, params, follower, batch, changes | store.changes(batch.touched))
            follower.since, follower.from_end = ctx.state["since"], False
            while True:
                batch = await asyncio.to_thread(follower.read)
                await _send(ctx, params, follower, batch, store.changes(batch.touched))
                if not batch.busy:
                    await asyncio.sleep(params.every)
        finally:
            asyncio.get_running_loop().run_in_executor(None, follower.close)

    return file


def _prepare(
    ctx: Context, params: Params, folders: Folders, store: Store
) -> tuple[Follower, dict[str, Any]]:
    path, state = Path(params.path).absolute(), dict(ctx.state)
    same = state.get("path") == ctx.mask(params.path, shortest=1)
    # A file may really be called app[1].log, and it stays so while it is rotated.
    literal = same and bool(state.get("literal") or state.get("position", {}).get("inode"))
    is_glob = glob.has_magic(params.path) and not (literal or os.path.lexists(path))
    folders.check(Path(*takewhile(lambda p: not (is_glob and glob.has_magic(p)), path.parts)))
    scene = Scene(folders, Format(params.max_line, params.encoding))
    follower = Follower(scene, str(path), is_glob=is_glob)
    follower.from_end = params.start == "end" and not same
    changes = store.load(follower, state, params.path)
    if "since" in changes:
        changes["literal"] = not is_glob
    else:
        follower.since = state["since"]
    return follower, changes


async def _send(
    ctx: Context, params: Params, follower: Follower, batch: Batch, changes: dict[str, Any]
) -> None:
    def text(value: str) -> str:
        return ctx.mask(os.fsencode(value).decode(errors="replace"), shortest=1)

    for warning in batch.warnings:
        ctx.log.warning("%s", text(warning))
    events: list[tuple[str, Any]] = []
    for gap in batch.gaps:
        data = {"event": "gap", "path": text(gap.path), "reason": text(gap.reason)}
        ctx.log.warning("lines of %s may be lost: %s", data["path"], data["reason"])
        # Not under the topic of the lines, whose subscribers expect a line in every event.
        events.append((topics.gap("file", ctx.name), data))
    topic = params.topic_for("file", ctx.name)
    for path, lines in batch.lines:
        events += lines.events(ctx, topic, text(path) if follower.is_glob else None)
    if changes or events:
        await ctx.commit(changes, events)
