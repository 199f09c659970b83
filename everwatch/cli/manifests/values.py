"""Gives values the types that a JSON Schema asks for, whatever they look like.

A value that fits no allowed type stays as written, for the manager to refuse; so does
`${secret:name}`. Only a number that might be misread is refused here, where its spelling is known.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

from everwatch.cli.manifests.syntax import Malformed, Plain, Regional, parse_json
from everwatch.cli.manifests.yaml_file import parse_yaml
from everwatch.common.model import numbers
from everwatch.common.util.errors import EverwatchError
from everwatch.common.util.nested import mapped

Schema = dict[str, Any]

# JSON's spelling. Reading `007` or `0xAB` as a number would lose what was written.
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_LOOSE_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,400}\.?[0-9]{0,400}|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?")
# The mark in `1,234` or `45.000` may separate thousands or decimals.
_AMBIGUOUS = re.compile(r"([-+]?[1-9][0-9]{0,2})([.,])([0-9]{3})")
_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spell(word): value
    for word, value in (("true", True), ("false", False), ("null", None))
    for spell in (str.lower, str.upper, str.title)
}
_TRUTH = dict.fromkeys(("true", "yes", "on", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "no", "off", "n", "0"), False)
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    numbers.Number: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class Doubtful(EverwatchError):
    """A number that has lost digits, or that could be read in two ways."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.path: list[str] = []

    def __str__(self) -> str:
        return ": ".join(filter(None, [".".join(self.path), self.message]))


def fold(key: str) -> str:
    """A field's name, whatever its case and spacing."""
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def natural(text: str) -> Any:
    """What unquoted text is where no schema says."""
    if text in _WORDS:
        return _WORDS[text]
    if match := NUMBER.fullmatch(text):
        if not match.lastindex:
            return int(text)
        if math.isfinite(number := numbers.number(str(text))):
            return number
    elif text[0] in "[{":
        with suppress(Malformed):
            return parse_json(text)
    return str(text)


def carried(value: Any) -> Any:
    """Parsed JSON that is data, not settings: each number goes on as it is."""
    return mapped(value, lambda each: numbers.load(str(each)) if isinstance(each, Plain) else each)


