"""Which parameters are credentials: those named like one, and those that their kind declares."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from everwatch.common.util.masking import CREDENTIAL_NAME, SECRET_REFERENCE
from everwatch.common.util.nested import Path

Schema = dict[str, Any]

ALIASES = "x-aliases"
_MAPS = ("$defs", "properties", "patternProperties")
_NESTED = ("anyOf", "oneOf", "allOf", "items", "prefixItems", "additionalProperties")

# In lower-case JSON. Without a match, only a declaration can make a parameter a credential.
_HINT = re.compile(
    r"(?:headers|env|secret|password|api[-_]?key|a(?:ccess|uth|pi)[-_]?token|bot[-_]?token"
    r'|authorization)":'
)
# Far quicker to rule out.
_ENDINGS = [f'{end}":' for end in ("headers", "env", "secret", "password", "key", "token", "ation")]
_ANYWHERE = re.compile(
    r".*(secret|password|api[-_]?key|(access|auth|api|bot)[-_]?token)|authorization", re.I | re.S
)
_HOLDER = re.compile(r".*headers|env", re.I | re.S)
_HELD = re.compile(
    rf".*(auth(?!or\b)|cookie|token|secret|session|api[-_]?key).*|{CREDENTIAL_NAME}", re.I | re.S
)
_SCHEME = re.compile(r"\A(bearer|basic|token|bot|api-?key) +", re.I)


def hinted(json: str) -> bool:
    text = json.lower()
    return any(map(text.__contains__, _ENDINGS)) and _HINT.search(text) is not None


def declares(schema: Any) -> bool:
    """Whether a kind's schema has a secret field at any depth."""
    if isinstance(schema, dict):
        return _is_secret(schema) or any(map(declares, schema.values()))
    return isinstance(schema, list) and any(map(declares, schema))


def outline(node: Any) -> Any:
    """Only what says where the secret fields are, which few changes of a model touch."""
    if isinstance(node, list):
        return [outline(each) for each in node]
    if not isinstance(node, dict):
        return {}
    kept = {key: outline(node[key]) for key in _NESTED if key in node}
    for key in _MAPS:
        kept[key] = {
            name: part for name, each in node.get(key, {}).items() if (part := outline(each))
        }
    kept |= {"$ref": node.get("$ref"), "writeOnly": _is_secret(node)}
    kept = {k: v for k, v in kept.items() if (any(v) if isinstance(v, list) else v)}
    return kept | {ALIASES: node[ALIASES]} if kept and ALIASES in node else kept


def _is_secret(node: Schema) -> bool:
    return node.get("writeOnly") is True or node.get("format") == "password"


def bare(text: str) -> str:
    """Without a scheme such as `Bearer`."""
    return _SCHEME.sub("", text)


def find(params: Any, schemas: Sequence[Schema]) -> Iterator[tuple[Path, Any]]:
    """Each credential that is written out, with its place. A mere reference is none."""
    for path, value in _find(params, (), [(schema, schema) for schema in schemas], secret=False):
        if not isinstance(value, str) or SECRET_REFERENCE.sub("", bare(value)).strip(" :"):
            yield path, value


def _find(
    value: Any, path: Path, nodes: list[tuple[Any, Schema]], *, secret: bool
) -> Iterator[tuple[Path, Any]]:
    nodes = [(each, root) for node, root in nodes for each in _alternatives(node, root, set())]
    secret = secret or any(_is_secret(node) for node, _ in nodes)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = [(child, root) for node, root in nodes for child in _children(node, key)]
            yield from _find(item, (*path, key), inner, secret=secret)
    elif isinstance(value, str):
        if secret or _named(path):
            yield path, value
    elif secret and value is not None and not isinstance(value, bool):
        yield path, value


def _named(path: Path) -> bool:
    holder, name = ["", "", *(part for part in path if isinstance(part, str))][-2:]
    return bool(_ANYWHERE.fullmatch(name) or (_HOLDER.fullmatch(holder) and _HELD.fullmatch(name)))


def _alternatives(node: Any, root: Schema, seen: set[int]) -> Iterator[Schema]:
    """Every schema that may describe the same value."""
    if isinstance(node, dict) and id(node) not in seen:
        seen.add(id(node))
        yield node
        target = root.get("$defs", {}).get(node.get("$ref", "").rpartition("/")[2])
        for other in (target, *(n for k in ("anyOf", "oneOf", "allOf") for n in node.get(k, ()))):
            yield from _alternatives(other, root, seen)


def _children(node: Schema, key: str | int) -> list[Any]:
    if isinstance(key, int):
        return node.get("prefixItems", [])[key : key + 1] or [node.get("items")]
    fields = node.get("properties", {}).items()
    if named := [field for name, field in fields if key == name or key in field.get(ALIASES, ())]:
        return named
    return [node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
