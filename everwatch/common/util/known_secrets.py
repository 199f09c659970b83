"""The secrets that this process knows, whose they are, and where they occur in a text."""

import json
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import TypeVar
from urllib.parse import quote, quote_plus

from yarl import URL

# A shorter secret occurs in honest text by chance, so it is not looked for in another's.
LONG = 8
# How many of an owner's secrets are kept: of those given to it, and of those that it has learnt.
KEPT = 1000
# How many are kept after their owner has let them go, since a late error may still quote one.
RETIRED = 1000

T = TypeVar("T")
Forms = tuple[str, ...]

_lock = threading.RLock()
# Each with the number of times that it is held. With the lengths that follow each beginning, a
# search costs the same with one secret or 50,000.
_long: Counter[str] = Counter()
_lengths: dict[str, Counter[int]] = {}
_short: Counter[str] = Counter()
_retired: deque[Forms] = deque()


class Secrets:
    """One owner's. They are known for as long as anything refers to this object."""

    __slots__ = ("_forms", "_given", "_learnt")

    def __init__(self) -> None:
        self._given: dict[str, Forms] = {}
        self._learnt: dict[str, Forms] = {}
        self._forms: Forms | None = None

    def add(self, secret: str, *, given: bool = False) -> None:
        """No number of tokens that it has learnt pushes out a secret that was `given`."""
        held = self._given if given else self._learnt
        with _lock:
            held[secret] = held.pop(secret, ()) or _hold(_spellings(secret))
            if len(held) > KEPT:
                _retired.append(held.pop(next(iter(held))))
            self._forms = None
            while len(_retired) > RETIRED:
                _release(_retired.popleft())

    @property
    def forms(self) -> Forms:
        """Every spelling, the longest first."""
        if (forms := self._forms) is None:
            with _lock:
                held = (*self._given.values(), *self._learnt.values())
                found = {form for each in held for form in each}
                forms = self._forms = tuple(sorted(found, key=len, reverse=True))
        return forms

    def __del__(self) -> None:
        # A collection may interrupt a search, so the next `add` does the forgetting.
        _retired.extend((*self._given.values(), *self._learnt.values()))


def _spellings(secret: str) -> Forms:
    """The value, also as URLs, `repr` and JSON spell it."""
    forms = {
        secret,
        secret.strip(),
        quote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
        URL.build(query={"k": secret}).raw_query_string[2:],
        URL.build(query_string=secret).raw_query_string,
        repr(secret)[1:-1],
        repr(secret.encode())[2:-1],
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        # Inside a longer text that has both kinds of quote, `repr` escapes one.
        repr(f'"{secret}')[2:-1],
        # A traceback or a log may show a key of many lines one line at a time.
        *(line for line in secret.splitlines() if len(line) >= 16),
    }
    return tuple(forms - {""})


def _hold(forms: Forms) -> Forms:
    for form in forms:
        if len(form) < LONG:
            _short[form] += 1
        else:
            _long[form] += 1
            _lengths.setdefault(form[:LONG], Counter())[len(form)] += 1
    return forms


def _release(forms: Forms) -> None:
    for form in forms:
        if len(form) < LONG:
            _count_down(_short, form)
        else:
            _count_down(_long, form)
            _count_down(_lengths[form[:LONG]], len(form))
            if not _lengths[form[:LONG]]:
                del _lengths[form[:LONG]]


def _count_down(counts: Counter[T], key: T) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


def occurrences(text: str, own: Iterable[str] | None) -> Iterator[tuple[int, int]]:
    """The spans of all long secrets and of its owner's short ones. With no owner, of all."""
    # It takes copies and no lock, since a thread or a signal handler may log at any moment.
    if _long:
        for at in [at for at in range(len(text)) if text[at : at + LONG] in _lengths]:
            for length in tuple(_lengths.get(text[at : at + LONG], ())):
                if text[at : at + length] in _long:
                    yield at, at + length
    for form in tuple(_short) if own is None else own:
        at = -1
        while len(form) < LONG and (at := text.find(form, at + 1)) >= 0:
            yield at, at + len(form)
