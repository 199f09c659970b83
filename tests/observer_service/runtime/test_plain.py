"""Plain `def` observers, in trials and on a fleet."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import psutil
import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from pydantic import BaseModel

from everwatch import Fatal, RetryAfter, observer, retry
from everwatch.cli.local.process import is_alive
from everwatch.observer_service.api.calls.health import SETTLE
from everwatch.observer_service.runtime import standalone
from everwatch.testing import Trial
from tests.harness import eventually

KINDS = "tests.observer_service.runtime.plain_kinds"


class Page(BaseModel):
    url: str


@observer(subscribes=["add"])
def plain_adder(ctx):
    for event in ctx.inbox():
        total = ctx.state.get("total", 0) + event.data
        ctx.commit({"total": total}, (("sum", total) for _ in range(1)), ack=event)


async def test_state_and_inbox_survive_a_crash():
    async with Trial(plain_adder, state={"total": 1}) as trial:
        trial.crash_after_commit()
        trial.deliver("add", 2)
        trial.deliver("add", 4)
        await trial.until(lambda: trial.state == {"total": 7})
        assert (trial.data("sum"), trial.epoch) == ([3, 7], 2)


@observer(finite=True)
def plain_threads(ctx):
    def send(thread):
        for number in range(50):
            ctx.emit(f"from.{thread}", number)

    ctx.acquire("api", cost=2)
    ctx.hide("a-token-from-a-login")
    ctx.log.warning("using %s", "a-token-from-a-login")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, "abcd"))
    with pytest.raises(ValueError, match="topic"):
        ctx.emit("no spaces!" * 100, 1)
    assert ctx.shared(list) is ctx.shared(list)
    ctx.commit({"seen": [ctx.name, ctx.epoch, ctx.attempt, dict(ctx.state), "x" in ctx.state]})


async def test_any_thread_may_use_ctx():
    async with Trial(plain_threads) as trial:
        assert await trial.finished() == "completed"
    assert [trial.data(f"from.{thread}") for thread in "abcd"] == [list(range(50))] * 4
    assert trial.state == {"seen": ["trial", 1, 1, {}, False]}
    assert (trial.acquired, trial.logs) == ([("api", 2)], ["using ***"])


@observer()
def plain_member(ctx):
    for added, removed in ctx.item_changes():
        with ctx.warming_up():
            ctx.emit("change", [sorted(added), sorted(removed), sorted(ctx.items)], id="an-id")


async def test_items_and_blocks_come_along():
    async with Trial(plain_member, items=["a", "b"]) as trial:
        await trial.until(lambda: trial.events)
        trial.remove_items("a")
        await trial.until(lambda: len(trial.events) == 2)
    assert trial.data() == [[["a", "b"], [], ["a", "b"]], [[], ["a"], ["b"]]]


@observer()
def plain_poller(ctx, params: Page):
    try:
        while True:
            ctx.emit("page", requests.get(params.url).text)
    finally:
        ctx.emit("cleaned", os.getpid())


async def test_a_stall_interrupts_a_blocking_call_and_runs_its_cleanup():
    pages = iter(["first"])

    async def page(_):
        return web.Response(text=next(pages, None) or await asyncio.Future())

    app = web.Application()
    app.router.add_get("/", page)
    async with Server(app) as server:
        params = {"url": str(server.make_url("/"))}
        async with Trial(plain_poller, params, stall_after=1) as trial:
            await trial.until(lambda: trial.errors)
    assert (trial.data("page"), type(trial.errors[0]).__name__) == (["first"], "Stalled")
    assert trial.data("cleaned")
    assert not any(map(psutil.pid_exists, trial.data("cleaned")))


@observer(retry=retry(never=[requests.HTTPError]))
def plain_failures(ctx):
    class Local(requests.HTTPError):
        def __init__(self, code, lock):
            super().__init__(f"code {code}")
            self.lock = lock

    match ctx.attempt:
        case 1:
            raise RetryAfter(30, "slow down")
        case 2:
            os._exit(7)
        case 3:
            raise ExceptionGroup("several", [FileNotFoundError(2, "gone", "name")])
    raise RuntimeError("wrapped") from Local(401, threading.Lock())


async def test_errors_keep_their_types_texts_and_causes():
    async with Trial(plain_failures, expect=Exception) as trial:
        assert await trial.finished() == "failed"
    wait, crash, group, last = trial.errors
    assert (str(wait), trial.delays[0] >= 30) == ("slow down", True)
    assert str(crash) == "its process ended with exit status 7"
    assert group.exceptions[0].filename == "name"
    assert (str(last), str(last.__cause__)) == ("wrapped", "code 401")
    assert "in plain_failures" in last.__notes__[0]


@observer()
def plain_deaf(ctx):
    ctx.emit("pid", os.getpid())
    while True:
        try:
            time.sleep(3600)
        except BaseException:
            ctx.emit("ignored", None)


async def test_one_that_does_not_end_is_killed(monkeypatch):
    monkeypatch.setattr(standalone, "STOP_GRACE", 2.0)
    async with Trial(plain_deaf) as trial:
        (pid,) = await trial.until(lambda: trial.data("pid"))
    assert not psutil.pid_exists(pid)


@observer()
def plain_fatal(ctx):
    raise Fatal("the key is revoked")


async def test_fatal_gives_up():
    async with Trial(plain_fatal, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
        assert trial.reason.startswith("the key is revoked")


async def shown(fleet, name, text):
    async def says():
        return text in (await fleet.client.show(name)).reason

    await eventually(says)


async def state(fleet, name, key):
    async def stored():
        found = await fleet.client.state(name)
        return key in found and found

    return await eventually(stored)


async def test_on_a_service(fleet):
    await fleet.manager()
    limits = {"stop_grace": 2, "isolated_capacity": 3, "runner_memory": "200MiB"}
    service = await fleet.service("a", imports=[KINDS], **limits)
    client, journal = fleet.client, fleet.journal
    await client.create("one", "sleeper", {})
    await client.create("two", "sleeper", {}, isolation="shared")
    importers = {(await state(fleet, name, "importer"))["importer"] for name in ("one", "two")}
    assert [step.status for step in await client.history("two")].count("processing") == 1
    runners = {psutil.Process(run.pid).parent() for run in journal.running().values()}
    assert len(runners) == 2
    assert {runner.ppid() for runner in runners} == importers

    await client.create("deaf", "unruly", {})
    await eventually(lambda: "deaf" in journal.running())
    await client.create("extra", "unruly", {"way": "segfault"})
    await shown(fleet, "extra", "isolated_capacity")
    await client.stop("deaf")
    await shown(fleet, "extra", "its process died of SIGSEGV")
    assert "deaf" not in journal.running()
    await client.stop("extra")
    await client.create("hungry", "unruly", {"way": "eat"})
    await shown(fleet, "hungry", "memory limit")
    await client.stop("hungry")

    # Its runners outlive the fork server, and the next one gets a new server.
    os.kill(importers.pop(), signal.SIGKILL)
    await client.restart("one")
    await eventually(lambda: len(journal.starts("one")) == 2)
    assert (await state(fleet, "one", "cleaned"))["cleaned"]
    assert [run.outcome for run in journal.starts("two")] == [None]
    assert "two" in journal.running()
    assert not journal.overlaps()
    family = service.family()
    assert await service.terminate() == 0
    assert not any(map(is_alive, family))


async def test_nothing_outlives_a_killed_or_frozen_supervisor(fleet, tmp_path):
    await fleet.manager()
    first = await fleet.service("a", imports=[KINDS])
    file = tmp_path / "daemon"
    await fleet.client.create("one", "unruly", {"way": "daemon", "file": str(file)})
    daemon = psutil.Process(int(await eventually(lambda: file.exists() and file.read_text())))
    second = await fleet.service("b", imports=[KINDS])

    family = [daemon, *first.family()]
    await first.kill(alone=True)
    await eventually(lambda: not any(map(is_alive, family)))
    run = (await eventually(lambda: fleet.journal.running("b")))["one"]

    process = psutil.Process(run.pid)
    second.freeze()
    await eventually(lambda: not is_alive(process))
    assert not fleet.journal.overlaps()


async def test_forks_share_no_connection_that_the_imports_opened(fleet, tmp_path):
    (tmp_path / "connected.py").write_text("import socket\nENDS = socket.socketpair()\n")
    await fleet.manager()
    service = await fleet.service("a", imports=[KINDS, str(tmp_path / "connected.py")])
    for name in ("one", "two"):
        await fleet.client.create(name, "sleeper", {})
    importers = {(await state(fleet, name, "importer"))["importer"] for name in ("one", "two")}
    assert len(importers) == 2
    assert "leave a connection or a file open" in service.log.read_text()


@observer(finite=True, subscribes=["price"])
def plain_reader(ctx):
    ctx.commit({"digits": str(next(ctx.inbox()).exact)})


async def test_an_event_keeps_its_exact_digits():
    async with Trial(plain_reader) as trial:
        trial.deliver("price", Decimal("1.10000000000000000010"))
        await trial.finished()
    assert trial.state == {"digits": "1.10000000000000000010"}


@observer()
def plain_dialler(ctx):
    if ctx.attempt == 1:
        raise ConnectionError
    with suppress(ConnectionError), ctx.connecting():
        raise ConnectionError
    time.sleep(1.5 * SETTLE)
    ctx.log.info("waited")
    with ctx.connecting():
        ctx.log.info("connected")
    time.sleep(60)


async def test_a_connection_that_failed_is_no_recovery():
    async with Trial(plain_dialler, expect=ConnectionError) as trial:
        await trial.until(lambda: "waited" in trial.logs)
        assert trial.failing
        await trial.until(lambda: not trial.failing)
