"""What authors use works without the calls and modules that `sitecustomize.py` takes away."""

import asyncio
import json
import signal
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.harness.nodes import EVERWATCH, ROOT, environment

LAPTOP = {"PYTHONPATH": f"{ROOT / 'tests/laptop'}:{ROOT}"}

KINDS = """
import asyncio, threading, time
from everwatch import observer

@observer(subscribes=["add"], budget="api")
async def adder(ctx):
    await asyncio.to_thread(time.sleep, 0.01)
    await ctx.emit("ready", None)
    try:
        async for event in ctx.inbox():
            await ctx.commit({"total": ctx.state.get("total", 0) + event.data}, ack=event)
    finally:
        await ctx.emit("goodbye", None)

@observer(finite=True)
async def leaks(ctx):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
"""

TRIAL = """
import asyncio, everwatch.flows, mine
from everwatch import EverwatchError
from everwatch.observer_service.runtime import standalone
from everwatch.testing import Trial

async def main():
    Trial("http", {"url": "http://127.0.0.1/"})
    async with Trial(mine.adder, state={"total": 1}) as trial:
        trial.crash_after_commit()
        trial.deliver("add", 2)
        await trial.drained()
    print(trial.state, trial.epoch)
    standalone.STOP_GRACE = 0.2
    try:
        async with Trial(mine.leaks, expect=EverwatchError) as trial:
            await trial.finished()
    except EverwatchError as error:
        print(error)

asyncio.run(main())
"""

CLIENT = """
import asyncio, everwatch

async def main():
    async with everwatch.Client() as client:
        print((await client.show("t")).status)

asyncio.run(main())
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "mine.py").write_text(KINDS)

    def start(*command, **settings):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = environment(**settings) | LAPTOP
        return subprocess.Popen(command, cwd=tmp_path, env=env, **pipes)

    return start


def test_a_trial(start):
    out, err = start(sys.executable, "-c", TRIAL).communicate()
    assert (out.partition(" running")[0], err) == ("{'total': 3} 2\ntrial has left a thread", "")


def test_run_until_an_interrupt(start):
    with start(*EVERWATCH, "run", "adder", "--import", "mine.py") as process:
        assert "ready" in process.stdout.readline(), process.stderr.read()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, json.loads(out)["topic"], err) == (0, "goodbye", "")


@pytest.mark.parametrize(
    ("command", "said"),
    [("run file", "needs Linux"), ("service", "need Linux"), ("list", "no manager found")],
)
def test_what_cannot_work_says_why(start, command, said):
    assert said in start(*EVERWATCH, *command.split()).communicate()[1]


async def test_the_client_and_remote_commands(fleet, start):
    await asyncio.gather(fleet.manager(), fleet.service("a"))

    async def cli(line, input=None):
        result = await fleet.cli(*line.split(), input=input, env=LAPTOP)
        assert result.returncode == 0, (line, result.stderr)
        return result.stdout

    await cli("create t --kind ticker")
    client = start(sys.executable, "-c", CLIENT, url=fleet.url, token=fleet.token)
    assert await asyncio.to_thread(client.communicate) == ("processing\n", "")
    await cli("apply -f -", await cli("export"))
    for line in ("list", "show t", "services", "publish a.b 1", "stop t"):
        await cli(line)


def test_windows_installs_no_uvloop():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [marker] = (need.marker for need in map(Requirement, needs) if need.name == "uvloop")
    assert [marker.evaluate({"sys_platform": name}) for name in ("linux", "win32")] == [True, False]
