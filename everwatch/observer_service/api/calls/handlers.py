"""The methods that one attempt serves."""

import contextvars
from collections.abc import Callable
from typing import Any

Handler = Callable[[Any], Any]


class Handlers:
    __slots__ = ("by_method", "running")

    def __init__(self) -> None:
        # Each with the context variables of the code that offered it.
        self.by_method: dict[str, tuple[Handler, contextvars.Context]] = {}
        self.running = 0
