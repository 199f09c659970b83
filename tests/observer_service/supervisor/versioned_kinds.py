"""Two releases of one kind. `RELEASE` says which this service has."""

import asyncio
import os
from contextlib import nullcontext
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator

from everwatch import observer
from tests.harness.kinds import journaled

RELEASE = int(os.environ.get("RELEASE", "2"))


def spoken(language):
    if language not in ("en", "de")[:RELEASE]:
        raise ValueError("not a language of ours")
    return language


class Look(BaseModel):
    size: int = 1


class NewLook(Look):
    colour: str = ""


class Old(BaseModel):
    hello: str = ""
    look: Look = Look()
    language: Annotated[str, AfterValidator(spoken)] = "en"
    count: bool = False


class New(BaseModel):
    greeting: str = ""
    look: NewLook = NewLook()
    language: Annotated[str, AfterValidator(spoken)] = "en"
    count: bool = False
    every: timedelta = timedelta(1)
    tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))] = []


@observer(version=RELEASE)
async def releases(ctx, params: Old if RELEASE == 1 else New):
    with journaled(ctx) if "RELEASE" in os.environ else nullcontext():
        if params.count:
            found = [*ctx.state.get("found", []), ctx.state_version]
            await ctx.commit({"found": found})
            assert ctx.state_version == RELEASE
        await asyncio.Event().wait()


@observer(subscribes=[f"news.{RELEASE}"], budget=f"api-{RELEASE}")
async def news(ctx):
    async for event in ctx.inbox():
        await ctx.commit({event.topic: RELEASE}, ack=event)
