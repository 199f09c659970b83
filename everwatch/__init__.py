"""Everwatch keeps tasks that never end running, once each, on a fleet of machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everwatch.cli.client.client import Client, Refused, Unfinished, Unreachable
    from everwatch.common.model.call_errors import (
        Busy,
        CallError,
        CallTimeout,
        HandlerError,
        Interrupted,
        Moving,
        NotRunning,
        Paused,
        UnknownMethod,
        UnknownObserver,
    )
    from everwatch.common.model.events import Event
    from everwatch.common.model.numbers import exact
    from everwatch.common.model.references import literal
    from everwatch.common.util.errors import EverwatchError
    from everwatch.observer_service.api.context import Context
    from everwatch.observer_service.api.errors import Fatal, Fenced, RetryAfter
    from everwatch.observer_service.api.kinds import observer, retry
    from everwatch.observer_service.runtime.plain.context import PlainContext

__all__ = [
    "Busy",
    "CallError",
    "CallTimeout",
    "Client",
    "Context",
    "Event",
    "EverwatchError",
    "Fatal",
    "Fenced",
    "HandlerError",
    "Interrupted",
    "Moving",
    "NotRunning",
    "Paused",
    "PlainContext",
    "Refused",
    "RetryAfter",
    "Unfinished",
    "UnknownMethod",
    "UnknownObserver",
    "Unreachable",
    "exact",
    "literal",
    "observer",
    "retry",
]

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

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"everwatch.{home}"), name)
        raise AttributeError(f"module 'everwatch' has no attribute {name!r}")
