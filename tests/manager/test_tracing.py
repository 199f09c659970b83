import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from everwatch.common.util.tracing import exporters
from tests.harness import eventually

TRACE, CALLER = "ab" * 16, "cd" * 8


async def test_a_trace_runs_from_the_call_through_the_queue_to_the_start(fleet):
    spans, services = {}, set()

    async def collect(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            about = {each.key: each.value.string_value for each in resource.resource.attributes}
            services.add(about["service.name"])
            for scope in resource.scope_spans:
                spans.update({s.name: s for s in scope.spans if s.trace_id.hex() == TRACE})
        return web.Response(content_type="application/x-protobuf")

    collector = web.Application()
    collector.router.add_post("/v1/traces", collect)
    async with TestServer(collector) as server:
        endpoint = str(server.make_url("/v1/traces"))
        env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        named = env | {"OTEL_RESOURCE_ATTRIBUTES": "service.name=feeds", "OTEL_PROPAGATORS": "none"}
        await asyncio.gather(fleet.manager(env=env), fleet.service("a", env=named))
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
        for path, body in {
            "/v1/observers": {"name": "a", "kind": "ticker"},
            "/v1/orders": {"verb": "restart", "names": ["a"]},
        }.items():
            spans.clear()
            await fleet.http.post(path, json=body, headers=headers)
            await eventually(lambda: len(spans) == 3)
            call, queue, start = spans[f"POST {path}"], spans["queue"], spans["start"]
            assert call.parent_span_id.hex() == CALLER
            assert (queue.parent_span_id, start.parent_span_id) == (call.span_id, queue.span_id)
    assert services == {"everwatch", "feeds"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": ""}, []),
        ({"TRACES_EXPORTER": "none"}, []),
        ({"SDK_DISABLED": "TRUE"}, []),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, ["otlp_proto_grpc"]),
        ({"TRACES_EXPORTER": "console, otlp"}, ["console", "otlp_proto_http"]),
    ],
)
def test_the_standard_variables_choose_the_exporters(variables, expected):
    variables = {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"} | variables
    assert exporters({f"OTEL_{name}": value for name, value in variables.items()}) == expected


async def test_a_part_that_is_not_installed_is_named(fleet):
    refused = await fleet.manager(wait=False, env={"OTEL_PROPAGATORS": "nonesuch"})
    untraced = await fleet.manager(env={"OTEL_TRACES_EXPORTER": "nonesuch"})
    assert "tracing is off: the exporter 'nonesuch' is not installed" in untraced.output()
    assert await refused.wait() == 1
    assert "OTEL_PROPAGATORS: Propagator nonesuch" in refused.output()
