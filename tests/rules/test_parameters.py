"""The rules that a manager rebuilds, against the models that they came from."""

import enum
import json
import re
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    create_model,
)
from typing_extensions import TypedDict

from everwatch.common.model.offers import Need, Offer
from everwatch.common.model.spec import KindInfo
from everwatch.common.util.units import Duration
from everwatch.observer_service.api.parameters import Parameters


class Login(BaseModel):
    key: Annotated[str, Field(pattern="^sk-", description="An API key.")]
    user: str = Field("", validation_alias=AliasChoices("user", "login"))


class Open(BaseModel, extra="allow"):
    login: Login | None = None


class Tree(BaseModel):
    type: str = ""
    branches: list["Tree"] = []


class Side(enum.IntEnum):
    BUY = 1


class Cat(BaseModel):
    says: Literal["miaow"]
    lives: int = 9


class Dog(BaseModel):
    says: Literal["woof"]


@dataclass
class Point:
    x: int


class Row(TypedDict):
    x: int


class Trimmed(BaseModel, str_strip_whitespace=True, str_max_length=2):
    text: str


def offer_of(parameters, **fields):
    fields = {"rules": parameters.rules, "params_schema": parameters.schema, "options": {}} | fields
    info = KindInfo(name="k", description="", finite=False, **fields)
    return Offer(KindInfo.model_validate_json(info.model_dump_json()))


def judges(annotation):
    parameters = Parameters(create_model("Params", v=(annotation, ...)))
    return offer_of(parameters).faults, parameters.faults


def given(value):
    return json.dumps({"v": value}).encode()


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "place"),
    [
        (timedelta, 30, "30s", "v"),
        (Annotated[timedelta, Field(gt=timedelta(minutes=1))], "PT2M", 30, "v"),
        (Annotated[str, Field(pattern=r"^\w+$")], "Zürich", "a b", "v"),
        (HttpUrl, "https://a.example", "ftp://a.example", "v"),
        (UUID, "0" * 32, "nonsense", "v"),
        (date, "2027-01-02", "2027-02-30", "v"),
        (Annotated[Decimal, Field(ge=Decimal("0.5"))], "0.50", "n/a", "v"),
        (Annotated[Duration, Field(gt=0)], "1s", "0s", "v"),
        (Duration, 3, "often", "v"),
        (int, "7", "seven", "v"),
        (Path, "/a", 7, "v"),
        (SecretStr, "a", 7, "v"),
        (Side, 1, 2, "v"),
        (tuple[int, str], [1, "a"], [1], "v.1"),
        (Login | None, {"key": "sk-", "login": "a"}, {"key": "sk-", "usr": "a"}, "v.usr"),
        (Login | int, {"key": "sk-"}, {"key": "plain"}, "v.key"),
        (dict[str, list[Login]], {"a": [{"key": "sk-"}]}, {"a": [{}]}, "v.a.0.key"),
        (Open, {"more": 1}, {"login": {"key": "sk-", "usr": ""}}, "v.login.usr"),
        (Tree, {"branches": [{"type": "a"}]}, {"branches": [{"tpye": ""}]}, "v.branches.0.tpye"),
        (Point, {"x": 1}, {"x": 1, "y": 2}, "v.y"),
        (Row, {"x": 1}, {"x": 1, "y": 2}, "v.y"),
        (Trimmed, {"text": " ab "}, {"text": "abc"}, "v.text"),
        (
            Annotated[Cat | Dog, Field(discriminator="says")],
            {"says": "woof"},
            {"says": "miaow", "lives": "many"},
            "v.lives",
        ),
    ],
)
def test_the_rules_alone_judge_as_the_model_does(annotation, good, bad, place):
    for judge in judges(annotation):
        assert judge(given(good)) == []
        [fault] = judge(given(bad))
        assert fault.certain
        assert str(fault).startswith(f"{place}: ")


def never(value):
    raise ValueError("never")


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[list[str], BeforeValidator(never)],
        Annotated[str, AfterValidator(never)],
        int | Annotated[str, AfterValidator(never)],
        Annotated[str, Field(pattern=re.compile("^(?!a)"))],
    ],
)
def test_the_rules_leave_code_to_the_runner(annotation):
    rules, runner = judges(annotation)
    assert [fault.type for fault in rules(given("a,b"))] == ["unsure"]
    assert [fault.path for fault in runner(given("a,b"))] == [("v",)]


def test_a_reference_is_not_judged_but_its_neighbours_are():
    for judge in judges(Login):
        assert not any(fault.certain for fault in judge(given({"key": "${secret:key}"})))
        fault, *_ = judge(given({"key": "${secret:key}", "usr": "${secret:user}"}))
        assert str(fault) == "v.usr: unknown parameter; did you mean 'user'?"


def test_messages_explain_and_do_not_quote():
    [fault] = judges(Login)[0](given({"key": "plain"}))
    assert fault.message == "String should match pattern '^sk-'. An API key."
    [fault] = judges(Annotated[Cat | Dog, Field(discriminator="says")])[0](given({"says": "moo"}))
    assert "moo" not in fault.message


def test_equal_models_make_equal_offers():
    one, other = (Parameters(create_model("P", v=(Tree, ...))) for _ in range(2))
    assert offer_of(one).digest == offer_of(other).digest != offer_of(one, version=2).digest


def test_a_record_of_the_first_release_checks_names_only():
    faults = offer_of(Parameters(Login), rules=None).faults
    assert faults(b'{"key": 7}') == []
    assert {fault.path for fault in faults(b'{"kye": 7}')} == {("key",), ("kye",)}


def test_a_record_of_a_later_release_loads():
    later = {"rules": {"type": "novel"}, "options": {"novel": 1, "retry": {"novel": 1}}, "novel": 1}
    assert [fault.type for fault in offer_of(Parameters(Login), **later).faults(b"{}")] == [
        "unsure"
    ]


def test_an_unknown_option_is_waited_for():
    need = Need("k", spec='{"params": {}, "novel": 1}')
    assert "has the option novel" in offer_of(Parameters(None)).lacks(need, 1)