class Shape:
    """What any of some schemas allows in one place. Without a schema, anything."""

    def __init__(self, *schemas: Any, root: Schema | None = None) -> None:
        self._root = root if root is not None else schemas[0] if schemas else {}
        self._branches = [*self._flatten(schemas or [{}], set())]
        self._types = {name for branch in self._branches for name in _types_of(branch)}
        self._text_only = self._types == {"string"}
        # A `Decimal` may be written as text, but is a number all the same.
        self._no_text = all(b.get("format") == "decimal" for b in self._of_type("string"))
        self._fields: dict[str, tuple[str, Shape]] = {}
        self._choices = {
            choice.lower(): choice
            for branch in self._branches
            for choice in branch.get("enum", ())
            if isinstance(choice, str)
        }

    def _flatten(self, schemas: Iterable[Any], seen: set[str]) -> Iterator[Schema]:
        for schema in schemas:
            if not isinstance(schema, dict):
                yield from [{}] if schema else []
            elif reference := schema.get("$ref"):
                if reference not in seen:
                    target = self._root.get("$defs", {}).get(reference.rpartition("/")[2], {})
                    yield from self._flatten([target], seen | {reference})
            elif parts := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
                yield from self._flatten(parts, seen)
            else:
                yield schema

    def _inner(self, schemas: list[Any]) -> "Shape":
        return Shape(*schemas, root=self._root) if any(schemas) else ANYTHING

    def _of_type(self, name: str) -> list[Schema]:
        return [branch for branch in self._branches if name in _types_of(branch)]

    def typed(self, value: Any) -> Any:
        """The value as plain JSON."""
        if isinstance(value, str):
            return self._scalar(value)
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, list):
            last = len(self._items) - 1
            return [self._items[min(at, last)].typed(item) for at, item in enumerate(value)]
        if value is None:
            return None
        # TOML's numbers and dates, and both its and JSON's booleans.
        if hasattr(value, "isoformat"):
            return value.isoformat()
        return self._scalar(Plain(str(value).lower()))

    def typed_at(self, key: str, value: Any) -> Any:
        """The same, for the value under a key, which an error then names."""
        try:
            return self.typed(value)
        except Doubtful as doubt:
            doubt.path.insert(0, key)
            raise

    def field(self, key: str) -> tuple[str, "Shape"]:
        """A key as the schema spells it, and the shape of its value."""
        if found := self._fields.get(key):
            return found
        objects = self._of_type("object")
        known = [name for branch in objects for name in branch.get("properties", ())]
        name = key
        if key not in known and all(b.get("additionalProperties") is False for b in objects):
            name = next((one for one in known if fold(one) == fold(key)), key)
        self._fields[key] = name, self._inner([s for b in objects for s in _values(b, name)])
        return self._fields[key]

    def _mapping(self, given: dict[str, Any]) -> dict[str, Any]:
        mapping = {}
        for key, value in given.items():
            name, shape = (key, self) if self is ANYTHING else self.field(key)
            # Two spellings of one field: keep both, and the unknown one is refused.
            clash = name != key and (name in given or name in mapping)
            mapping[key if clash else name] = shape.typed_at(name, value)
        return mapping

    @cached_property
    def _items(self) -> list["Shape"]:
        """The shapes of a tuple's first items, then that of any other."""
        arrays = self._of_type("array")
        first = [item for branch in arrays[:1] for item in branch.get("prefixItems", ())]
        rest = self._inner([branch.get("items", {}) for branch in arrays])
        return [*(self._inner([item]) for item in first), rest]

    def _scalar(self, text: str) -> Any:
        plain = isinstance(text, Plain)
        if (plain or self._no_text) and not text.isdigit():
            self._refuse_doubtful(text)
        if plain and not self._text_only:
            value = natural(text)
            if not isinstance(value, str) and _TYPES[type(value)] in self._types:
                return self.typed(value) if isinstance(value, dict | list) else value
            # A `Decimal` or a duration takes text too, but not `0,5`.
            if "," in text and "number" in self._types and "object" not in self._types:
                with suppress(ValueError):
                    return _number(text.lower(), whole=False)
        if "string" not in self._types:
            return self._converted(text)
        if self._choices and not any(
            text in b.get("enum", [text]) for b in self._of_type("string")
        ):
            return self._choices.get(text.lower(), str(text))
        return str(text)

    def _refuse_doubtful(self, text: str) -> None:
        word, fractions = text.strip(), "number" in self._types
        if numbers.shortened(word, by_anyone=not fractions):
            raise Doubtful(f"{word} is {numbers.SHORTENED}")
        if "integer" in self._types and (match := _AMBIGUOUS.fullmatch(word)):
            head, mark, tail = match.groups()
            if mark == "," or not fractions or isinstance(text, Regional):
                other = f"{head}.{tail}0" if fractions else head if tail == "000" else None
                fixes = [head + tail, other, "quote it as text" * (not self._no_text)]
                said = f"the mark in {word} could separate thousands or decimals"
                raise Doubtful(f"{said}; write {' or '.join(filter(None, fixes))}")

    def _converted(self, text: str) -> Any:
        """Text in a place that takes none."""
        word = text.strip().lower()
        if "integer" in self._types:
            with suppress(ValueError):
                return _number(word, whole="number" not in self._types)
        if "boolean" in self._types and word in _TRUTH:
            return _TRUTH[word]
        if word.startswith(("[", "{")):
            with suppress(Malformed):
                return self.typed(parse_yaml(text))
        elif "array" in self._types and "," not in text and "${secret:" not in text:
            return [self._items[0].typed(text)] if word and self._items[0] is not self else []
        elif "object" in self._types and not word:
            return {}
        return str(text)


def _number(text: str, *, whole: bool) -> Any:
    """Raises `ValueError` if it is none. With `whole`, 5.0 is 5."""
    if not _LOOSE_NUMBER.fullmatch(text := text.replace(",", ".")):
        raise ValueError("not a number")
    digits = numbers.digits_of(value := Decimal(text))
    return int(value) if whole and value == int(value) else numbers.load(digits)


def _types_of(schema: Schema) -> set[str]:
    if declared := schema.get("type"):
        names = {declared} if isinstance(declared, str) else set(declared)
    elif "enum" in schema or "const" in schema:
        names = {_TYPES[type(value)] for value in schema.get("enum", [schema.get("const")])}
    else:
        names = set(_TYPES.values())
    return names | {"integer"} if "number" in names else names


def _values(schema: Schema, key: str) -> list[Any]:
    """The schemas for one key of an object."""
    if key in schema.get("properties", ()):
        return [schema["properties"][key]]
    return [*schema.get("patternProperties", {}).values()] or [
        schema.get("additionalProperties", {})
    ]


ANYTHING = Shape()
