"""A model's validation as data, for processes that must not run its author's code.

`Description` writes pydantic's core schema as JSON, and `build` makes a validator of that again.
Where the model has code, the validator stops with the error `UNSURE`: only a runner can say more.
"""

import hashlib
import operator
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any, NoReturn

from pydantic import TypeAdapter
from pydantic_core import (
    PydanticCustomError,
    PydanticKnownError,
    SchemaValidator,
    core_schema,
    to_jsonable_python,
)

from everwatch.common.model.topics import check_topic
from everwatch.common.util.units import parse_duration

Node = dict[str, Any]

UNSURE = "unsure"

_OURS: dict[str, Callable[[Any], Any]] = {"duration": parse_duration, "topic": check_topic}
_LIMITS: dict[str, tuple[Any, Callable[[Any, Any], bool]]] = {
    "gt": ("greater_than", operator.gt),
    "ge": ("greater_than_equal", operator.ge),
    "lt": ("less_than", operator.lt),
    "le": ("less_than_equal", operator.le),
}
# Pydantic's own functions that only put a value, which their inner schema has checked, in a class.
_WRAPPERS = ("_BaseUrl.", "_BaseMultiHostUrl.", ".path_validator", "SecretStr")
_SCALARS = {kind.__name__: kind for kind in (Decimal, datetime, date, time, timedelta)}
_BASES = {"int": int, "str": str, "float": float}
_OBJECTS = ("model", "dataclass", "typed-dict")
# These do not bear on what is accepted.
_DROPPED = {
    "metadata", "serialization", "computed_fields", "cls", "generic_origin", "slots", "post_init",
    "default", "default_factory", "default_factory_takes_data", "json_schema_input_schema",
    "serialization_exclude_if",
}  # fmt: skip
_CODE = ("is-instance", "is-subclass", "callable", "call", "arguments", "function-plain")


class _NotData(Exception):
    """A part of a schema that JSON cannot hold."""


