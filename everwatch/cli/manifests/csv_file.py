"""CSV with one observer a row, as spreadsheets save it and as they can safely open it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from everwatch.cli.manifests.syntax import MAX_FILE_BYTES, Lined, Malformed, Plain, Regional, put
from everwatch.cli.manifests.values import fold, natural
from everwatch.common.model import numbers
from everwatch.common.model.spec import Entry
from everwatch.common.util.errors import nearest

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
# Columns for people. Any other unknown one may be a misspelt field, so it is refused.
_ASIDE = re.compile(r"#.*|x_.*|(note|comment|remark|description)s?")
_COLUMN_KEY = re.compile(r"[\w/-]+")
# A spreadsheet would run these, or read them as a number or a date.
_RISKY = re.compile(r"[=+@\uff1d\uff0b\uff0d\uff20-]|[\d.,:/-]+(?:[eE][-+]?\d+)?$")

Path = tuple[str, ...]


def find_header(text: str) -> tuple[int, str] | None:
    """How many lines come before the header, and the separator."""
    for skipped, line in enumerate(islice(io.StringIO(text[: 2**20], newline=""), _HEADER_WITHIN)):
        for separator in _SEPARATORS:
            if {"name", "kind"} <= {fold(cell).strip('"') for cell in line.split(separator)}:
                return skipped, separator
    return None


def parse_csv(text: str) -> list[Lined]:
    if not (found := find_header(text)):
        raise Malformed((None, "no header row; it needs the columns `name` and `kind`"))
    rows = _rows(text, *found)
    line, header = next(rows)
    columns = _columns(line, header)
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    plain = Regional if found[1] == ";" else Plain
    entries, faults = [], []
    for line, cells in rows:
        filled = [cell for cell in cells if cell.strip()]
        if not filled or cells == header or (len(filled) == 1 and filled[0].startswith("#")):
            continue
        try:
            if entry := _entry(line, columns, cells, plain):
                entries.append(entry)
        except Malformed as error:
            faults.append((line, str(error)))
    if faults:
        raise Malformed(*faults)
    return entries


def _rows(text: str, skipped: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise Malformed((line, f"not valid CSV: {error}; check this row's quotes")) from None


def _columns(line: int, header: list[str]) -> list[tuple[int, Path]]:
    """Each column's position and path, a mapping before its keys. Asides go under no name."""
    columns: dict[Path, int] = {}
    faults = []
    for at, title in enumerate(header):
        if not (title := title.strip()):
            continue
        path = _path(title)
        if _ASIDE.fullmatch(path[0]):
            columns["", str(at)] = at
        elif path[0] not in Entry.model_fields:
            hint = nearest(path[0], Entry.model_fields, f"; write params.{title} or labels.{title}")
            faults.append((line, f"unknown column {title!r}{hint}"))
        elif columns.setdefault(path, at) != at:
            faults.append((line, f"the column {title!r} is given twice"))
    if faults:
        raise Malformed(*faults)
    return [(columns[path], path) for path in sorted(columns, key=len)]


def _path(title: str) -> Path:
    field, dot, rest = title.partition(".")
    # In `Labels.Site` the capitals are the header's style. In `labels.Site` they are the key's.
    rest = rest if field.islower() else rest.lower()
    keys = [] if not dot else [rest] if fold(field) == "labels" else rest.split(".")
    return fold(field), *(key.strip() for key in keys)


def _entry(
    line: int, columns: list[tuple[int, Path]], cells: list[str], plain: type[Plain]
) -> Lined:
    entry = Lined()
    entry.line = line
    rest = dict(enumerate(cells))
    for at, path in columns:
        cell = rest.pop(at, "")
        if cell.startswith("'") and _needs_mark(cell[1:]):
            put(entry, path, cell[1:])
        elif cell := cell.strip():
            put(entry, path, plain(cell))
    entry.pop("", None)
    for at, cell in rest.items():
        if cell.strip():
            hint = "name the column, or quote a value that holds the separator"
            raise Malformed((line, f"cell {at + 1} is under no heading; {hint}"))
    return entry


def _needs_mark(text: str) -> bool:
    """Whether a cell needs the spreadsheets' leading apostrophe to stay this very text."""
    text = text.lstrip("'")
    return text != text.strip() or bool(_RISKY.match(text)) or natural(text) != text


def write_csv(entries: Sequence[dict[str, Any]]) -> str:
    rows = [dict(_cells(entry)) for entry in entries]
    titles = dict.fromkeys(["name", "kind", *sorted({title for row in rows for title in row})])
    out = io.StringIO()
    writer = csv.DictWriter(out, list(titles))
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def _cells(entry: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for field, value in entry.items():
        keyed = value and isinstance(value, dict)
        if keyed and (field == "labels" or all(map(_COLUMN_KEY.fullmatch, value))):
            yield from ((f"{field}.{key}", _cell(item)) for key, item in value.items())
        elif value is not None and (value != {} or field == "retry"):
            yield field, _cell(value)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _needs_mark(value) else value
    return numbers.spell(value, ", ", ": ")
