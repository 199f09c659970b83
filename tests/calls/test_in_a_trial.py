"""Handlers, with no servers."""

import asyncio
import json
import os
import random
import re
import shlex
import signal
import subprocess
from decimal import Decimal

import pytest

import everwatch
from everwatch.common.model import calls
from everwatch.testing import Trial
from tests.calls.kinds import desk, plain_desk
from tests.harness.nodes import EVERWATCH, ROOT, environment


@pytest.mark.parametrize("how", ["value", "fatal", "exit", "cancel"])
async def test_a_handlers_error_is_the_callers_alone_and_is_masked(how):
    secret = {"token": "hunter2-hunter2"}
    async with Trial(desk, {"token": "${secret:token}"}, secrets=secret) as trial:
        with pytest.raises(everwatch.HandlerError, match=r"no luck with \*\*\*$"):
            await trial.call("fail", how)
        assert await trial.call("count") == 1
        assert (trial.status, trial.errors) == ("processing", [])
        assert "hunter2" not in "".join(trial.logs)


async def test_a_handler_ends_with_its_attempt():
    async with Trial(desk, expect=OSError) as trial:
        assert await trial.call("first", 1) == 1
        slow = asyncio.create_task(trial.call("slow", 60))
        await asyncio.sleep(0)
        await trial.call("end", False)
        with pytest.raises(everwatch.Interrupted):
            await slow
        await trial.until(lambda: trial.errors and trial.status == "processing")
        with pytest.raises(everwatch.UnknownMethod):
            await trial.call("first", timeout=0.1)


async def test_limits():
    async with Trial(desk) as trial:
        with pytest.raises(everwatch.CallError, match="the limit is 1048576"):
            await trial.call("echo", "x" * calls.MAX_BYTES)
        with pytest.raises(everwatch.HandlerError, match="the limit is 1048576"):
            await trial.call("odd", calls.MAX_BYTES)
        with pytest.raises(everwatch.HandlerError, match="the reply is not JSON"):
            await trial.call("odd", 0)
        for timeout in (0, -1, 301, float("nan"), None):
            with pytest.raises(everwatch.CallError, match="300 seconds at most"):
                await trial.call("echo", timeout=timeout)
        many = [trial.call("slow", 0.05) for _ in range(calls.MOST_AN_OBSERVER + 1)]
        *taken, last = await asyncio.gather(*many, return_exceptions=True)
        assert set(taken) == {None}
        assert isinstance(last, everwatch.Busy)


async def test_a_call_behind_a_blocking_one_is_not_begun_late(tmp_path):
    async with Trial(desk, {"notes": str(notes := tmp_path / "notes")}) as trial:
        await trial.call("echo")
        both = trial.call("block", 0.2), trial.call("work", "late", timeout=0.1)
        _, late = await asyncio.gather(*both, return_exceptions=True)
        assert isinstance(late, everwatch.CallTimeout)
        assert notes.read_text() == "block\n"


async def test_a_plain_function_serves_and_begins_nothing_late(tmp_path):
    async with Trial(plain_desk, {"notes": str(notes := tmp_path / "notes")}) as trial:
        assert everwatch.exact(await trial.call("echo", [Decimal("1.10")]))[0].as_tuple()[2] == -2
        with pytest.raises(everwatch.HandlerError, match="ZeroDivisionError"):
            await trial.call("fail")
        os.kill(pid := await trial.call("pid"), signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED)
        with pytest.raises(everwatch.CallTimeout):
            await trial.call("work", "late", timeout=0.1)
        os.kill(pid, signal.SIGCONT)
        await trial.call("work", "in time")
    assert notes.read_text() == "in time\n"


def test_a_far_clock_is_never_overestimated():
    rng = random.Random(1)
    for _ in range(200):
        offset, rate = rng.uniform(-1e6, 1e6), rng.uniform(1 - calls.DRIFT, 1.1)
        clock, now = calls.FarClock(), 0.0
        for _ in range(20):
            now += rng.expovariate(0.1)
            clock.read(offset + rate * (now - rng.expovariate(100) * rng.choice([1, 1000])), now)
            left = rng.uniform(0, calls.MAX_TIMEOUT)
            assert calls.deadline(clock.at_least(now), left) <= offset + rate * (now + left)


def test_run_makes_the_call_on_the_page(tmp_path):
    page = (ROOT / "docs/calls.md").read_text()
    (tmp_path / "till.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    arguments = shlex.split(re.search(r"`everwatch (run .*?)`", page)[1])
    command = [*EVERWATCH, *arguments, "--call", "add"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert json.loads(done.stdout) == {"method": "add", "reply": {"total": 3}}
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: TypeError")
