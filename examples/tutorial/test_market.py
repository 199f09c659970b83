import asyncio

from exchange import serving
from market import records, trades

from everwatch.testing import Trial


def test_no_trade_is_lost_or_repeated_in_a_crash():
    async def scenario():
        async with serving() as url, Trial(trades, {"url": url}) as trial:
            trial.crash_before_commit(skip=2)
            await trial.until(lambda: len(trial.events) >= 5)
        assert trial.epoch == 2
        assert [trade["seq"] for trade in trial.data("trade")][:5] == [1, 2, 3, 4, 5]

    asyncio.run(scenario())


def test_only_a_higher_price_is_a_record():
    async def scenario():
        async with Trial(records, state={"high": 100}) as trial:
            for price in (99, 105, 103, 110):
                trial.deliver("trade", {"price": price})
            await trial.drained()
        assert trial.data("record") == [105, 110]

    asyncio.run(scenario())
