"""Ties each task, thread, pool job and process to the attempt that starts it.

asyncio has a hook for tasks. For the rest Python has none, so the standard library's functions
that start them are wrapped. Outside an observer, they do what they did before.
"""

import asyncio
import concurrent.futures.thread
import contextvars
import functools
import multiprocessing.process
import multiprocessing.util
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from everwatch.observer_service.ipc import marks
from everwatch.observer_service.runtime import sharing
from everwatch.observer_service.runtime.copy import Copy, current
from everwatch.observer_service.runtime.offspring import Offspring
from everwatch.observer_service.runtime.spawning import family
from everwatch.observer_service.runtime.threads import FairExecutor

Call = Callable[..., Any]


def adopt(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """The task factory."""
    context = options.get("context")
    copy = current.get() if context is None else context.get(current)
    if copy is not None and _is_shared(copy, coroutine):
        options["context"] = context = (context or contextvars.copy_context()).copy()
        context.run(current.set, None)
        copy = None
    task = asyncio.Task(coroutine, loop=loop, **options)
    # A thread's own loop is the thread's affair.
    if copy is not None and loop is copy.supervisor.loop:
        if copy.children is None:
            copy.children = set()
        copy.children.add(task)
        task.add_done_callback(copy.forget)
    return task


def executor() -> FairExecutor:
    """To be the loop's default."""
    return FairExecutor(lambda call: call.offspring if isinstance(call, _Job) else None)


def _is_shared(copy: Copy, *work: Any) -> bool:
    supervisor = copy.supervisor
    if not supervisor.resources:
        return False
    return sharing.for_a_resource(
        supervisor.resources, work, parts=copy.kind.info.name in supervisor.borrowers
    )


def _owner(*work: Any) -> Copy | None:
    copy = current.get()
    if copy is None or copy.ended or sharing.for_the_process() or _is_shared(copy, *work):
        return None
    return copy


def _offspring(copy: Copy) -> Offspring:
    known = copy.supervisor.offspring
    return known.get(copy) or known.setdefault(copy, Offspring(copy.kind.function.__module__))


def _as(copy: Copy | None, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    token = current.set(copy)
    try:
        return call(*args, **kwargs)
    finally:
        current.reset(token)


def _starting_threads(start: Call) -> Call:
    def wrapper(thread: threading.Thread) -> None:
        held = vars(thread)
        copy = _owner(thread, target := held.get("_target"), held.get("_args"))
        # A pool's worker comes here only through a `submit` that was bound before we wrapped it.
        if copy is None or thread.ident or target is concurrent.futures.thread._worker:
            return start(thread)  # type: ignore[no-any-return]
        work, run = _offspring(copy).work, thread.run

        def owned() -> None:
            del held["run"]
            try:
                _as(copy, run)
            finally:
                work.discard(thread)

        held["run"] = owned
        work.add(thread)
        try:
            return start(thread)  # type: ignore[no-any-return]
        except RuntimeError:
            work.discard(thread)
            raise

    return wrapper


class _Job:
    """A pool's thread is the observer's only while it runs this."""

    def __init__(self, copy: Copy, call: Call) -> None:
        self._copy, self._call, self.offspring = copy, call, _offspring(copy)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.offspring.borrowed.add(ident := threading.get_ident())
        try:
            return _as(self._copy, self._call, *args, **kwargs)
        finally:
            self.offspring.borrowed.discard(ident)


def _submitting(submit: Call) -> Call:
    def wrapper(pool: Any, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        copy = _owner(call, *args)
        if copy is not None and isinstance(pool, ThreadPoolExecutor):
            call = _Job(copy, call)
        # The workers that this may start are nobody's.
        future: Future[Any] = _as(None, submit, pool, call, *args, **kwargs)
        if copy is not None:
            work = _offspring(copy).work
            work.add(future)
            future.add_done_callback(work.discard)
        return future

    return wrapper


def _mark() -> int | None:
    copy = _owner()
    return None if copy is None else _offspring(copy).marked()


def _spawning(spawn: Call) -> Call:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        family.before_spawn(_mark())
        try:
            return spawn(*args, **kwargs)
        finally:
            family.after_spawn()

    return wrapper


def _starting_processes(start: Call) -> Call:
    """For the children of a fork server, which do not inherit from us."""

    def wrapper(process: multiprocessing.process.BaseProcess) -> None:
        start(process)
        if (mark := _mark()) and process.pid:
            with suppress(OSError):
                marks.put(mark, process.pid)

    return wrapper


def _through_a_shell(system: Call) -> Call:
    """The original returns only at the program's end, and no mark can be worn that long."""

    def wrapper(command: Any) -> Any:
        if current.get() is None:
            return system(command)
        return os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ), 0)[1]

    return wrapper


def _forked() -> None:
    family.forked()
    # What the child starts inherits its mark.
    current.set(None)


@functools.cache
def install() -> None:
    """Wrap the standard library, once and for good."""
    wraps: list[tuple[Any, str, Callable[[Call], Call]]] = [
        (threading.Thread, "start", _starting_threads),
        (ThreadPoolExecutor, "submit", _submitting),
        (ProcessPoolExecutor, "submit", _submitting),
        (FairExecutor, "submit", _submitting),
    ]
    if sys.platform == "linux":
        wraps += [
            (subprocess.Popen, "__init__", _spawning),
            (os, "posix_spawn", _spawning),
            (os, "posix_spawnp", _spawning),
            (os, "system", _through_a_shell),
            (multiprocessing.util, "spawnv_passfds", _spawning),
            (multiprocessing.process.BaseProcess, "start", _starting_processes),
        ]
        # uvloop calls these too, around each process that it starts.
        os.register_at_fork(
            before=lambda: family.before_spawn(_mark()),
            after_in_parent=family.after_spawn,
            after_in_child=_forked,
        )
    for holder, name, wrap in wraps:
        original = getattr(holder, name)
        wrapper = functools.wraps(original)(wrap(original))
        if holder is os:
            # Where pickle will look for it.
            wrapper.__module__ = "os"
        setattr(holder, name, wrapper)