class Description:
    """`schema` is JSON. `lenient`: some part of the model has asked for keys that it lacks."""

    def __init__(self, schema: Any) -> None:
        self.lenient = False
        self._refs: dict[str, str] = {}
        self.schema: Node = self._value(schema)

    def _value(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return self._value(value.value)
        if isinstance(value, dict) and isinstance(value.get("type"), str):
            return self._node(value)
        if isinstance(value, dict):
            return {"pairs": [self._value(pair) for pair in value.items()]}
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        if type(value) in _SCALARS.values():
            return {"scalar": type(value).__name__, "value": to_jsonable_python(value)}
        if isinstance(value, float):
            return {"float": repr(value)}
        if value is None or type(value) in (str, int, bool):
            return value
        raise _NotData

    def _node(self, node: Node) -> Node:
        try:
            described = self._described({k: v for k, v in node.items() if k != "ref"})
        except _NotData:
            described = _unsure(None)
        return described | {"ref": self._ref(node["ref"])} if "ref" in node else described

    def _ref(self, name: str) -> str:
        """Pydantic's own hold an address, which would make equal models differ."""
        return self._refs.setdefault(name, str(len(self._refs)))

    def _described(self, node: Node) -> Node:
        kind = node["type"]
        if kind in _CODE:
            return _unsure(node["function"] if kind == "function-plain" else None)
        if kind == "definition-ref":
            return {"type": kind, "schema_ref": self._ref(node["schema_ref"])}
        if kind.startswith("function-"):
            return self._function(node)
        if kind == "enum" and not node.get("missing"):
            node.pop("missing", None)
        if kind in _OBJECTS:
            self._close(node)
        described = {k: self._value(v) for k, v in node.items() if k not in _DROPPED}
        if node.get("custom_init"):
            return _unsure(None)
        return _unsure(None, described) if node.get("post_init") else described

    def _close(self, node: Node) -> None:
        """Pydantic would ignore a misspelt key, and run with the default."""
        config = {k: v for k, v in node.get("config", {}).items() if k != "title"}
        extra = config.setdefault("extra_fields_behavior", "forbid")
        self.lenient |= extra != "forbid"
        node["config"] = config | {"validate_default": False}
        if node["type"] == "typed-dict":
            node["extra_behavior"] = extra

    def _function(self, node: Node) -> Node:
        function, inner = node["function"]["function"], self._value(node["schema"])
        for name, ours in _OURS.items():
            if function is ours:
                return {"type": node["type"], "ours": name, "schema": inner}
        plain = getattr(function, "func", function)
        if (getattr(plain, "__module__", None) or "").startswith("pydantic."):
            if any(part in getattr(plain, "__qualname__", "") for part in _WRAPPERS):
                return inner  # type: ignore[no-any-return]
            for name, limit in getattr(function, "keywords", {}).items():
                if name in _LIMITS and type(limit) in (int, float):
                    return {"type": node["type"], "limit": [name, limit], "schema": inner}
        return _unsure(node["function"], inner if node["type"] == "function-after" else None)


def _unsure(function: Node | None, after: Node | None = None) -> Node:
    """`code` tells apart two models that differ only in a validator."""
    code = getattr((function or {}).get("function"), "__code__", None)
    plain = [c for c in code.co_consts if isinstance(c, str | int | float)] if code else []
    mark = hashlib.sha256(code.co_code + repr(plain).encode()).hexdigest()[:8] if code else ""
    return {"type": UNSURE, "code": mark, "schema": after or {"type": "any"}}


def from_json_schema(schema: Node) -> Node:
    """Release 0.1 recorded only this. Its names are certain, but not what their values may be."""
    if "properties" not in schema:
        return _unsure(None)
    required, anything = schema.get("required", ()), {"type": "any"}
    fields = [
        [name, {"type": "typed-dict-field", "schema": anything, "required": name in required}]
        for name in schema["properties"]
    ]
    extra = "forbid" if schema.get("additionalProperties") is False else "ignore"
    return {"type": "typed-dict", "fields": {"pairs": fields}, "extra_behavior": extra}


def build(schema: Node) -> SchemaValidator:
    try:
        return SchemaValidator(_revived(schema))
    except Exception:
        # A later release, of ours or of pydantic, has written it.
        return SchemaValidator(_revived(_unsure(None)))


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return [_revived(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "type" in value:
        return _completed({key: _revived(item) for key, item in value.items()})
    if "pairs" in value:
        return dict(_revived(value["pairs"]))
    if "float" in value:
        return float(value["float"])
    return TypeAdapter(_SCALARS[value["scalar"]]).validate_python(value["value"])


def _completed(node: Node) -> Any:
    """The node with stand-ins for the classes, defaults and functions that were left out."""
    kind, ref = node["type"], node.get("ref")
    if kind == UNSURE:
        return core_schema.no_info_after_validator_function(_stop, node["schema"], ref=ref)
    if kind.startswith("function-"):
        call = _OURS[node.pop("ours")] if "ours" in node else partial(_limit, *node.pop("limit"))
        node["function"] = {"type": "no-info", "function": call}
    elif kind in ("model", "dataclass"):
        node["cls"] = type("Params", (), {})
    elif kind == "default":
        node |= {"default": None, "validate_default": False}
    elif kind == "enum":
        members = {f"_{n}": value for n, value in enumerate(node["members"])}
        make: Any = Enum
        node["cls"] = make("Choice", members, type=_BASES.get(node.get("sub_type", "")))
        node["members"] = list(node["cls"])
    elif kind == "union":
        # Labels of their own, since the stand-ins all have one name.
        bare = (choice[0] if isinstance(choice, list) else choice for choice in node["choices"])
        node["choices"] = [(choice, f"<{n}>") for n, choice in enumerate(bare)]
    return node


def _stop(_: Any) -> NoReturn:
    raise PydanticCustomError(UNSURE, "only the kind's own code can tell")


def _limit(name: str, limit: float, value: Any) -> Any:
    error, holds = _LIMITS[name]
    try:
        if value is None or holds(value, limit):
            return value
    except TypeError:
        _stop(value)
    raise PydanticKnownError(error, {name: limit})
