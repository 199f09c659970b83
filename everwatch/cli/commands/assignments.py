"""`key=value` flags and JSON arguments, read as a manifest's values are."""

from typing import Any

from typer import BadParameter

from everwatch.cli.manifests.syntax import MAX_NESTING, Malformed, Plain, parse_json, put
from everwatch.cli.manifests.values import carried


def assignments(flag: str, pairs: list[str] | None, *, nest: bool = True) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        path = key.split(".", MAX_NESTING) if nest else [key]
        if not equals or not all(path):
            raise BadParameter(f"expected key=value, not {pair!r}", param_hint=flag)
        try:
            put(found, path, Plain(value) if value else "")
        except Malformed as error:
            raise BadParameter(str(error), param_hint=flag) from None
    return found


def json_argument(hint: str, text: str) -> Any:
    try:
        return parse_json(text)
    except Malformed as error:
        raise BadParameter(str(error), param_hint=hint) from None


def data_argument(hint: str, text: str) -> Any:
    """JSON that is data, and so keeps its numbers as they are."""
    return carried(json_argument(hint, text))


def json_or_text(text: str) -> Any:
    """Where no schema says, quotes are the way to keep `7` as text."""
    try:
        return carried(parse_json(text))
    except Malformed:
        return str(text)


def parameters(whole: str | None, pairs: list[str] | None) -> dict[str, Any]:
    """Those of `--params`, under those of `-p`."""
    base = {} if whole is None else json_argument("--params", whole)
    if not isinstance(base, dict):
        raise BadParameter('expected a JSON object such as {"url": "..."}', param_hint="--params")
    return _overlay(base, assignments("-p", pairs))


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    for key, value in top.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = _overlay(base[key], value) if both else value
    return base
