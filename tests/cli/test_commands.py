"""The real program, against a real manager and services."""

import asyncio
import json
import os
import pty
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from everwatch import Refused
from tests.harness import eventually
from tests.harness.nodes import EVERWATCH, environment

HOSTILE = "[bold]x[/bold]\x1b[2J\x9b"
KINDS = """
import asyncio, pathlib
from pydantic import BaseModel
from everwatch import Fatal, observer

class Say(BaseModel):
    text: str = ""
    fatal: bool = False

@observer()
async def say(ctx, params: Say):
    while True:
        ctx.log.warning("%s", params.text)
        await ctx.emit("said.it", params.text)
        if params.fatal:
            raise Fatal(params.text)
        await asyncio.sleep(0.1)

@observer(retry={"initial": 0.01, "max": 0.01})
async def picky(ctx):
    async for event in ctx.inbox():
        if not pathlib.Path("mended").exists():
            raise ValueError("not yet")
        await ctx.commit({"got": event.data}, ack=event)
"""


@pytest.fixture
async def cli(fleet):
    """Runs a command on a manager and one service, and checks its exit code."""
    (fleet.folder / "extra.py").write_text(KINDS)
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=["extra.py"], version="v1"))

    async def run(*arguments, code=0, **options):
        result = await fleet.cli(*arguments, **options)
        assert result.returncode == code, result.stderr
        return json.loads(result.stdout) if "json" in arguments else result.stdout + result.stderr

    return run


