"""Filling in messages to send. A secret's own text is never taken for a placeholder."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from everwatch.common.util.nested import mapped
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.builtin.websocket.params import Params
from everwatch.observer_service.builtin.websocket.patterns import Parsed, text_of

ITEM = "${item}"
_EITHER = re.compile(r"\$\{items?\}")
_REFERENCE = re.compile(r"\$\{([^{}]+)\}")
# Stands for a secret's "{" until a template has been filled. No item or feed can know it.
_BRACE = secrets.token_hex(16)


def names_items(template: Any) -> bool:
    return _EITHER.search(text_of(template)) is not None


def names_one(template: Any) -> bool:
    """Whether it has ${item} outside every list of its own."""
    if isinstance(template, dict):
        return any(ITEM in key or names_one(value) for key, value in template.items())
    return isinstance(template, str) and ITEM in template


def fill(template: Any, items: Sequence[str]) -> Any:
    """In the innermost list around ${item}, the element repeats for each item."""
    if isinstance(template, str):
        return exposed(_EITHER.sub(lambda _: ",".join(items), template))
    if isinstance(template, dict):
        return {fill(key, items): fill(value, items) for key, value in template.items()}
    if not isinstance(template, list):
        return template
    singly = [[item] for item in items]
    return [fill(e, some) for e in template for some in (singly if names_one(e) else [items])]


def answer(template: Any, ping: Parsed) -> Any:
    """The template with the ping's fields. One that fills a whole text keeps its type."""
    return mapped(template, lambda each: _with_fields(each, ping))


def _with_fields(template: Any, ping: Parsed) -> Any:
    if not isinstance(template, str):
        return template
    if whole := _REFERENCE.fullmatch(template):
        return ping.field(whole[1])
    return exposed(_REFERENCE.sub(lambda found: text_of(ping.field(found[1])), template))


def shielded(ctx: Context, params: Params) -> Params:
    """With templates in which no secret has a brace."""
    given = ctx._params_with("{", _BRACE)
    if given is None:
        return params
    changes = {name: given.get(name) for name in ("subscribe", "unsubscribe")}
    if params.echo:
        changes["echo"] = params.echo.model_copy(update={"send": given["echo"]["send"]})
    return params.model_copy(update=changes)


def exposed(message: Any) -> Any:
    """With its secrets as they are."""
    return mapped(message, lambda v: v.replace(_BRACE, "{") if isinstance(v, str) else v)
