"""When a copy is failing, and what `ctx.report` shows."""

import asyncio
import time
from contextlib import suppress

from everwatch.observer_service.api.calls import health
from everwatch.testing import Trial
from tests.harness import throughout
from tests.observer_service.runtime.test_copy import forever, kind


async def test_a_report_is_the_masked_reason_and_only_another_ends_it():
    well = asyncio.Event()

    @kind(retry={"reset_after": 0.05})
    async def bot(ctx):
        ctx.hide("s3cret-token")
        await asyncio.to_thread(ctx.report, "s3cret-token\nwas revoked", ok=False)
        while not well.is_set():
            ctx.beat()
            await asyncio.sleep(0.01)
        ctx.report("polling")
        await forever()

    async with Trial(bot) as trial:
        await trial.until(lambda: trial.failing)
        assert (trial.status, trial.reason) == ("processing", "*** was revoked")
        await throughout(lambda: trial.failing, 0.2)
        well.set()
        await trial.until(lambda: not trial.failing)
        assert trial.reason == "polling"


async def test_a_plain_function_reports_too():
    @kind()
    def bot(ctx):
        while True:
            ctx.report("revoked", ok=False)
            time.sleep(0.01)

    async with Trial(bot) as trial:
        await trial.until(lambda: (trial.failing, trial.reason) == (True, "revoked"))


async def test_reports_in_a_loop_are_paced_and_the_last_one_counts(monkeypatch):
    @kind()
    async def chatty(ctx):
        for n in range(10_000):
            ctx.report(f"message {n}", ok=n % 2 == 0)
        await forever()

    monkeypatch.setattr(health, "WORD_EVERY", 0.2)
    told = []
    async with Trial(chatty) as trial:
        handle = trial._run.handle
        trial._run.handle = lambda message: (told.append(message), handle(message))
        await trial.until(lambda: trial.reason == "message 9999")
        assert trial.failing
    assert len(told) < 20


async def test_a_quiet_one_that_times_out_must_outlast_that():
    @kind(retry={"reset_after": 0.05, "jitter": 0})
    async def hanging(ctx):
        async with asyncio.timeout(0.2 if ctx.attempt < 4 else None):
            await forever()

    async with Trial(hanging, expect=TimeoutError) as trial:
        await trial.until(lambda: len(trial.delays) == 3)
        assert [round(delay) for delay in trial.delays] == [1, 2, 4]
        await trial.until(lambda: "attempt 4 has not worked yet" in trial.reason)
        await trial.until(lambda: (trial.failing, trial.reason) == (False, "running"))


async def test_data_ends_the_failing_but_not_an_event_that_comes_with_the_error():
    @kind()
    async def flaky(ctx):
        await ctx.emit("attempt", ctx.attempt)
        if ctx.attempt < 5:
            await asyncio.sleep(0.02)
            raise OSError("refused")
        await forever()

    async with Trial(flaky, expect=OSError) as trial:
        await trial.until(lambda: trial.failing)
        await trial.until(lambda: not trial.failing)
        assert trial.data()[-1] == 5


async def test_a_first_connection_that_fails_is_not_running_until_there_is_data():
    data = asyncio.Event()

    @kind()
    async def dialler(ctx):
        with suppress(ConnectionError), ctx.connecting():
            raise ConnectionError
        await data.wait()
        ctx.beat()
        await forever()

    async with Trial(dialler) as trial:
        await trial.until(lambda: trial.reason == "connecting", timeout=5)
        await throughout(lambda: trial.status == "created", 1.5 * health.SETTLE)
        data.set()
        await trial.until(lambda: (trial.status, trial.reason) == ("processing", "running"))


async def test_once_it_has_had_data_only_a_slow_connection_is_shown(monkeypatch):
    @kind()
    async def dialler(ctx):
        ctx.beat()
        with ctx.connecting():
            await asyncio.sleep(2 * health.SLOW_FIRST_CONNECTION)
        with ctx.connecting():
            ctx.log.info("again")
            await forever()

    monkeypatch.setattr(health, "SLOW_CONNECTION", 0.5)
    async with Trial(dialler) as trial:
        await trial.until(lambda: trial.status == "created" and trial.reason)
        assert (trial.reason, trial.logs) == ("reconnecting", ["again"])
