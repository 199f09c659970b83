"""Credentials that are written out appear in no reply, and survive a round trip."""

import asyncio
import json

import aiohttp
import pytest

from everwatch.manager.planning.hiding import masked_spec, unmask
from tests.harness import eventually
from tests.manager.support import refused


def shown(params):
    return json.loads(masked_spec(json.dumps({"params": params}), []))["params"]


@pytest.mark.parametrize(
    "name", ["Authorization", "X-Key", "X-MBX-APIKEY", "Cookie", "x-auth-user", "Private-Token"]
)
def test_a_header_is_masked_unless_it_only_refers(name):
    for value in ("hunter2", "Bearer hunter2", "hunter2${secret:a}", "$${secret:a}"):
        assert shown({"headers": {name: value}}) == {"headers": {name: "***"}}
    for value in ("${secret:a}", "Bearer ${secret:a}"):
        assert shown({"headers": {name: value}}) == {"headers": {name: value}}


def test_what_is_no_credential_stays():
    url = "https://h/?keyword=a&author=b&design=c&api_key=${secret:k}"
    params = {"url": url, "headers": {"Accept": "a/b"}, "key": "row", "env": {"APP_MODE": "x"}}
    assert shown(params) == params


@pytest.mark.parametrize("change", [{"host": "b"}, {"proxy": "http://b"}, {"port": 2}])
def test_a_stored_credential_follows_no_new_address(change):
    stored = json.dumps({"params": {"host": "a", "password": "hunter2"}})
    given = json.dumps({"params": {"host": "a", "password": "***"} | change})
    [(path, message)] = unmask(given, stored, [])[1]
    assert path == ("password",) and "address has changed" in message


async def test_no_reply_has_them_and_an_export_keeps_them(fleet):
    await asyncio.gather(
        fleet.manager(read_token="reads"), fleet.service("a", imports=["tests.credentials.kinds"])
    )
    client = fleet.client
    params = {
        "say": "revoked",
        "url": "https://feed.invalid/?a=1&api_key=planted-query",
        "headers": {"Authorization": "Bearer planted-header"},
        "accounts": [{"user": "ann", "pin": "planted-field"}, {"code": "planted-alias"}],
    }
    entry = {"name": "b", "kind": "bot", "params": params}
    hook = {"url": "http://127.0.0.1:1/", "secret": "planted-hook"}
    texts = [await client.diff([entry]), await client.create(**entry)]
    texts.append(await client.create("h", "webhook", hook, pool="idle", allow_pending=True))

    async def failed():
        return (await client.show("b")).status == "failed" and (await client.logs("b")).items

    await eventually(failed)
    assert "'Bearer ***'" in (await client.show("b")).reason
    # A manager that never met the code whose fields were secret.
    await next(node for node in fleet.nodes if node.name == "a").terminate()
    await fleet.service("later", imports=["tests.credentials.later_kinds"])
    await fleet.manager(read_token="reads")
    async with aiohttp.ClientSession(fleet.url, headers={"Authorization": "Bearer reads"}) as http:
        for path in ("", "/b", "/h", "/b/history", "/b/logs"):
            async with http.get(f"/v1/observers{path}", raise_for_status=True) as reply:
                texts.append(await reply.text())
    exported = await client.export()
    assert "planted" not in str([*texts, exported, *(node.output() for node in fleet.nodes)])
    assert (await client.apply(exported)).unchanged == 2

    await fleet.service("back", imports=["tests.credentials.kinds"])
    edited = exported.observers[0]["params"]
    edited["say"] = "hello"
    assert (await client.apply(exported)).updated == ["b"]
    [(spec,)] = await fleet.sql("SELECT spec::text FROM observers WHERE name = 'b'")
    assert json.loads(spec)["params"] == params | {"say": "hello"}
    edited["url"] = "https://other.invalid/"
    await refused(client.apply(exported), 422, "headers.Authorization", "address has changed")
    await refused(client.create("c", "bot", edited), 422, "accounts.0.pin", "none is stored")
