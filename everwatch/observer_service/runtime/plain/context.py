"""The `ctx` of a plain function."""

import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from everwatch.observer_service.api.context import Context
from everwatch.observer_service.runtime.plain.parent import CONTEXT, STATE, Parent

# The fork's own copy of the real context knows these as well as the parent does.
_LOCAL = {"name", "epoch", "log", "budget", "mask"}
# Beats closer together than this tell the parent nothing new.
BEAT_EVERY = 0.001


class PlainContext:
    """Every name of `Context`, with no `await`: its calls block, and any thread may make them."""

    def __init__(self, real: Context, parent: Parent, exits: ExitStack) -> None:
        self._real, self._parent, self._exits = real, parent, exits
        self._shared: dict[Callable[[], Any], Any] = {}
        self._sharing = threading.RLock()
        self._beaten = 0.0
        self._reported: tuple[str, bool] | None = None
        self.state: Mapping[str, Any] = _State(parent)

    def __getattr__(self, name: str) -> Any:
        if name in _LOCAL:
            return getattr(self._real, name)
        if name.startswith("_") or not hasattr(Context, name):
            raise AttributeError(f"ctx has no attribute {name!r}")
        call = partial(self._parent.ask, CONTEXT, name)
        return call if inspect.isfunction(getattr(Context, name)) else call()

    def beat(self) -> None:
        if (now := time.monotonic()) > self._beaten + BEAT_EVERY:
            self._beaten = now
            self._parent.tell(CONTEXT, "beat")

    def report(self, text: str, ok: bool = True) -> None:
        if (word := (str(text), bool(ok))) != self._reported:
            self._reported = word
            self._parent.tell(CONTEXT, "report", *word)

    def hide(self, secret: str) -> None:
        self._real.hide(secret)
        self._parent.tell(CONTEXT, "hide", secret)

    def shared(self, factory: Callable[[], Any]) -> Any:
        """What `factory` makes, once for this process, which ends with the attempt."""
        with self._sharing:
            if factory not in self._shared:
                made = factory()
                # Entering a lock would hold it for good.
                if isinstance(made, AbstractContextManager) and not hasattr(made, "acquire"):
                    made = self._exits.enter_context(made)
                self._shared[factory] = made
            return self._shared[factory]


class _State(Mapping[str, Any]):
    def __init__(self, parent: Parent) -> None:
        self._ask = partial(parent.ask, STATE)

    def __getitem__(self, key: str) -> Any:
        return self._ask("__getitem__", key)

    def __contains__(self, key: object) -> bool:
        return bool(self._ask("__contains__", key))

    def __iter__(self) -> Iterator[str]:
        keys: list[str] = self._ask("__iter__")
        return iter(keys)

    def __len__(self) -> int:
        return int(self._ask("__len__"))

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
