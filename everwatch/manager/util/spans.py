"""A span for each call that changes something, when tracing is on."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from everwatch.common.util.tracing import tracer, w3c

# What the rows of this call store, in the form that `tracing.mark_start` reads.
current: ContextVar[str | None] = ContextVar("trace", default=None)


@contextmanager
def span(name: str, headers: Mapping[str, str]) -> Iterator[None]:
    if (spans := tracer()) is None:
        yield
        return
    from opentelemetry.propagate import extract
    from opentelemetry.trace import SpanKind

    with spans.start_as_current_span(name, extract(headers), SpanKind.SERVER):
        carrier: dict[str, str] = {}
        w3c().inject(carrier)
        parent = carrier.get("traceparent")
        token = current.set(parent and f"{parent} {time.time_ns()}")
        try:
            yield
        finally:
            current.reset(token)
