"""OpenTelemetry traces, from the API call to the start. Off unless an exporter is configured."""

import os
from functools import cache
from typing import Any


@cache
def tracer() -> Any:
    """A tracer that exports over OTLP, or None if the standard variables name no endpoint."""
    if not {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"} & {*os.environ}:
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        return None
    name = os.environ.get("OTEL_SERVICE_NAME", "everwatch")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider.get_tracer("everwatch")


def mark_start(trace: str, name: str, epoch: int) -> None:
    """Add the wait in the queue and the start to the trace of the call that ordered them.

    `trace` is a W3C traceparent, a space, and the time of the order in Unix nanoseconds.
    """
    if (spans := tracer()) is None:
        return
    from opentelemetry.propagate import extract
    from opentelemetry.trace import set_span_in_context

    parent, _, ordered_at = trace.partition(" ")
    about = {"everwatch.observer": name, "everwatch.epoch": epoch}
    context = extract({"traceparent": parent})
    queued = spans.start_span("queue", context, attributes=about, start_time=int(ordered_at))
    queued.end()
    spans.start_span("start", set_span_in_context(queued), attributes=about).end()
