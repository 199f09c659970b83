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

Function = Callable[..., Any]
_adopting = threading.RLock()


def equip(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_task_factory(_adopt)
    loop.set_default_executor(FairExecutor(lambda f: f.offspring if isinstance(f, _Job) else None))


def _adopt(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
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


def _is_shared(copy: Copy, *work: Any) -> bool:
    supervisor = copy.supervisor
    if not supervisor.resources:
        return False
    return sharing.for_a_resource(
        supervisor.resources, work, parts=copy.kind.info.name in supervisor.borrowers
    )


def _owner(*work: Any) -> Copy | None:
    copy = current.get()
    if copy is None or not copy.live or sharing.for_the_process() or _is_shared(copy, *work):
        return None
    return copy


def _offspring(copy: Copy) -> Offspring:
    with _adopting:
        copy.offspring = offspring = copy.offspring or Offspring(copy.kind.function.__module__)
    return offspring


def _as(copy: Copy | None, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    token = current.set(copy)
    try:
        return call(*args, **kwargs)
    finally:
        current.reset(token)


def _starting_threads(start: Function) -> Function:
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

    def __init__(self, copy: Copy, call: Function) -> None:
        self._copy, self._call, self.offspring = copy, call, _offspring(copy)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.offspring.borrowed.add(ident := threading.get_ident())
        try:
            return _as(self._copy, self._call, *args, **kwargs)
        finally:
            self.offspring.borrowed.discard(ident)


def _submitting(submit: Function) -> Function:
    def wrapper(pool: Any, call: Function, /, *args: Any, **kwargs: Any) -> Any:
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


def _spawning(spawn: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        family.before_spawn(_mark())
        try:
            return spawn(*args, **kwargs)
        finally:
            family.after_spawn()

    return wrapper


class _Mark(int):
    def __reduce__(self) -> tuple[Any, ...]:
        return marks.put, (int(self),)


def _starting_processes(start: Function) -> Function:
    """For the children of a fork server, which do not inherit from us."""

    def wrapper(process: multiprocessing.process.BaseProcess) -> None:
        if mark := _mark():
            # It marks itself as it is unpickled, since it may start others before we know its id.
            vars(process)["_everwatch_mark"] = _Mark(mark)
        start(process)
        if mark and process.pid:
            with suppress(OSError):
                marks.put(mark, process.pid)

    return wrapper


def _through_a_shell(system: Function) -> Function:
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
    wraps: list[tuple[Any, str, Callable[[Function], Function]]] = [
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
