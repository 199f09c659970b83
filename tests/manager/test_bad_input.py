import asyncio
import io
import json
import subprocess
import sys

import aiohttp

from everwatch.common import api as models
from everwatch.manager.operations import views
from tests.manager.support import count, refused, tickers

PLANTED = "hunter2-planted"


def entry(**fields):
    return json.dumps({"name": "a", "kind": "ticker", **fields}).encode()


def with_params(text):
    return b'{"name": "a", "kind": "ticker", "params": {"note": %s}}' % text


BAD_ENTRIES = [
    (entry(name=""), "name"),
    (entry(name="x" * 5000), "1 to 200"),
    (entry(name="a\0b"), "name"),
    (entry(name="a/b"), "name"),
    (entry(kind="tciker"), "did you mean 'ticker'"),
    (entry(kind="os:system"), "kind"),
    (entry(lables={}), "did you mean 'labels'"),
    (entry(retry={"intial": 1}), "did you mean 'initial'"),
    (entry(retry={"attempts": True}), "retry.attempts"),
    (entry(stall_after=PLANTED), "duration"),
    (entry(budget="nope"), "unknown budget"),
    (entry(labels={"a": "\0"}), "NUL"),
    (entry(params={"evrey": 1}), "did you mean 'every'"),
    (entry(params={"every": PLANTED}), "params.every"),
    (entry(kind="faulty"), "params.fault: required"),
    (entry(kind="faulty", params={"fault": PLANTED}), "params.fault"),
    (entry(params={"note": "${secret:../" + PLANTED + "}"}), "${secret:name}"),
    (entry(params={"note": "${secret:open"}), "${secret:name}"),
    (entry(params={"note": "wss://me:***@host"}), "hidden password"),
    (entry(params={"note": "x" * 300_000}), "256 KiB"),
    (with_params(b'"\\u0000"'), "NUL"),
    (with_params(b'"\\ud800 x"'), "JSON"),
    (with_params(b'"\xff"'), "UTF-8"),
    (with_params(b"NaN"), "NaN"),
    (with_params(b"1e999"), "out of range"),
    (with_params(b"9" * 5000), "out of range"),
    (with_params(b"[" * 40 + b"]" * 40), "nested"),
    (with_params(b"[" * 200_000 + b"]" * 200_000), "nested"),
    (b"[]", "object"),
    (b"{", "JSON"),
]


async def problem(reply):
    assert 400 <= reply.status < 500
    assert reply.content_type == "application/problem+json"
    assert PLANTED not in await reply.text()
    return (await reply.json())["detail"]


async def test_bad_entries_get_a_clear_error_and_store_nothing(api):
    good = entry(name="good")
    for body, cause in BAD_ENTRIES:
        assert cause in await problem(await api.http.post("/v1/observers", data=body)), body[:80]
        manifest = b'{"observers": [%s, %s]}' % (good, body)
        assert cause in await problem(await api.http.post("/v1/apply", data=manifest)), body[:80]
    assert await count(api, "observers") == 0
    assert PLANTED not in api.nodes[0].output()
    await api.client.create("a", "ticker", {"every": "${secret:pace}"}, secrets=["pace"])


async def test_every_error_of_a_manifest_comes_at_once(api):
    entries = [*tickers(2), {"name": "t0", "kind": "ticker", "pol": "x", "params": {"every": []}}]
    entries += [{"name": "u", "kind": "nope", "budget": "nope"}, {"kind": "ticker"}]
    error = await refused(api.client.apply(entries), 422)
    assert {(each.entry, each.field) for each in error.errors} == {
        *((2, field) for field in ("pol", "name", "params.every")),
        *((3, field) for field in ("kind", "budget")),
        (4, "name"),
    }
    error = await refused(api.client.apply(tickers(50), defaults={"retry": {"max": "x"}}), 422)
    assert [each.field for each in error.errors] == ["defaults.retry.max"]


async def test_bad_paths_queries_and_sizes(api):
    for path, cause in {
        "/v1/observers?limit=0": "limit",
        "/v1/observers?status=runing": "status",
        "/v1/observers?selecter=a": "did you mean 'selector'",
        "/v1/observers?selector=a&selector=b": "once",
        "/v1/observers?selector==": "term 1",
        "/v1/observers?q=%00": "NUL",
        f"/v1/observers?after=a/{'9' * 30}": "after",
        "/v1/observers/%00": "name",
        f"/v1/observers/a/logs?after={'9' * 30}": "after",
        f"/v1/rollouts/{'9' * 30}": "id",
        "/v1/events?pattern=a*": "whole words",
        "/docs": "/openapi.json",
    }.items():
        assert cause in await problem(await api.http.get(path)), path

    async def endless():
        for _ in range(20):
            yield b" " * 2**16

    for data in (io.BytesIO(b" " * (2**20 + 1)), endless()):
        assert "1 MiB" in await problem(await api.http.post("/v1/observers", data=data))


async def test_every_call_needs_the_token_and_the_read_token_only_reads(api):
    paths = (await (await api.http.get("/openapi.json")).json())["paths"]
    calls = [(method, path.format(name="a", id=1)) for path in paths for method in paths[path]]
    calls.remove(("get", "/healthz"))
    async with aiohttp.ClientSession(api.url) as http:

        async def status(method, path, token):
            headers = {} if token is None else {"Authorization": f"Bearer {token}"}
            async with http.request(method, path, headers=headers) as reply:
                return reply.status

        assert await status("get", "/healthz", None) == 200
        for method, path in [*calls, ("get", "/openapi.json"), ("get", "/metrics")]:
            for token in (None, "", "wrong", "é", api.token[:-1]):
                assert await status(method, path, token) == 401, path
            reads = method == "get" or path == "/v1/progress"
            assert (await status(method, path, "only-reads") in (401, 403)) != reads, path
    assert [service.status for service in await api.client.services()] == ["alive"]


def test_views_have_the_documented_fields():
    assert set(views._View.__struct_fields__) == set(models.Observer.model_fields)


async def test_schemathesis_finds_no_server_error(api):
    await api.client.apply(tickers(2))
    await api.client.pause("t1")
    # Known names for half of the run, so that it gets past the 404s.
    (api.folder / "known.toml").write_text('[parameters]\n"path.name" = "t1"\n')
    for config in ([], ["--config-file", "known.toml"]):
        command = [
            *(sys.executable, "-m", "schemathesis.cli", *config, "run", f"{api.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {api.token}", "--seed", "1", "-n", "15"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--phases", "fuzzing" if config else "coverage,fuzzing"),
            *("--exclude-operation-id", "watch", "--suppress-health-check", "all"),
        ]
        run = await asyncio.to_thread(
            subprocess.run, command, cwd=api.folder, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-2000:]
    assert "Traceback" not in api.nodes[0].output()
