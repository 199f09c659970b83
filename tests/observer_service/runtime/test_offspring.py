"""An attempt has ended only when its threads and processes have, and a shared client's have not."""

import asyncio
import multiprocessing
import os
import queue
import resource
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from logging.handlers import QueueListener

import psutil
import pytest
import uvloop

from everwatch import EverwatchError, RetryAfter
from everwatch.cli.local.process import is_alive
from everwatch.observer_service.runtime import standalone
from everwatch.testing import Trial
from tests.observer_service.runtime.test_copy import forever, kind

POOL = ThreadPoolExecutor(2)
# It drops its environment, its session and its parent.
DAEMON = '(env -i setsid sh -c "{} echo \\$\\$ > {}; exec sleep 60" >/dev/null 2>&1 &)'


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(standalone, "STOP_GRACE", 1.5)


THREADS = {
    "to_thread": lambda work: asyncio.ensure_future(asyncio.to_thread(work)),
    "default pool": lambda work: asyncio.get_running_loop().run_in_executor(None, work),
    "module's pool": lambda work: POOL.submit(work),
    "own pool": lambda work: ThreadPoolExecutor().submit(work),
    "thread": lambda work: threading.Thread(target=work, daemon=True).start(),
    "thread's thread": lambda work: POOL.submit(threading.Timer(0.02, work).start),
}


@pytest.mark.parametrize("start", THREADS.values(), ids=THREADS)
async def test_a_thread_ends_before_the_next_attempt_and_before_the_end(start):
    steps, began = [], queue.SimpleQueue()

    def work():
        began.put(True)
        time.sleep(0.1)
        steps.append("gone")

    @kind()
    async def parent(ctx):
        steps.append("start")
        start(work)
        await trial.until(lambda: began.qsize() == ctx.attempt)
        if ctx.attempt > 1:
            await forever()

    async with (trial := Trial(parent)):
        await trial.until(lambda: began.qsize() == 2)
    assert steps == ["start", "gone"] * 2


async def test_idle_workers_are_nobodys():
    listener = QueueListener(queue.Queue())

    with ProcessPoolExecutor(1) as processes:

        @kind(finite=True)
        async def user(ctx):
            listener.start()
            loop = asyncio.get_running_loop()
            for pool in (None, POOL, processes):
                await ctx.emit("pid", await loop.run_in_executor(pool, os.getpid))

        async with Trial(user) as trial:
            assert await trial.finished() == "completed"
        assert processes.submit(os.getpid).result() == trial.data()[-1]
    listener.stop()


async def test_one_observers_calls_do_not_hold_up_anothers():
    release = threading.Event()

    @kind()
    async def hog(ctx):
        try:
            await asyncio.gather(*(asyncio.to_thread(release.wait, 20) for _ in range(100)))
        finally:
            release.set()

    @kind(finite=True)
    async def neighbour(ctx):
        await asyncio.to_thread(int)
        await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 80)

    before = threading.active_count()
    async with Trial(hog) as first:
        await first.until(lambda: first.status == "processing")
        async with Trial(neighbour) as second:
            assert await second.finished() == "completed"
        assert threading.active_count() < before + 40


@pytest.mark.parametrize("stall", [0, 0.05])
async def test_a_thread_that_never_ends_fails_the_trial(monkeypatch, stall):
    monkeypatch.setattr(standalone, "STOP_GRACE", 0.3)
    release, calls = threading.Event(), []

    def loop_forever():
        calls.append(True)
        release.wait(20)

    @kind(stall_after=stall)
    async def leaky(ctx):
        await asyncio.to_thread(loop_forever)

    with pytest.raises(EverwatchError, match=r"(?s)left a thread running.*loop_forever"):
        async with Trial(leaky, expect=EverwatchError) as trial:
            await trial.until(lambda: trial.status == "failed" if stall else calls)
    release.set()
    assert len(calls) == 1


async def _with_asyncio(script):
    await asyncio.create_subprocess_shell(script)


async def _with_popen(script):
    subprocess.run(script, shell=True, check=True)


