"""Checks an observer's parameters against the schema that its kind registered."""

import logging
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind
from pydantic import TypeAdapter

from everwatch.common.model import numbers
from everwatch.common.model.references import Path
from everwatch.common.util.errors import nearest
from everwatch.common.util.masking import SECRET_REFERENCE
from everwatch.common.util.units import Duration
from everwatch.manager.problems import shown

Fault = tuple[Path, str]

_BRANCHED = (ValidationErrorKind.AnyOf, ValidationErrorKind.OneOfNotValid)
_DURATION = TypeAdapter(Duration).json_schema()["anyOf"][1]["pattern"]


class Checker:
    def __init__(self, kind: str, schema: dict[str, Any]) -> None:
        self._schema = schema
        try:
            self._validator = jsonschema_rs.validator_for(schema, mask="the value", offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            # The service still checks them, at each start.
            log = logging.getLogger("everwatch")
            log.warning("cannot check the parameters of kind %s: %.200s", kind, error)
            self._validator = jsonschema_rs.validator_for({})

    def faults(self, params: dict[str, Any]) -> list[Fault]:
        # The validator takes a `Decimal`, and no subclass of float.
        params = numbers.exact(params) if numbers.holds_digits(params) else params
        try:
            if self._validator.is_valid(params):
                return []
            return list(self._explain(self._validator.iter_errors(params)))
        except (ValueError, OverflowError):
            return [((), "a number is too large")]

    def shortened(self, params: dict[str, Any]) -> Iterator[Fault]:
        """Numbers that have lost digits: as spreadsheets write them, or in a whole-number field."""
        found: dict[Path, str] = {}
        # JSON Schema counts 1.2e+17 as whole, so ask where a fraction would be refused.
        whole = {path for path, _ in self.faults(_with_fractions(params, (), found))}
        for path, digits in found.items():
            if path in whole or numbers.shortened(digits):
                yield path, numbers.SHORTENED

    def _explain(self, errors: Iterable[ValidationError]) -> Iterator[Fault]:
        for error in errors:
            path, kind = tuple(error.instance_path), error.kind
            if isinstance(error.instance, str) and SECRET_REFERENCE.search(error.instance):
                # Only the service knows what it will hold.
                continue
            if isinstance(kind, _BRANCHED):
                yield from self._closest(path, kind.context)
            elif isinstance(kind, ValidationErrorKind.AdditionalProperties):
                known = list(self._beside(error, "properties") or ())
                for key in kind.unexpected[:20]:
                    yield (*path, key), f"unknown parameter{nearest(shown(key), known)}"
            elif isinstance(kind, ValidationErrorKind.Required):
                yield (*path, str(kind.property)), "required"
            elif isinstance(kind, ValidationErrorKind.FalseSchema):
                yield path, "no parameter is expected here"
            elif self._beside(error, "pattern") == _DURATION:
                yield path, "expected a duration such as 250ms, 30s, 5m, 2h or 7d"
            elif kind.name == "pattern" and (meaning := self._beside(error, "description")):
                yield path, f"{shown(error.message)}. {shown(meaning)}"
            else:
                yield path, shown(error.message)

    def _closest(self, path: Path, branches: list[list[ValidationError]]) -> list[Fault]:
        """The faults of the alternative that was probably meant: one of the right type."""

        def mistyped(branch: list[ValidationError]) -> bool:
            return any(e.kind.name == "type" and tuple(e.instance_path) == path for e in branch)

        explained = [(mistyped(branch), list(self._explain(branch))) for branch in branches]
        return min(explained, key=lambda each: (each[0], len(each[1])))[1]

    def _beside(self, error: ValidationError, keyword: str) -> Any:
        """Another keyword of the schema that refused the value, or None."""
        node: Any = self._schema
        try:
            for part in error.schema_path[:-1]:
                node = node[part]
            return node[keyword]
        except (LookupError, TypeError):
            return None


def _with_fractions(value: Any, path: Path, found: dict[Path, str]) -> Any:
    """The value with a fraction added to each number that may be shortened, and those noted."""
    if isinstance(value, dict):
        return {key: _with_fractions(item, (*path, key), found) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_fractions(item, (*path, at), found) for at, item in enumerate(value)]
    if isinstance(value, float) and numbers.shortened(digits := repr(value), by_anyone=True):
        found[path] = digits
        return Decimal(f"{Decimal(digits):f}.5")
    return value


def dotted(path: Path) -> str:
    return ".".join(map(shown, ("params", *path)))
