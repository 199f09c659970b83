"""Everwatch keeps tasks that never end running, once each, on a fleet of machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everwatch.cli.client.client import (
        Client as Client,
        Refused as Refused,
        Unfinished as Unfinished,
        Unreachable as Unreachable,
    )
    from everwatch.common.model.call_errors import (
        Busy as Busy,
        CallError as CallError,
        CallTimeout as CallTimeout,
        HandlerError as HandlerError,
        Interrupted as Interrupted,
        Moving as Moving,
        NotRunning as NotRunning,
        Paused as Paused,
        UnknownMethod as UnknownMethod,
        UnknownObserver as UnknownObserver,
    )
    from everwatch.common.model.events import Event as Event
    from everwatch.common.model.numbers import exact as exact
    from everwatch.common.model.references import literal as literal
    from everwatch.common.util.errors import EverwatchError as EverwatchError
    from everwatch.observer_service.api.context import Context as Context
    from everwatch.observer_service.api.errors import (
        Fatal as Fatal,
        Fenced as Fenced,
        RetryAfter as RetryAfter,
    )
    from everwatch.observer_service.api.kinds import observer as observer, retry as retry
    from everwatch.observer_service.runtime.plain.context import PlainContext as PlainContext

# Imported on first use: a runner needs no HTTP client, and the CLI no runner.
_HOMES = {
    "cli.client.client": ("Client", "Refused", "Unfinished", "Unreachable"),
    "common.model.call_errors": (
        *("Busy", "CallError", "CallTimeout", "HandlerError", "Interrupted", "Moving"),
        *("NotRunning", "Paused", "UnknownMethod", "UnknownObserver"),
    ),
    "common.model.events": ("Event",),
    "common.model.numbers": ("exact",),
    "common.model.references": ("literal",),
    "common.util.errors": ("EverwatchError",),
    "observer_service.api.context": ("Context",),
    "observer_service.api.errors": ("Fatal", "Fenced", "RetryAfter"),
    "observer_service.api.kinds": ("observer", "retry"),
    "observer_service.runtime.plain.context": ("PlainContext",),
}

if not TYPE_CHECKING:
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"everwatch.{home}"), name)
        raise AttributeError(f"module 'everwatch' has no attribute {name!r}")