@asynccontextmanager
async def started(fleet, *arguments, **streams):
    process = await asyncio.create_subprocess_exec(
        *EVERWATCH,
        *arguments,
        env=environment(url=fleet.url, token=fleet.token) | {"TERM": "xterm"},
        cwd=fleet.folder,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def tickers(count, **params):
    return [
        {"name": f"t{n}", "kind": "ticker", "params": params, "labels": {"team": "x"}}
        for n in range(count)
    ]


async def test_an_observers_life(fleet, cli):
    flags = ["-k", "counter", "-p", "note=007", "-p", "every=0.05", "-l", "v=1.10"]
    flags += ["--retry", "max=1m", "--stall-after", "2m"]
    assert await cli("create", "c", *flags, "--wait") == "c is processing on a\n"
    [seen] = await cli("list", "-l", "v=1.10", "-o", "json")
    assert (seen["params"], seen["stall_after"]) == ({"note": "007", "every": 0.05}, 120)
    assert seen["retry"]["max"] == 60
    assert (await cli("list")).splitlines()[1].split()[:4] == ["c", "counter", "processing", "a"]

    assert "pause" in await cli("state", "c", "--set", "count=0", code=1)
    assert await cli("pause", "c", "--wait") == "paused c\n"
    assert not fleet.journal.running()
    edit = ["--set", "count=5000", "--set", "tag=007", "--set", "old=1"]
    await cli("state", "c", *edit)
    assert await cli("state", "c", "--unset", "old", "-o", "json") == {"count": 5000, "tag": "007"}
    await cli("resume", "-l", "v=1.10", "--wait")
    await cli("restart", "c", "--wait")
    assert len(fleet.journal.starts("c")) == 3

    assert await cli("stop", "c", "--wait") == "stopped c\n"
    assert not fleet.journal.running()
    await cli("stop", "c", "--wait")
    assert await cli("list", "-o", "json") == []
    assert "deleted" in await cli("list", "--all")
    assert "resume" in await cli("history", "c")
    await cli("create", "c", *flags, "--restore", "--wait")
    assert (await fleet.client.state("c"))["count"] > 5000


async def test_refusals_and_failed_waits_give_the_reason(fleet, cli):
    assert "did you mean 'ticker'" in await cli("create", "x", "-k", "tiker", code=1)
    assert "params.every" in await cli("create", "x", "-k", "ticker", "-p", "every=soon", code=1)
    assert "nobody" in await cli("show", "nobody", code=1)
    wrong = await cli("list", code=1, env={"EVERWATCH_TOKEN": "not-the-right-one"})
    assert "token" in wrong
    assert "not-the-right-one" not in wrong
    faulty = ["-k", "faulty", "--timeout", "3s", "-p"]
    assert "broken for good" in await cli("create", "f", *faulty, "fault=fatal", code=1)
    assert "broken for good" in await cli("show", "f")
    late = await cli("create", "r", *faulty, "fault=raise", code=1)
    assert "timed out" in late
    assert "broken on purpose" in late
    with pytest.raises(Refused) as caught:
        await fleet.client.apply([*tickers(1), {"name": "b", "kind": "faulty"}])
    assert (caught.value.status, caught.value.errors[0].entry) == (422, 1)


async def test_users_text_stays_text(fleet, cli):
    await fleet.client.create("s", "say", {"text": HOSTILE})
    flags = ["-p", f"text={HOSTILE}", "-p", "fatal=yes", "-l", f"x={HOSTILE}", "--wait"]
    outputs = [await cli("create", "f", "-k", "say", *flags, code=1)]
    await eventually(lambda: _logged(fleet, "s"))
    commands = ["list"], ["show", "f"], ["history", "f"], ["logs", "s"], ["export"]
    for command in (*commands, ["list", "-ojson"], ["tail", "said.*", "-n", "1"]):
        outputs.append(await cli(*command))
    for text in outputs:
        assert "[bold]x[/bold]" in text
        assert not set(text) & {"\x1b", "\x9b"}


async def _logged(fleet, name):
    return (await fleet.client.logs(name)).items


async def test_a_closed_pipe_is_quiet(fleet, cli):
    await fleet.client.create("s", "say")
    for command in (["list"], ["export"], ["logs", "s", "-f"], ["tail", "said.*"]):
        reader, writer = os.pipe()
        os.close(reader)
        async with started(fleet, *command, stdout=writer) as process:
            os.close(writer)
            assert await process.stderr.read() in (b"", b"listening for said.*\n")
            assert await process.wait() == 0


async def test_a_terminal_gets_a_bar_and_completion(fleet, cli):
    await fleet.client.apply(tickers(3))
    ours, theirs = pty.openpty()
    async with started(fleet, "restart", "-l", "team", "--wait", stderr=theirs) as process:
        assert await process.stdout.read() == b"restarted 3 observers\n"
    assert b"3/3" in os.read(ours, 2**16)
    os.close(ours)
    os.close(theirs)
    shell = {"_EVERWATCH_COMPLETE": "complete_bash", "COMP_CWORD": "2"}
    for line, words in (("everwatch stop t", "t0 t1 t2"), ("everwatch kinds tic", "ticker")):
        assert (await cli(env=shell | {"COMP_WORDS": line})).split() == words.split()


async def test_apply_diff_and_prune(fleet, cli):
    def sheet(*rows):
        return "\ufeffOur feeds\r\nName;Kind;Params.Note;Labels.Team\r\n" + "\r\n".join(rows)

    first = sheet("a;ticker;007;x", "b;ticker;no;x", "c;ticker;;x")
    assert await cli("apply", "-f", "-", "--wait", input=first) == "3 created, 0 unchanged\n"
    assert await cli("diff", "-f", "-", input=first) == "3 unchanged\n"

    (fleet.folder / "m.csv").write_text(sheet("a;ticker;7;x", "b;ticker;no;x"))
    prune = ["-f", "m.csv", "--prune", "-l", "team=x"]
    assert (await cli("diff", *prune, code=1)).splitlines() == [
        "~ a (update, restarts it)",
        '    params.note: "007" -> "7"',
        "- c (stop)",
        "1 to update, 1 to prune, 1 unchanged",
    ]
    assert "--max-prune 1" in await cli("apply", *prune, code=1)
    await cli("apply", *prune, "--max-prune", "1", "--wait")
    assert fleet.journal.running().keys() == {"a", "b"}
    assert sorted(run.name for run in fleet.journal.starts()) == ["a", "a", "b", "c"]

    (fleet.folder / "m.yaml").write_text(
        "- {name: fine, kind: ticker}\n"
        "- {name: x, kind: tiker}\n"
        "- {name: y, kind: ticker, params: {every: soon}}\n"
        "- {name: z, kind: ticker, stall_after: never}\n"
    )
    lines = sorted((await cli("apply", "-f", "m.yaml", code=1)).splitlines())
    assert [line.split(": ")[1:4] for line in lines] == [
        ["m.yaml:2", "x", "kind"],
        ["m.yaml:3", "y", "params.every"],
        ["m.yaml:4", "z", "stall_after"],
    ]
    assert len(await fleet.client.list()) == 2


async def test_export_round_trips(fleet, cli):
    options = {"retry": {"intervals": ["1s", 2]}, "subscribes": ["a.*"], "budget": "slow"}
    notes = [
        "007",
        "=1+1$${secret:text}",
        "",
        "wss://me:hunter2@feed.invalid/",
        "${secret:key}",
        "a\r\nb",
    ]
    entries = [
        {"name": f"{n:03}", "kind": "ticker", "params": {"note": note}, "labels": {"A.b": "1.10"}}
        for n, note in enumerate(notes)
    ]
    entries[0] |= options
    entries[4]["secrets"] = ["key"]
    await fleet.client.apply(entries, budgets={"slow": {"rate": "10/s"}})
    for form in ("yaml", "json", "csv"):
        file = fleet.folder / f"out.{form}"
        with file.open("wb") as out:
            async with started(fleet, "export", "-o", form, stdout=out) as process:
                assert await process.wait() == 0
        assert "hunter2" not in file.read_text()
        assert await cli("diff", "-f", file) == "6 unchanged\n"


async def test_a_rollouts_wait_survives_the_manager(fleet, cli):
    manager = next(node for node in fleet.nodes if node.url)
    entries = [
        {"name": f"f{n}", "kind": "faulty", "params": {"fault": "raise", "after": 1000}}
        for n in range(2)
    ]
    await fleet.client.apply(entries)
    entries[0]["params"]["after"], entries[1]["params"]["after"] = 999, 0
    (fleet.folder / "m.json").write_text(json.dumps(entries))
    pacing = ["--batch", "1", "--healthy-for", "2s", "--batch-timeout", "10s"]
    async with started(fleet, "apply", "-f", "m.json", "--rollback", *pacing, "--wait") as process:
        assert b"has begun: 2 to update" in await process.stdout.readline()
        await manager.kill()
        await fleet.manager(port=manager.port)
        assert b"was rolled back" in await process.stderr.read()
        assert await process.wait() == 1
    assert [one.params["after"] for one in await fleet.client.list()] == [1000, 1000]
    assert "rolled_back" in await cli("rollouts")


async def test_services_rebalance_and_drain(fleet, cli):
    await fleet.client.apply(tickers(6))
    await fleet.client.wait(selector="team")
    alone = await cli("services")
    assert alone.splitlines()[1].split()[:5] == ["a", "alive", "default", "v1", "6/100"]
    assert "has NO room" in alone
    await fleet.service("b")
    assert await cli("rebalance", "--dry-run") == "would move 3 from a to b\n"
    await cli("rebalance", "--wait")
    assert len(await fleet.client.list(service="b")) == 3
    await cli("drain", "a", "--wait")
    assert len(await fleet.client.list(service="b")) == 6
    assert (await cli("drain", "a", "--undo", "-o", "json"))["status"] == "alive"
    assert [one["running"] for one in await cli("services", "-o", "json")] == [0, 6]
    assert "ticker" in await cli("kinds")
    assert "every      number  0.1" in await cli("kinds", "ticker")


async def test_publish_tail_and_replay(fleet, cli):
    await cli("create", "p", "-k", "picky", "--subscribe", "order.*", "--wait")
    async with started(fleet, "tail", "order.*", "-n", "1", "-o", "json") as tail:
        await tail.stderr.readline()
        await cli("publish", "order.new", '{"price": 1.5}', "--id", "e1", "--wait")
        assert json.loads(await tail.stdout.read())["data"] == {"price": 1.5}
    await eventually(lambda: fleet.client.inbox("p", parked=True))
    assert "not yet" in await cli("inbox", "p", "--parked")
    again = await cli("inbox", "p", "--replay", "--wait", code=1)
    assert "parked again: ValueError: not yet\n" in again
    (fleet.folder / "mended").touch()
    assert await cli("inbox", "p", "--replay", "--wait") == "replayed 1 event\n"
    assert await fleet.client.state("p") == {"got": {"price": 1.5}}
