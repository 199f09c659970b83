"""OpenTelemetry traces, from the API call to the start. Off unless an exporter is configured."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from everwatch.common.util.errors import EverwatchError


def exporters(variables: Mapping[str, str]) -> list[str]:
    """The entry points of the exporters that the standard variables ask for."""

    def read(*names: str) -> str:
        values = (variables.get(f"OTEL_{name}", "").strip().lower() for name in names)
        return next(filter(None, values), "")

    if read("SDK_DISABLED") == "true":
        return []
    endpoint = read("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    protocol = read("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    otlp = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}.get(protocol, protocol)
    names = (read("TRACES_EXPORTER") or ("otlp" if endpoint else "none")).replace(",", " ").split()
    return [otlp if name == "otlp" else name for name in names if name != "none"]


@cache
def tracer() -> Any:
    """A tracer, or None if the standard variables ask for none, or for one that cannot be had."""
    if not (names := exporters(os.environ)):
        return None
    try:
        return _provider(names).get_tracer("everwatch")
    except (ImportError, ValueError) as error:
        logging.getLogger("everwatch").error(
            "tracing is off: %s; check the OTEL_* variables and the `tracing` extra", error
        )
        return None


def _provider(names: list[str]) -> Any:
    from importlib.metadata import entry_points

    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    named = OTELResourceDetector().detect().attributes.get("service.name")
    provider = TracerProvider(resource=Resource.create({"service.name": named or "everwatch"}))
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in names:
        if name not in installed.names:
            raise ValueError(f"the exporter {name!r} is not installed")
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    return provider


def load_propagators() -> None:
    """Before importing FastAPI does, where a wrong name would look like a bug of ours."""
    try:
        import opentelemetry.propagate  # noqa: F401
    except ValueError as error:
        raise EverwatchError(f"OTEL_PROPAGATORS: {error}") from None


@cache
def w3c() -> Any:
    """The form in which rows store a trace, whatever OTEL_PROPAGATORS says of callers' headers."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()


def mark_start(trace: str, name: str, epoch: int) -> None:
    """Add the wait in the queue and the start to the trace of the call that ordered them.

    `trace` is a W3C traceparent, a space, and the time of the order in Unix nanoseconds.
    """
    if (spans := tracer()) is None:
        return
    from opentelemetry.trace import set_span_in_context

    parent, _, ordered_at = trace.partition(" ")
    about = {"everwatch.observer": name, "everwatch.epoch": epoch}
    context = w3c().extract({"traceparent": parent})
    queued = spans.start_span("queue", context, attributes=about, start_time=int(ordered_at))
    queued.end()
    spans.start_span("start", set_span_in_context(queued), attributes=about).end()