async def _in_a_thread(script):
    await asyncio.to_thread(os.system, script)


def _with_multiprocessing(method):
    async def start(script):
        multiprocessing.get_context(method).Process(target=os.system, args=[script]).start()

    return start


PROCESSES = {
    "uvloop": (uvloop.run, _with_asyncio),
    "asyncio": (asyncio.run, _with_asyncio),
    "subprocess": (uvloop.run, _with_popen),
    "system": (uvloop.run, _in_a_thread),
    **{way: (uvloop.run, _with_multiprocessing(way)) for way in ("fork", "spawn", "forkserver")},
}


@pytest.mark.parametrize(("run", "start"), PROCESSES.values(), ids=PROCESSES)
def test_a_daemon_ends_with_its_own_observer(run, start, tmp_path, short_grace, monkeypatch):
    def late(pid, limit, *new, prlimit=resource.prlimit):
        """A fork server's child may start its daemon before we have marked it."""
        time.sleep(0.2 if pid and new else 0)
        return prlimit(pid, limit, *new)

    monkeypatch.setattr(resource, "prlimit", late)

    def parent(file, trap):
        @kind()
        async def function(ctx):
            await start(DAEMON.format(trap, file))
            await forever()

        return Trial(function)

    async def started(trial, file):
        return psutil.Process(int(await trial.until(lambda: file.exists() and file.read_text())))

    async def main():
        one, other = tmp_path / "one", tmp_path / "other"
        async with parent(other, "") as neighbour:
            async with parent(one, "trap '' TERM;" if run is asyncio.run else "") as trial:
                daemon, spared = await started(trial, one), await started(neighbour, other)
            assert (is_alive(daemon), is_alive(spared)) == (False, True)
        assert not is_alive(spared)

    run(main())


async def test_a_thread_that_waits_for_a_process_ends_with_it():
    children = []

    def work():
        children.append(child := subprocess.Popen(["sleep", "600"]))
        child.wait()

    @kind()
    async def parent(ctx):
        await asyncio.to_thread(work)

    async with Trial(parent) as trial:
        await trial.until(lambda: children)
    assert children[0].returncode == -15


class Client:
    """Starts its reader on first use. Like ccxt's, that is a chain of callbacks and short tasks."""

    def __init__(self):
        self.count, self.task, self.thread = 0, None, None
        self.closed = threading.Event()

    async def watch(self, callback=None):
        if self.thread is None:
            self.thread = threading.Thread(target=self.closed.wait, args=[20])
            self.thread.start()
            asyncio.get_running_loop().call_soon(lambda: self._read())
        if callback:
            callback()
        seen = self.count
        while self.count == seen:
            await asyncio.sleep(0.002)

    def _read(self, last=None):
        if not (self.closed.is_set() or (last and last.cancelled())):
            self.count += 1
            self.task = asyncio.create_task(asyncio.sleep(0.005))
            self.task.add_done_callback(self._read)

    def spawn(self, coroutine):
        return asyncio.create_task(coroutine)


def clients():
    return {"all": [Client()]}


@pytest.mark.parametrize("factory", [Client, clients])
async def test_a_shared_client_keeps_what_it_starts_and_an_observer_does_not(factory, short_grace):
    own, seen = [], []

    async def using(ctx):
        await forever()

    @kind(finite=True)
    async def user(ctx):
        client = await ctx.shared(factory)
        seen.append(client := client["all"][0] if factory is clients else client)
        assert all(task.cancelled() for task in own)
        own.extend([asyncio.create_task(forever()), client.spawn(using(ctx))])
        await client.watch(lambda: own.append(asyncio.create_task(forever(), name=ctx.name)))
        await client.watch()
        if ctx.attempt < 3:
            raise RetryAfter(0)

    try:
        async with Trial(user) as trial:
            assert await trial.finished(5) == "completed"
        assert seen[0].thread.is_alive()
    finally:
        seen[0].closed.set()
    assert [task.cancelled() for task in own] == [True] * 9
