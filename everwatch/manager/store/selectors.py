"""Label selectors, such as `site=a,tier!=free,beta,!old`."""

import re
from typing import NamedTuple

import msgspec

from everwatch.common.postgres import database
from everwatch.manager.problems import Refusal

_TERM = re.compile(r"!\s*(?P<lacks>\w[\w./-]*)|(?P<key>\w[\w./-]*)\s*(?:(?P<op>!=|==?)(?P<to>.*))?")
# The first line takes an empty selector out of the plan, where it would look selective.
_SELECTED = """(
    $1::text[] || $2::text[] || $3::text[] || $4::text[] = '{}' OR
    labels @> ALL($1::text[]::jsonb[]) AND NOT labels @> ANY($2::text[]::jsonb[])
    AND labels ?& $3::text[] AND NOT labels ?| $4::text[]
)"""


class Selector(NamedTuple):
    """The first four parameters of a statement that says `{selected}`."""

    equal: list[str]
    unequal: list[str]
    present: list[str]
    absent: list[str]


def parse(text: str | None) -> Selector:
    """None selects everything. An empty text is refused: it may be a script's unset variable."""
    selector = Selector([], [], [], [])
    for n, term in enumerate([] if text is None else text.split(","), 1):
        match = _TERM.fullmatch(term.strip())
        if match is None:
            raise Refusal(422, f"selector: term {n} is none of key=value, key!=value, key and !key")
        if match["lacks"]:
            selector.absent.append(match["lacks"])
        elif match["op"]:
            pair = msgspec.json.encode({match["key"]: match["to"].strip()}).decode()
            (selector.unequal if match["op"] == "!=" else selector.equal).append(pair)
        else:
            selector.present.append(match["key"])
    return selector


def statements(module_file: str) -> dict[str, str]:
    """A module's statements, with `{selected}` filled in."""
    found = database.statements(module_file)
    return {name: text.replace("{selected}", _SELECTED) for name, text in found.items()}
