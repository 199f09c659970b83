"""YAML, built from libyaml's events.

PyYAML's own loader would decide types by looks, let a repeated key win silently, and set no limit
on nesting or on what aliases expand to.
"""

from typing import Any

import yaml

from everwatch.cli.manifests.syntax import MAX_NESTING, Lined, Malformed, Plain

MAX_ALIASED_BYTES = 64 * 2**20
_NODE_BYTES = 8
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_CORE}str")
_OPEN_TAGS = tuple(_CORE + name for name in ("int", "float", "bool", "null", "map", "seq"))


def parse_yaml(text: str) -> Any:
    try:
        return _Builder(text).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        cause = " ".join(filter(None, [error.problem, error.context]))
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f" that starts on line {error.context_mark.line + 1}"
        if line and _tabbed(text, line):
            cause += "; indent with spaces, not tabs"
        raise Malformed((line, f"not valid YAML: {cause}")) from None
    except yaml.YAMLError as error:
        raise Malformed((None, f"not valid YAML: {str(error).splitlines()[0]}")) from None


def _tabbed(text: str, line: int) -> bool:
    return any(one.lstrip(" ").startswith("\t") for one in text.split("\n")[line - 1 : line])


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    def __init__(self, text: str) -> None:
        self._next = yaml.CSafeLoader(text.encode(errors="surrogatepass")).get_event
        # Each with the bytes that it expands to.
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._faults: list[tuple[int, str]] = []
        self._written = self._aliased = 0

    def document(self) -> Any:
        found = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) != "":
                if found is not None:
                    self._faults.append((_line(event), "a second document; a manifest is one"))
                found = value
        if self._faults:
            raise Malformed(*self._faults)
        return found

    def _node(self, event: Any, depth: int) -> Any:
        sort = type(event)
        if sort is yaml.AliasEvent:
            return self._alias(event)
        before = self._written + self._aliased
        self._written += _NODE_BYTES
        value: Any
        if sort is yaml.ScalarEvent:
            self._written += len(event.value)
            value = event.value if event.style or event.tag in _TEXT_TAGS else Plain(event.value)
        elif depth >= MAX_NESTING:
            raise Malformed((_line(event), "values are nested too deeply"))
        elif sort is yaml.MappingStartEvent:
            value = self._mapping(event, depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._node(item, depth + 1))
        if event.tag and event.tag not in _TEXT_TAGS + _OPEN_TAGS:
            self._faults.append((_line(event), f"unknown tag {event.tag}; put the value in quotes"))
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._aliased - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise Malformed((_line(event), f"no anchor &{event.anchor} ends before this alias"))
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_BYTES:
            limit = MAX_ALIASED_BYTES // 2**20
            raise Malformed((_line(event), f"aliases expand to over {limit} MiB; use `defaults`"))
        return value

    def _mapping(self, start: Any, depth: int) -> Lined:
        mapping, bases = Lined(), []
        mapping.line = _line(start)
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self._node(event, depth), self._node(self._next(), depth)
            if not isinstance(key, str):
                self._faults.append((_line(event), "a key must be text; quote a value with {{ }}"))
            elif key == "<<" and type(key) is Plain:
                bases += value if isinstance(value, list) else [value]
            elif key in mapping:
                self._faults.append((_line(event), f"the key {str(key)!r} is given twice"))
            else:
                mapping[str(key)] = value
        for base in bases:
            if isinstance(base, dict):
                mapping.update({key: base[key] for key in base if key not in mapping})
            else:
                self._faults.append((mapping.line, "<< takes a mapping, or a list of them"))
        return mapping
