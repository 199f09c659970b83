"""Resolving secrets, and keeping them out of text."""

import asyncio
import gc
import json
from urllib.parse import quote, urlencode

import pytest
from pydantic import BaseModel
from yarl import URL

from everwatch import Fatal, observer
from everwatch.common.util import known_secrets, masking
from everwatch.common.util.masking import hide, mask, mask_urls, storable
from everwatch.observer_service.runtime.secrets import Access, MissingSecret, resolve
from everwatch.testing import Trial


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    """Each test starts with none, and lets its own go before the earlier ones are back."""
    gc.collect()
    for name in ("_lengths", "_long", "_short", "_retired"):
        monkeypatch.setattr(known_secrets, name, type(getattr(known_secrets, name))())
    monkeypatch.setattr(masking, "_ours", known_secrets.Secrets())
    yield
    masking._ours = None
    gc.collect()


class Login(BaseModel):
    key: str = ""
    port: int = 0


@observer("careless")
async def careless(ctx, params: Login):
    ctx.log.info("calling %s", URL("http://127.0.0.1/").with_query(key=params.key))
    ctx.hide("session-token")
    raise Fatal(f"{params!r} session-token")


def test_references_resolve_at_any_depth_and_only_once(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"\xef\xbb\xbf${secret:my-key}\r\n")
    monkeypatch.setenv("EVERWATCH_SECRET_MY_KEY", "v\\1")
    given = {"a": ["Bearer ${secret:my-key}", 1], "b": {"c": "${secret:file}"}}
    expected = {"a": ["Bearer v\\1", 1], "b": {"c": "${secret:my-key}"}}
    assert resolve(given, Access(["my-key", "file"]), tmp_path, hide) == expected


@pytest.mark.parametrize("name", ["../outside", "/outside", "HOME", "", "..", "a b"])
def test_a_reference_reaches_nothing_else(tmp_path, name):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "outside").write_text("private")
    with pytest.raises(MissingSecret):
        resolve(f"${{secret:{name}}}", Access([name]), tmp_path / "secrets", hide)


async def test_a_secret_that_arrives_late_is_picked_up(monkeypatch):
    async with Trial(careless, {"key": "${secret:late}"}, expect=(MissingSecret, Fatal)) as trial:
        await trial.until(lambda: trial.errors)
        assert "set EVERWATCH_SECRET_LATE" in trial.logs[0]
        monkeypatch.setenv("EVERWATCH_SECRET_LATE", "here now")
        assert await trial.finished() == "failed"


@pytest.mark.parametrize("field", ["key", "port"])
async def test_logs_reasons_and_tracebacks_are_masked(field):
    secrets = {"k": "zq/é 'z\"q&\\zq" * 9}
    async with Trial(careless, {field: "${secret:k}"}, secrets=secrets, expect=Fatal) as trial:
        await trial.finished()
    text = "".join([*trial.logs, trial.reason])
    assert "zq" not in text
    assert ("port=0) ***" if field == "key" else "bad parameters: port") in text


@pytest.mark.parametrize("secret", ["p@ss/w rd+é", "it's", 'a"b\\c', "abc", "line one\nline two"])
def test_every_spelling_is_masked(secret):
    hide(secret)
    for form in (secret, quote(secret), urlencode({"": secret})[1:], json.dumps(secret)[1:-1]):
        assert mask(f"<{form}> <{form}>") == "<***> <***>"
    assert mask(repr(f'"{secret}')) == "'\"***'"


def test_secrets_that_overlap_leave_nothing():
    for secret in ("abcdef", "defghi", "abcd"):
        hide(secret)
    assert mask("1abcdefghi2abcd3abc") == "1***2***3abc"


def test_masking_comes_before_cutting():
    hide("s3cret" * 20)
    assert storable(f"a\0{'s3cret' * 20}\ud800", 40) == "a\\0***\\ud800"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("at amqp://ann:p@ss@host/x failed", "at amqp://ann:***@host/x failed"),
        ("redis://:pw@host", "redis://:***@host"),
        ("postgres://host/db?password=pw&a=1", "postgres://host/db?password=***&a=1"),
        ("http://ann:${secret:pw}@host", "http://ann:${secret:pw}@host"),
        ("http://${secret:user}:pw@host", "http://${secret:user}:***@host"),
        ("http://host:80/a@b", "http://host:***@b"),
        ("amqp://user:80/abc@host", "amqp://user:***@host"),
        ("amqp://ann.lee:80/@host", "amqp://ann.lee:***@host"),
        ("https://ann:443/@example.com", "https://ann:***@example.com"),
        ("https://ann:80/@host:81", "https://ann:***@host:81"),
        ("https://ann:1?a=b@10.0.0.1/", "https://ann:***@10.0.0.1/"),
        ("http://h:80/?next=amqp://ann:p/w@host", "http://h:80/?next=amqp://ann:***@host"),
        ("http://${secret:user}:p/w@host", "http://${secret:user}:***@host"),
    ],
)
def test_url_passwords(text, masked):
    assert mask_urls({"a": [text]}) == {"a": [masked]}


