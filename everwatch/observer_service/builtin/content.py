"""The part of a page that is watched, and how two versions differ.

Each library is imported by the first observer that needs it.
"""

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from everwatch.common.model.numbers import Number
from everwatch.observer_service.builtin.web import HttpError

if TYPE_CHECKING:
    from jsonpath_rfc9535 import JSONPathQuery
    from turbohtml import Document, Element

# Seconds for one pattern on one page, during which the runner's other observers wait.
PATTERN_TIME = 0.5
# A diff compares so many lines at most, from the first that differs, and splits longer ones.
DIFF_LINES, LONG_LINE = 50_000, 500
_HIDDEN = 'noscript, [hidden], [style*="display:none" i], [style*="display: none" i]'
_SEAM = re.compile(r'(?<=>)(?=<)|(?<=,)(?=")|(?<=\. )')


class Unmatched(HttpError):
    """`select` finds nothing in the page."""


# A `Number` compares as one in a JSON path's filter, and is written as it came.
_load = msgspec.json.Decoder(float_hook=Number).decode
# Sorted, since a server may give the same object's keys in any order.
_dump = msgspec.json.Encoder(enc_hook=lambda n: msgspec.Raw(n.digits), order="sorted").encode


def check_selector(select: str) -> str:
    import turbohtml

    try:
        turbohtml.parse("").select(select)
    except ValueError as error:
        if _path(select) is None:
            why = "not a valid JSON path" if select.startswith("$") else str(error)
            raise ValueError(why) from None
    return select


def check_pattern(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern, regex.MULTILINE)
    except regex.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def watched(body: bytes, content_type: str, select: str | None, visible: bool) -> str:
    """The body as text, narrowed to what `select` finds and to what a reader would see."""
    from w3lib.encoding import html_to_unicode

    _, text = html_to_unicode(content_type, body)
    media = content_type.partition(";")[0].lower()
    start = text.lstrip()[:1]
    if start == "<" or ("html" in media and start not in ("{", "[")):
        xml = "xml" in media and "html" not in media
        return _from_markup(text, xml, select, visible) if select or visible else text
    return _from_json(text, select) if select else text


def without(text: str, patterns: Sequence[str]) -> str:
    """The text without what the patterns match, and without blank lines, which they may leave."""
    if not patterns:
        return text
    import regex

    for number, pattern in enumerate(patterns, 1):
        try:
            text = regex.sub(pattern, "", text, flags=regex.MULTILINE, timeout=PATTERN_TIME)
        except TimeoutError:
            slow = f"pattern {number} of ignore takes more than {PATTERN_TIME:g}s on this page"
            raise HttpError(slow) from None
    return "\n".join(filter(None, map(str.strip, text.splitlines())))


def diff(before: str, after: str) -> str:
    """A unified diff with no context. difflib could block the runner for minutes."""
    from rapidfuzz.distance import Levenshtein

    old, new, out = _lines(before), _lines(after), []
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    old, new = old[same : same + DIFF_LINES], new[same : same + DIFF_LINES]
    for step in Levenshtein.opcodes(old, new):
        if step.tag != "equal":
            gone, come = old[step.src_start : step.src_end], new[step.dest_start : step.dest_end]
            spans = _span(same + step.src_start, gone), _span(same + step.dest_start, come)
            out.append(f"@@ -{spans[0]} +{spans[1]} @@")
            out += [f"-{line}" for line in gone] + [f"+{line}" for line in come]
    return "\n".join(out)


def _span(start: int, lines: list[str]) -> str:
    return f"{start + bool(lines)},{len(lines)}"


def _lines(text: str) -> list[str]:
    """Minified markup or JSON is one line, which would show nothing."""
    parts = (_SEAM.split(line) if len(line) > LONG_LINE else [line] for line in text.splitlines())
    return [part for line in parts for part in line]


def _from_markup(text: str, xml: bool, select: str | None, visible: bool) -> str:
    import turbohtml

    try:
        page = turbohtml.parse_xml(text) if xml else turbohtml.parse(text, positions=False)
    except turbohtml.HTMLParseError as error:
        raise HttpError(f"the page is not valid XML: {error}") from None
    try:
        found: Sequence[Document | Element] = page.select(select) if select else [page]
    except ValueError:
        raise Unmatched("select is a JSON path, and the page is not JSON") from None
    if not found:
        raise Unmatched("select matches nothing")
    # One match inside another would be given twice, and deep nesting would multiply the page.
    matches = set(found)
    found = [node for node in found if matches.isdisjoint(node.ancestors)]
    if not visible:
        return "\n".join(node.html for node in found)
    texts = (_xml_text(node) if xml else node.remove(_HIDDEN).to_text() for node in found)
    # Columns are padded to their widest cell, so one cell would change every row.
    lines = (" ".join(line.split()) for text in texts for line in text.splitlines())
    return "\n".join(filter(None, lines))


def _xml_text(node: "Document | Element") -> str:
    from turbohtml import CData, Text

    return "\n".join(each.data for each in node.descendants if isinstance(each, Text | CData))


def _from_json(text: str, select: str) -> str:
    from jsonpath_rfc9535 import JSONPathError

    if (path := _path(select)) is None:
        raise Unmatched("select is a CSS selector, and the page is not HTML")
    try:
        found = path.find(_load(text)).values()
    except (msgspec.DecodeError, JSONPathError, RecursionError) as error:
        raise Unmatched(f"select cannot read the page as JSON: {error}") from None
    if not found:
        raise Unmatched("select matches nothing")
    return "\n".join(map(_json_text, found))


def _json_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(_dump(value)).decode()


@functools.lru_cache(1024)
def _path(select: str) -> "JSONPathQuery | None":
    import jsonpath_rfc9535

    root = "" if select.startswith("$") else "$" if select.startswith((".", "[")) else "$."
    try:
        return jsonpath_rfc9535.compile(root + select)
    except jsonpath_rfc9535.JSONPathError:
        return None
