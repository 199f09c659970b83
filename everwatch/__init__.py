"""Everwatch keeps tasks that never end running, once each, on a fleet of machines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everwatch.cli.client.client import Client, Refused, Unfinished, Unreachable
    from everwatch.common.model.events import Event
    from everwatch.common.util.errors import EverwatchError
    from everwatch.observer_service.api.context import Context
    from everwatch.observer_service.api.errors import Fatal, Fenced, RetryAfter
    from everwatch.observer_service.api.kinds import observer, retry

__all__ = [
    "Client",
    "Context",
    "Event",
    "EverwatchError",
    "Fatal",
    "Fenced",
    "Refused",
    "RetryAfter",
    "Unfinished",
    "Unreachable",
    "observer",
    "retry",
]

# Imported on first use: a runner needs no HTTP client, and the CLI no runner.
_HOMES = {
    "Client": "cli.client.client",
    "Context": "observer_service.api.context",
    "Event": "common.model.events",
    "EverwatchError": "common.util.errors",
    "Fatal": "observer_service.api.errors",
    "Fenced": "observer_service.api.errors",
    "Refused": "cli.client.client",
    "RetryAfter": "observer_service.api.errors",
    "Unfinished": "cli.client.client",
    "Unreachable": "cli.client.client",
    "observer": "observer_service.api.kinds",
    "retry": "observer_service.api.kinds",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'everwatch' has no attribute {name!r}")
        return getattr(import_module(f"everwatch.{_HOMES[name]}"), name)
