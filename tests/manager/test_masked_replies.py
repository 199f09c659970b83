import pytest

from everwatch.common.model.events import Envelope
from everwatch.common.util.masking import mask_json
from everwatch.manager.http import tail


@pytest.mark.parametrize("password", ["ab/cd", "a#b", "x?y=", "plain", "a@b", 'q\\"r'])
def test_a_password_is_hidden_though_it_is_not_escaped(password):
    assert mask_json(f'["https://me:{password}@host/"]') == '["https://me:***@host/"]'


@pytest.mark.parametrize(
    "url",
    [
        "https://host:8443/@me",
        "https://[::1]:80/@me",
        "https://${secret:host}/@me",
        "https://me:${secret:key}@host/",
    ],
)
def test_what_holds_no_password_stays_to_the_digit(url):
    json = "[" * 2000 + f'"{url}", 1.10000000000000000001' + "]" * 2000
    assert mask_json(json) == json


def test_a_tail_shows_no_password(monkeypatch):
    monkeypatch.setattr(tail, "envelope_of", lambda event: event)
    line = tail.line_of(Envelope("id", "topic", b'{"at": "amqp://u:hunter2@h"}', "api", 0))
    assert b'"data":{"at": "amqp://u:***@h"}' in line
