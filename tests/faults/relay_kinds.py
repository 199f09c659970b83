"""A kind that shows in the journal whether events get through."""

from everwatch import Context, observer
from tests.harness.kinds import journaled


@observer()
async def listener(ctx: Context) -> None:
    """Ticks for each event in its inbox."""
    with journaled(ctx) as tick:
        async for _ in ctx.inbox():
            tick()
