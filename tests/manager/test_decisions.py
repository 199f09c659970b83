"""The plain functions."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from everwatch.common.api import Service
from everwatch.common.util.units import Duration
from everwatch.manager.planning.drafts import same
from everwatch.manager.planning.parameters import Checker
from everwatch.manager.store.fleet import why_waiting


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ('{"a":1,"b":[2]}', '{"b":[2.0],"a":1}', True),
        ('{"a":1}', '{"a":true}', False),
        ("[0]", "[false]", False),
        ("[1,2]", "[2,1]", False),
        ('{"a":null}', "{}", False),
    ],
)
def test_specs_compare_by_value(one, other, expected):
    assert same(one, other) is expected


class Login(BaseModel, extra="forbid"):
    key: Annotated[str, Field(pattern="^sk-")]


class Params(BaseModel):
    login: Login | None = None


def test_parameter_faults_reach_into_optional_models():
    faults = Checker("k", Params.model_json_schema()).faults
    assert faults({"login": {"key": "${secret:key}"}}) == []
    assert [path for path, _ in faults({"login": {"key": "plain"}})] == [("login", "key")]
    assert faults({"login": {"key": "sk-", "kye": 1}}) == [
        (("login", "kye"), "unknown parameter; did you mean 'key'?")
    ]


def test_a_pattern_is_explained_by_its_description():
    url = {"pattern": "^ws", "description": "A WebSocket URL."}
    [(_, message)] = Checker("k", {"properties": {"url": url}}).faults({"url": "http://a"})
    assert message == 'the value does not match "^ws". A WebSocket URL.'


def test_a_wrong_duration_is_shown_examples():
    class Poll(BaseModel):
        every: Duration

    [(_, message)] = Checker("k", Poll.model_json_schema()).faults({"every": "often"})
    assert message.startswith("expected a duration such as")


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    (tmp_path / "never.json").write_text("false")
    assert Checker("k", {"$ref": (tmp_path / "never.json").as_uri()}).faults({}) == []


@pytest.mark.parametrize(
    ("fields", "broker", "expected"),
    [
        ({"status": "dead"}, True, "no live service"),
        ({"kinds": []}, True, "has kind k"),
        ({"running": 2}, True, "is full"),
        ({}, False, "RabbitMQ"),
        ({"reason": "memory is short"}, True, "memory is short"),
    ],
)
def test_why_an_observer_waits(fields, broker, expected):
    fit = {"name": "a", "pool": "p", "status": "alive", "reason": "", "kinds": ["k"]}
    fit |= {"capacity": 2, "running": 1}
    assert why_waiting([Service.model_construct(**fit)], "p", "k", broker=True) is None
    service = Service.model_construct(**fit | fields)
    assert expected in why_waiting([service], "p", "k", broker=broker)
