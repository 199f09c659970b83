"""Runs a validator on parameters, and says what is wrong with them without quoting them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_core import ErrorDetails, ValidationError

from everwatch.common.model import numbers, references
from everwatch.common.model.rules import UNSURE
from everwatch.common.util.errors import nearest
from everwatch.common.util.masking import storable
from everwatch.common.util.nested import Path

UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")
# Its value holds a reference, and so is not the one that the model will get.
SECRET = "secret"
MOST = 20

_FRACTION = re.compile(rb"[0-9][.eE]")
_MISSING = ("missing", "missing_argument")
_OF_THE_WHOLE = ("value_error", "assertion_error", "union_tag_invalid")


class Fault(NamedTuple):
    path: Path
    message: str
    type: str

    @property
    def certain(self) -> bool:
        return self.type not in (UNSURE, SECRET)

    def __str__(self) -> str:
        return ": ".join(filter(None, (".".join(map(str, self.path)), self.message)))


def validate(validator: Any, params: bytes, **options: Any) -> Any:
    """The one way in which JSON reaches a model, or its stand-in."""
    if _FRACTION.search(params) and numbers.holds_digits(given := numbers.load(params)):
        # Pydantic's JSON parser would round them. Lax, since JSON has no dates or tuples.
        return validator.validate_python(given, strict=False, **options)
    return validator.validate_json(params, **options)


def faults(error: ValidationError, params: bytes, schema: dict[str, Any]) -> list[Fault]:
    """`params` are as they are stored, and `schema` is the JSON Schema, which gives the hints."""
    errors = error.errors(include_url=False, include_input=False)
    found = _Reader(schema).read(errors, 0, (), numbers.load(params))
    return sorted(found, key=lambda fault: not fault.certain)[:MOST]


def summary(found: Sequence[Fault]) -> str:
    return storable("; ".join(map(str, found[:3])), 600)


class _Reader:
    """Follows each error's location through the value. A step that is not in it names a union's
    alternative, of which the one that was probably meant is kept."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema, self._hints = schema, MOST

    def read(self, errors: list[ErrorDetails], depth: int, path: Path, value: Any) -> list[Fault]:
        found, branches = [], []
        below: dict[str | int, list[ErrorDetails]] = {}
        for error in errors:
            rest = error["loc"][depth:]
            if not rest or (len(rest) == 1 and error["type"] in _MISSING):
                found.append(self._fault(error, (*path, *rest), value))
            else:
                below.setdefault(rest[0], []).append(error)
        for step, some in below.items():
            if _has(value, step):
                found += self.read(some, depth + 1, (*path, step), value[step])
            else:
                branches.append(self.read(some, depth + 1, path, value))
        return found + min(branches, key=lambda branch: _distance(branch, path), default=[])

    def _fault(self, error: ErrorDetails, path: Path, value: Any) -> Fault:
        kind, message = error["type"], error["msg"].removeprefix("Value error, ")
        if kind in _MISSING:
            return Fault(path, "required", kind)
        if kind in UNKNOWN:
            return Fault(path, f"unknown parameter{self._hint(path)}", kind)
        if kind == "union_tag_invalid":
            message = "{discriminator} should be one of {expected_tags}".format(**error["ctx"])
        elif kind == "string_pattern_mismatch":
            meanings = (node.get("description") for node in self._at(self._schema, path))
            message = ". ".join(filter(None, (message, next(filter(None, meanings), None))))
        judged = isinstance(value, str) or kind in _OF_THE_WHOLE
        if judged and kind != UNSURE and references.names(value):
            kind = SECRET
        return Fault(path, storable(message, 300), kind)

    def _hint(self, path: Path) -> str:
        self._hints -= 1
        if self._hints < 0 or not path:
            return ""
        known = [key for n in self._at(self._schema, path[:-1]) for key in n.get("properties", ())]
        return nearest(storable(str(path[-1]), 220), known)

    def _at(self, node: Any, path: Path, hops: int = 0) -> Iterator[dict[str, Any]]:
        """The parts of the JSON Schema that describe a place."""
        if not isinstance(node, dict) or hops > 4:
            return
        named = self._schema.get("$defs", {}).get(node.get("$ref", "").rpartition("/")[2])
        if path:
            inner = node.get("properties", {}).get(path[0]) or node.get("items")
            yield from self._at(inner or node.get("additionalProperties"), path[1:])
        else:
            yield node
        for other in (named, *node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from self._at(other, path, hops + 1)


def _has(value: Any, step: str | int) -> bool:
    if isinstance(value, list):
        return isinstance(step, int) and 0 <= step < len(value)
    return isinstance(value, dict) and step in value


def _distance(branch: list[Fault], path: Path) -> tuple[bool, int, bool]:
    mistyped = any(fault.path == path and fault.type.endswith("_type") for fault in branch)
    unsure = any(fault.type == UNSURE for fault in branch)
    return mistyped, sum(fault.certain for fault in branch), unsure
