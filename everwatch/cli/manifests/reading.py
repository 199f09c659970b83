"""From a file to a manifest, and from the manager's errors back to the file's lines."""

import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everwatch.cli.client.errors import Faults
from everwatch.cli.manifests.csv_file import find_header, parse_csv
from everwatch.cli.manifests.syntax import MAX_FILE_BYTES, Malformed, Plain, parse_json
from everwatch.cli.manifests.values import fold
from everwatch.cli.manifests.yaml_file import parse_yaml
from everwatch.common.api import FieldError
from everwatch.common.model.spec import MAX_ENTRIES
from everwatch.common.util.errors import EverwatchError, nearest

_SECTIONS = {"budgets": dict, "defaults": dict, "observers": list}


@dataclass(frozen=True, slots=True)
class Source:
    """A manifest whose values have no types yet."""

    title: str
    budgets: dict[str, Any]
    defaults: dict[str, Any]
    observers: list[dict[str, Any]]

    def explain(self, errors: Iterable[FieldError]) -> Faults:
        return Faults([self._explain(error) for error in errors])

    def _explain(self, error: FieldError) -> str:
        place = self.title
        if error.entry is not None and error.entry < len(self.observers):
            line = getattr(self.observers[error.entry], "line", None)
            place += f":{line}" if line else f": entry {error.entry + 1}"
        return ": ".join(
            filter(None, [place, (error.name or "")[:200], error.field, error.message])
        )


def read(file: str) -> Source:
    """Read a path, or standard input for `-`."""
    title = "<stdin>" if file == "-" else file
    try:
        text = _text(file)
        parse = _PARSERS.get(Path(file).suffix.lower()) or _parser_for(text)
        return Source(title, **_sections(parse(text) if text.strip() else None))
    except OSError as error:
        raise EverwatchError(f"cannot read {title}: {error.strerror}") from None
    except Malformed as error:
        places = ((f"{title}:{line}" if line else title, what) for line, what in error.faults)
        raise Faults([f"{place}: {what}" for place, what in places]) from None


def _text(file: str) -> str:
    with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise Malformed((None, f"larger than {MAX_FILE_BYTES // 2**20} MiB; split it"))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Malformed((line, "not UTF-8 text; save it as UTF-8 or CSV UTF-8")) from None


def _parse_toml(text: str) -> Any:
    try:
        return tomllib.loads(text, parse_float=lambda number: Plain(number.replace("_", "")))
    except (ValueError, RecursionError) as error:
        raise Malformed((None, f"not valid TOML: {error}")) from None


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": parse_yaml,
    ".yml": parse_yaml,
    ".json": parse_json,
    ".toml": _parse_toml,
    ".csv": parse_csv,
    ".tsv": parse_csv,
}


def _parser_for(text: str) -> Callable[[str], Any]:
    """For a pipe, or a name that does not say."""
    start = re.sub(r"(?m)^#.*", "", text[: 2**16]).lstrip()
    if re.match(r'\[?\s*\{\s*"', start):
        return parse_json
    if re.match(r"(?i)(\[\[?\s*)?(budgets|defaults|observers)\s*[].=]", start):
        return _parse_toml
    return parse_csv if find_header(text) else parse_yaml


def _sections(document: Any) -> dict[str, Any]:
    if isinstance(document, list):
        document = {"observers": document}
    if not isinstance(document, dict):
        what = "is empty" if document is None else "is not a manifest"
        raise Malformed((None, f"{what}; expected `observers:` and a list of entries"))
    sections: dict[str, Any] = {}
    faults = []
    for key, value in document.items():
        name = fold(key)
        if name.startswith("x_"):
            continue
        if name not in _SECTIONS:
            faults.append(f"unknown section {key!r}{nearest(name, _SECTIONS)}")
        elif name in sections:
            faults.append(f"the section {key!r} is given twice")
        elif isinstance(value, _SECTIONS[name]):
            sections[name] = value
        elif value not in (None, "", "null", "~"):
            faults.append(f"{name} must be a {'list' if name == 'observers' else 'mapping'}")
    faults += _entry_faults(sections.get("observers", ()))
    if faults:
        raise Malformed(*((None, fault) for fault in faults))
    return {name: empty() for name, empty in _SECTIONS.items()} | sections


def _entry_faults(entries: Sequence[Any]) -> list[str]:
    if len(entries) > MAX_ENTRIES:
        return [f"{len(entries):,} entries; the limit is {MAX_ENTRIES:,}, so split it"]
    return [
        f"entry {number}: expected a mapping with `name` and `kind`"
        for number, entry in enumerate(entries, 1)
        if not isinstance(entry, dict)
    ]
