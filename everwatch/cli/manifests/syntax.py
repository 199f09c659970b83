"""What every format is read into: mappings, lists, and text whose type is still open."""

import json
from collections.abc import Sequence
from typing import Any

from everwatch.common.util.errors import EverwatchError

MAX_FILE_BYTES = 128 * 2**20
MAX_NESTING = 64


class Plain(str):
    """A value that was written without quotes. The schema decides what it is."""

    __slots__ = ()


class Regional(Plain):
    """From a file whose author may write a thousand as `1.000`."""

    __slots__ = ()


class Lined(dict[str, Any]):
    """A mapping that knows where it starts."""

    __slots__ = ("line",)
    line: int


class Malformed(EverwatchError):
    """Faults in a text, each with its line if that is known."""

    def __init__(self, *faults: tuple[int | None, str]) -> None:
        super().__init__("; ".join(message for _, message in faults))
        self.faults = faults


def parse_json(text: str) -> Any:
    """Numbers keep their spelling, since `1.10` may be meant as text."""
    try:
        return _decoder.decode(text)
    except json.JSONDecodeError as error:
        raise Malformed(
            (error.lineno, f"not valid JSON at column {error.colno}: {error.msg}")
        ) from None
    except RecursionError:
        raise Malformed((None, "values are nested too deeply")) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen = set()
        where = f" in {mapping['name']}" if isinstance(mapping.get("name"), str) else ""
        for key, _ in pairs:
            if key in seen:
                raise Malformed((None, f"the key {key!r} is given twice{where}"))
            seen.add(key)
    return mapping


def _no_constant(word: str) -> None:
    raise Malformed((None, f"{word} is not a JSON value"))


_decoder = json.JSONDecoder(
    parse_float=Plain, parse_int=Plain, parse_constant=_no_constant, object_pairs_hook=_unique
)


def put(mapping: dict[str, Any], path: Sequence[str], value: Any) -> None:
    """Set a nested key. A mapping on the way may have been written as JSON text."""
    *parents, last = path
    for key in parents:
        inner = mapping.setdefault(key, {})
        if isinstance(inner, Plain) and inner.startswith("{"):
            inner = mapping[key] = parse_json(inner)
        if not isinstance(inner, dict):
            raise Malformed((None, f"{key} is given both as one value and key by key"))
        mapping = inner
    if last in mapping:
        raise Malformed((None, f"{'.'.join(path)} is given twice"))
    mapping[last] = value
