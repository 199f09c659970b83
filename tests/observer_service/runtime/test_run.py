"""`everwatch run`, and how kinds are found."""

import asyncio
import json
import signal
import subprocess

import pytest

from tests.harness import eventually
from tests.harness.nodes import EVERWATCH, environment

KINDS = """
import asyncio, signal, threading, time
from pydantic import BaseModel
from everwatch import Fatal, observer

class Params(BaseModel):
    n: int = 1
    key: str = ""

@observer(finite=True)
async def count(ctx, params: Params):
    ctx.log.info("key %s", params.key)
    for n in range(params.n):
        await ctx.commit({"n": n}, [("n", n)])
    if params.key:
        raise Fatal(f"refused {params.key}")

@observer()
async def buggy(ctx):
    ctx.state["missing"]

@observer()
async def idle(ctx):
    try:
        await ctx.emit("ready", None)
        await asyncio.Event().wait()
    finally:
        await ctx.commit({}, [("goodbye", None)])

@observer()
async def grabs(ctx):
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, print, "taken")
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_IGN)
    await idle(ctx)

@observer(finite=True)
async def leaks(ctx):
    threading.Thread(target=lambda: time.sleep(600), daemon=True).start()

@observer()
async def blocks(ctx):
    print("ready", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "mine.py").write_text(KINDS)

    def start(*arguments, **env):
        return subprocess.Popen(
            [*EVERWATCH, "run", *arguments],
            cwd=tmp_path,
            env=environment() | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


@pytest.fixture
def plugin(tmp_path):
    """The variables under which a package with an entry point counts as installed."""
    info = tmp_path / "site" / "acme-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[everwatch.observers]\nacme = acme_kinds\n")
    (info.parent / "acme_kinds.py").write_text(KINDS)
    return {"PYTHONPATH": f"{info.parent}:{environment().get('PYTHONPATH', '')}"}


def test_events_go_to_standard_output_and_logs_to_standard_error(start):
    process = start("count", "--import", "mine.py", "-p", "n=3", "--name", "c")
    out, err = process.communicate()
    events = [json.loads(line) for line in out.splitlines()]
    assert [(e["topic"], e["data"], e["source"]) for e in events] == [
        ("n", n, "c") for n in range(3)
    ]
    assert json.loads(err.splitlines()[0])["observer"] == "c"
    assert process.returncode == 0


def test_a_failure_is_1_and_shows_no_secret(start):
    process = start(
        "count", "--import", "mine", "-p", "key=${secret:k}", EVERWATCH_SECRET_K="s3cret"
    )
    _, err = process.communicate()
    assert (process.returncode, "refused ***" in err, "s3cret" in err) == (1, True, False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("kind", ["idle", "grabs"])
def test_an_interrupt_lets_it_clean_up(start, kind, number):
    out, err, process = interrupt(start(kind, "--import", "mine.py"), number)
    assert (process.returncode, json.loads(out)["topic"], err) == (0, "goodbye", "")


@pytest.mark.slow
def test_an_interrupt_ends_a_blocked_observer_and_says_where(start):
    _, err, process = interrupt(start("blocks", "--import", "mine.py"), signal.SIGINT)
    assert (process.returncode, "in blocks" in err) == (1, True)


def test_the_stack_of_a_stuck_thread_is_printed_in_lines(start, tmp_path):
    hasty = "from everwatch.observer_service.runtime import standalone; standalone.STOP_GRACE = 0.2"
    (tmp_path / "hasty.py").write_text(hasty)
    _, err = start("leaks", "--import", "mine.py", "--import", "hasty.py").communicate()
    assert "error: leaks has left a thread running" in err
    assert "in <lambda>\n    threading.Thread(" in err


def interrupt(process, number):
    try:
        assert "ready" in process.stdout.readline()
        process.send_signal(number)
        return *process.communicate(timeout=30), process
    finally:
        process.kill()


def test_it_ends_quietly_when_its_reader_has_seen_enough(start):
    with start("count", "--import", "mine.py", "-p", "n=100000000") as process:
        process.stdout.readline()
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["websockt"], "did you mean 'websocket'"),
        (["websocket", "-p", "uri=x"], "did you mean 'url'"),
        (["websocket"], "url: required"),
        (["x", "--import", "missing.py"], "cannot import missing.py"),
        (["x", "--import", "own/plain.py"], "plain.py, line 2"),
        (["x", "--import", "own/json.py"], "rename the file"),
    ],
)
def test_mistakes_are_named(start, tmp_path, arguments, hint):
    (tmp_path / "own").mkdir()
    for name in ("own/plain.py", "own/json.py"):
        (tmp_path / name).write_text("import everwatch\neverwatch.observer()(lambda ctx: 1)\n")
    process = start(*arguments)
    _, err = process.communicate()
    assert (process.returncode, hint in " ".join(err.split())) == (1, True), err
    assert "Traceback" not in err


def test_a_bug_shows_its_traceback(start):
    with start("buggy", "--import", "mine.py") as process:
        first = json.loads(process.stderr.readline())["message"]
        process.terminate()
    assert 'ctx.state["missing"]' in first


def test_a_plugin_needs_no_import(start, plugin):
    out, _ = start("count", **plugin).communicate()
    assert json.loads(out)["topic"] == "n"


async def test_a_service_offers_a_plugins_kinds(fleet, plugin):
    await asyncio.gather(fleet.manager(), fleet.service("a", env=plugin))
    await fleet.client.create("c", "count", {"n": 3})

    async def completed():
        return (await fleet.client.show("c")).status == "completed"

    await eventually(completed)
    assert await fleet.client.state("c") == {"n": 2}