@pytest.mark.parametrize("user", ["ann", "ann.lee", "ann@example.com"])
@pytest.mark.parametrize(
    "password",
    [
        "123/abc",
        "/abc",
        "?abc",
        "12#ab",
        "99999/x",
        "a b",
        "12 34",
        " ab",
        "a b c/d",
        ",a/b",
        "a/b@c",
    ],
)
def test_a_malformed_urls_password(user, password):
    assert mask(f"bad URL amqp://{user}:{password}@host/x") == f"bad URL amqp://{user}:***@host/x"
    if password[0] not in " ,":
        assert mask(f"amqp://{user}:{password}@host") == f"amqp://{user}:***@host"


@pytest.mark.parametrize("host", ["host:81", "intranet/feed", "example.com", "10.0.0.1", "[::1]/x"])
@pytest.mark.parametrize("user", ["ann", "ann.lee", "${secret:user}"])
def test_a_password_that_starts_like_a_port(user, host):
    anywhere = ["80/abc", "443#a", "8080?a", "5672/a/b", "80,a/b"]
    for scheme, passwords in [("amqp", [*anywhere, "80/", "1?a=b"]), ("https", anywhere)]:
        for password in passwords:
            assert mask(f"{scheme}://{user}:{password}@{host}") == f"{scheme}://{user}:***@{host}"


@pytest.mark.parametrize(
    "text",
    [
        "https://host:80/users/@name",
        "see https://example.com:8443/@scope/package, or wss://host:80/@name.",
        "GET https://example.com:443/@name: 404",
        "https://example.com/users/ann@example.com",
        "http://127.0.0.1:8080/users/ann@example.com/inbox",
        "wss://feed.example:9443/stream?streams=btc@trade/eth@trade",
        "wss://feed.example:9443/ws/btc@trade/eth@trade",
        "cannot reach http://host: tell ann@example.com",
        "http://api:3000/users returned 400 for ann@example.com",
        "http://api:3000/find?mail=ann@example.com",
        "http://localhost:3000/users/ann@example.com",
        "https://cdn.example:4873/pkg@1.0/index.js",
        '["http://api:3000", "ann@example.com"]',
        "http://host:{port}/ann@example.com",
    ],
)
def test_an_address_before_an_at_sign_stays(text):
    assert mask(text) == text


class Words(BaseModel):
    key: str = ""
    say: str = ""
    tokens: int = 0


@observer("talks")
async def talks(ctx, params: Words):
    for number in range(params.tokens):
        ctx.hide(f"{ctx.name}-token-{number}")
    ctx.log.info(params.say)
    await asyncio.Future()


async def said(trial):
    return (await trial.until(lambda: trial.logs, 60))[0]


async def test_a_short_secret_is_masked_for_its_owner_and_not_for_its_neighbours():
    say, secrets = "1 of 21, long-secret", {"short": "1", "long": "long-secret"}
    async with (
        Trial(talks, {"key": "${secret:long}"}, secrets=secrets),
        Trial(talks, {"key": "${secret:short}", "say": say}, secrets=secrets) as owner,
        Trial(talks, {"say": say}) as neighbour,
    ):
        assert await said(owner) == "*** of 2***, ***"
        assert await said(neighbour) == "1 of 21, ***"
        assert mask("nobody's 1") == "nobody's ***"


async def test_old_tokens_are_forgotten_and_a_parameters_secret_is_not():
    params = {"key": "${secret:k}", "tokens": 2500, "say": "a-token-0 a-token-2499 long-secret"}
    async with Trial(talks, params, name="a", secrets={"k": "long-secret"}) as trial:
        assert await said(trial) == "a-token-0 *** ***"


async def test_an_ended_observers_secrets_are_forgotten_unless_another_holds_them():
    async def run(name, tokens):
        async with Trial(talks, {"tokens": tokens}, name=name) as trial:
            await said(trial)

    async with Trial(talks, {"tokens": 1}, name="a"):
        await run("a", 2)
        assert mask("a-token-1") == "***"
        for name in "bcd":
            gc.collect()
            await run(name, 600)
        assert mask("a-token-0 a-token-1") == "*** a-token-1"
