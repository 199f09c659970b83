"""Tells what a shared resource starts for itself from what an observer starts.

A client such as ccxt's starts its reader on first use, inside whichever observer came first. The
context cannot tell the two apart, but the call stack can: a method of the resource is on it.
"""

import asyncio
import gc
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from everwatch.observer_service.api.context import Context

# How far a resource is searched for its parts, such as the clients in a dictionary that it holds.
DEPTH, WIDTH, MOST = 3, 256, 2000
# Their objects only carry out what they are given, so a shared pool's jobs are their callers'.
_CARRIERS = {"asyncio", "concurrent", "contextlib", "multiprocessing", "subprocess", "threading"}
# Below these, the stack is the loop's and not the caller's.
_LOOPS = {"asyncio.events", "asyncio.runners"}
# They start something once, for the whole process.
_FOUNDERS = {
    "importlib._bootstrap",
    "multiprocessing.resource_tracker",
    "multiprocessing.forkserver",
}
_OPAQUE = (
    str, bytes, int, float, type(None), type, ModuleType, FunctionType, MethodType, partial,
    asyncio.Future, asyncio.AbstractEventLoop, Context,
)  # fmt: skip


def _callers() -> Iterator[tuple[FrameType, str]]:
    frame: FrameType | None = sys._getframe(2)
    while frame and (module := frame.f_globals.get("__name__", "")) not in _LOOPS:
        yield frame, module
        frame = frame.f_back


def for_the_process() -> bool:
    """Whether the caller is an import, or one of the helpers of `multiprocessing`."""
    return any(module in _FOUNDERS for _, module in _callers())


def for_a_resource(resources: Collection[Any], work: Iterable[Any], *, parts: bool) -> bool:
    """Whether one of `resources`, or of their `parts`, is starting `work` for itself.

    Code that has an observer's `ctx` is that observer's, also when a resource calls or starts it.
    """
    frames: list[FrameType] = []
    # For each object with a method on the stack: how many frames were called from there.
    callers: dict[int, int] = {}
    for frame, module in _callers():
        code = frame.f_code
        method = "self" in code.co_varnames[:1] or "self" in code.co_freevars
        if module.partition(".")[0] in _CARRIERS:
            continue
        if method:
            caller = _variables(frame).get("self")
            if any(caller is each for each in resources):
                return not (_any_has_context(frames) or _has_context(work, resources))
            if _has_context([caller], resources):
                break
            callers.setdefault(id(caller), len(frames))
        frames.append(frame)
    if not (parts and callers):
        return False
    depth = min((callers[id(p)] for p in _parts(resources) if id(p) in callers), default=None)
    return not (depth is None or _any_has_context(frames[:depth]) or _has_context(work, resources))


def _variables(frame: FrameType) -> dict[str, Any]:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # Before Python 3.13, the frame would keep these alive after its code had let go of them.
    if type(snapshot) is dict:
        snapshot.clear()
    return variables


def _any_has_context(frames: Iterable[FrameType]) -> bool:
    return any(type(value) is Context for frame in frames for value in _variables(frame).values())


def _has_context(values: Iterable[Any], resources: Collection[Any], depth: int = DEPTH) -> bool:
    """Whether a `ctx` is among them, their arguments, what they close over or their attributes."""
    for value in values:
        if type(value) is Context:
            return True
        if depth and not any(value is each for each in resources):
            if given := _given(value):
                if _has_context(given, resources, depth - 1):
                    return True
            elif not isinstance(value, dict | list | set) and Context in map(type, _held(value)):
                return True
    return False


def _given(work: Any) -> list[Any]:
    if inspect.iscoroutine(work) and work.cr_frame:
        return list(_variables(work.cr_frame).values())
    if isinstance(work, partial):
        return [work.func, *work.args, *work.keywords.values()]
    if isinstance(work, MethodType):
        return [work.__self__]
    if isinstance(work, FunctionType):
        return gc.get_referents(*(work.__closure__ or ()))
    return []


def _held(value: Any) -> list[Any]:
    if isinstance(value, _OPAQUE):
        return []
    if not isinstance(value, dict | list | tuple | set):
        try:
            value = vars(value)
        except TypeError:
            value = gc.get_referents(value)
    if len(value) > WIDTH:
        return []
    return list(value.values() if isinstance(value, dict) else value)


def _parts(resources: Collection[Any]) -> Iterator[Any]:
    level = list(resources)
    for _ in range(DEPTH):
        level = [part for each in level[:MOST] for part in _held(each)]
        level = [part for part in level if not isinstance(part, _OPAQUE)]
        yield from level
