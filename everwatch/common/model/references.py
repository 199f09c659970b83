"""`${secret:name}` in parameters, and how to write that text without meaning it.

In a run of dollars before `{secret`, each pair stands for one dollar. One left over begins a
reference.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from everwatch.common.model import numbers
from everwatch.common.util.masking import SECRET_NAME, SECRET_REFERENCE
from everwatch.common.util.nested import Path, leaves, mapped

OPENING = "${secret"
_MENTION = re.compile(r"(?<!\$)(\$++)(\{secret(?::([^{}]*+)\})?)")
_ESCAPE = "to pass the text as it is, write $${secret or use everwatch.literal"
_MALFORMED = "a secret is written ${secret:name}, with letters, digits, _ and - in the name"


def strings(value: Any) -> Iterator[tuple[Path, str]]:
    """Every text in a JSON value, with its place."""
    return ((path, each) for path, each in leaves(value) if isinstance(each, str))


def _rewritten(value: Any, replace: Callable[[re.Match[str]], str]) -> Any:
    return mapped(
        value, lambda v: _MENTION.sub(replace, v) if isinstance(v, str) and OPENING in v else v
    )


def literal(value: Any) -> Any:
    """Text, or JSON with text in it, as a parameter that reaches the observer unchanged."""
    return _rewritten(value, lambda match: match[1] + match[0])


def resolved(value: Any, read: Callable[[str], str]) -> Any:
    """The value as its observer gets it. What `read` returns is not searched again."""

    def replace(match: re.Match[str]) -> str:
        pairs, refers = divmod(len(match[1]), 2)
        if refers and match[3] is not None:
            return "$" * pairs + read(match[3])
        return "$" * (pairs + refers) + match[2]

    return _rewritten(value, replace)


def unescaped(params: bytes) -> bytes:
    """JSON for a model to judge: literal text as it will arrive, and references as they are."""
    if b"$${secret" not in params:
        return params
    return numbers.encode(resolved(numbers.load(params), lambda name: f"${{secret:{name}}}"))


def names(value: Any) -> set[str]:
    """The secrets that a value refers to."""
    if OPENING not in repr(value):
        return set()
    found = (name for _, text in strings(value) for name in SECRET_REFERENCE.findall(text))
    return set(filter(SECRET_NAME.fullmatch, found))


def faults(params: Any, listed: Collection[str] | None) -> Iterator[tuple[Path, str]]:
    """The first reference in each text that is malformed, or that its entry does not list."""
    for path, text in strings(params):
        for dollars, _, name in _MENTION.findall(text):
            if len(dollars) % 2 and name not in (listed or ()):
                valid = SECRET_NAME.fullmatch(name)
                yield path, unlisted(name) if valid else f"{_MALFORMED}; {_ESCAPE}"
                break


def unlisted(name: str) -> str:
    return f"the entry does not list the secret {name!r}: add it to `secrets`, or, {_ESCAPE}"
