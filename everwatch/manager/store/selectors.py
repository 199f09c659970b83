"""Label selectors, such as `site=a,tier!=free,beta,!old`."""

import re
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ARRAY, ColumnElement, Text, all_, any_, bindparam, cast, literal_column
from sqlalchemy.dialects.postgresql import JSONB

from everwatch.manager.store.queries import Condition
from everwatch.manager.util.problems import Rejection

_TERM = re.compile(r"!\s*(?P<lacks>\w[\w./-]*)|(?P<key>\w[\w./-]*)\s*(?:(?P<op>!=|==?)(?P<to>.*))?")
# A value in double quotes is JSON text, and may hold commas.
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_TERMS = re.compile(rf",([^,=]*=+\s*{_QUOTED}\s*(?=,|\Z)|[^,]*)")


class Selector(NamedTuple):
    """The arguments of a query that uses `matching`."""

    equal: list[str]
    unequal: list[str]
    present: list[str]
    absent: list[str]


def parse(text: str | None) -> Selector:
    """None selects everything. An empty text is refused: it may be a script's unset variable."""
    selector = Selector([], [], [], [])
    for n, term in enumerate([] if text is None else _TERMS.findall(f",{text}"), 1):
        match = _TERM.fullmatch(term.strip())
        if match is None:
            raise Rejection(
                422, f"selector: term {n} is none of key=value, key!=value, key and !key"
            )
        if match["lacks"]:
            selector.absent.append(match["lacks"])
        elif match["op"]:
            pair = msgspec.json.encode({match["key"]: _value(match["to"].strip())}).decode()
            (selector.unequal if match["op"] == "!=" else selector.equal).append(pair)
        else:
            selector.present.append(match["key"])
    return selector


def _value(text: str) -> str:
    try:
        value = msgspec.json.decode(text, type=str) if re.fullmatch(_QUOTED, text) else text
    except msgspec.DecodeError as error:
        raise Rejection(422, f"selector: a value in double quotes is JSON text: {error}") from None
    if "\0" in value:
        raise Rejection(422, "selector: a value cannot hold a NUL character")
    return value


def matching(labels: ColumnElement[Any]) -> Condition:
    equal, unequal, present, absent = (bindparam(n, type_=ARRAY(Text)) for n in Selector._fields)
    contains = labels.bool_op("@>")
    # The first part takes an empty selector out of the plan, where it would look selective.
    return (equal + unequal + present + absent == literal_column("'{}'")) | (
        contains(all_(cast(equal, ARRAY(JSONB))))
        & ~contains(any_(cast(unequal, ARRAY(JSONB))))
        & labels.bool_op("?&")(present)
        & ~labels.bool_op("?|")(absent)
    )
