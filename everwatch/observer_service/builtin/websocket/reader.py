"""What each of a connection's messages is: an event, a refusal, or part of the conversation."""

import asyncio
import base64
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import msgspec

from everwatch.common.model import numbers
from everwatch.common.model.batches import check_ids
from everwatch.common.model.events import MAX_VALUE_BYTES
from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service.api.context import Context
from everwatch.observer_service.builtin.websocket import events, patterns, templates
from everwatch.observer_service.builtin.websocket.connection import Connection, TooBig
from everwatch.observer_service.builtin.websocket.params import WHOLE, Messages, Params, listed
from everwatch.observer_service.builtin.websocket.patterns import Parsed

# A topic, bodies and ids: one event's, and those of several in a row.
Event = tuple[str, bytes, str | None]
Run = tuple[str, list[bytes], list[str] | None]
Judge = Callable[[Parsed], bool]

# Of a refusal's text, in the error.
QUOTED = 500
# Without items, events may well look like refusals. So only this many messages after a request
# are searched: a greeting, and the answer.
ANSWERS = 2
# Bytes of unpacked messages to hold at once.
UNPACKED = 2**20


class Refused(EverwatchError):
    """The feed has said no."""


class Reader:
    __slots__ = (
        "_connection",
        "_ctx",
        "_id",
        "_params",
        "_topic",
        "_words",
        "answers_due",
        "login",
        "on_refusal",
    )

    def __init__(self, ctx: Context, params: Params, connection: Connection) -> None:
        self._ctx, self._params, self._connection = ctx, params, connection
        self._topic = params.topic_for("websocket", ctx.name)
        self._id: tuple[str, ...] = tuple(listed(params.id))
        watched = [*listed(params.error), *listed(params.ignore)]
        watched += [params.echo.when] if params.echo else []
        self._words = tuple(set(map(patterns.word_of, watched)))
        # Until the login has been answered, something to wait on.
        self.login = None if params.login is None else asyncio.Event()
        # How many more messages to search for the usual forms of a refusal.
        self.answers_due: float = 0
        # With items, a refusal need not end the connection.
        self.on_refusal: Callable[[Parsed], None] | None = None

    def asked(self) -> None:
        """A request has just been sent."""
        self.answers_due = max(self.answers_due, ANSWERS)

    def runs(self, frames: list[bytes], binary: bool) -> Iterable[Run]:
        """The events of these messages, in order. A refusal is raised after those before it."""
        if binary and self._params.gzip:
            return self._unpacked(frames)
        joined = b" ".join(frames)
        if not joined or self.login or events.may_mention(joined, self._watched_words()):
            return self._one_by_one(frames, self._is_event)
        self.answers_due -= len(frames)
        return self._at_once(frames, joined) or self._one_by_one(frames, _surely)

    def _unpacked(self, frames: list[bytes]) -> Iterator[Run]:
        messages, size = [], 0
        try:
            for frame in frames:
                messages.append(events.gunzip(frame, self._params.max_size))
                if (size := size + len(messages[-1])) > UNPACKED:
                    full, messages, size = messages, [], 0
                    yield from self.runs(full, False)
        except events.NOT_GZIP:
            yield from self.runs(messages, False)
            raise
        yield from self.runs(messages, False)

    def _at_once(self, frames: list[bytes], joined: bytes) -> list[Run] | None:
        """The runs, if each message is an event as it stands. Busy feeds depend on this."""
        params = self._params
        if params.events or max(map(len, frames)) > MAX_VALUE_BYTES:
            return None
        try:
            if self._ctx.mask(text := joined.decode()) != text:
                return None
            ids = events.column(frames, self._id) if self._id else None
            words = events.column(frames, (params.topic_field,)) if params.topic_field else None
            if ids is not None:
                check_ids(ids)
            elif words is None:
                events.check(frames)
        except events.NOT_ORDINARY:
            return None
        if b"\n" in joined or b"\r" in joined:
            frames = list(map(events.one_line, frames))
        if words is None:
            return [(self._topic, frames, ids)]
        runs: list[Run] = []
        start = 0
        for word, same in groupby(words):
            part = slice(start, start := start + len(list(same)))
            runs.append((events.topic_of(self._topic, word), frames[part], ids and ids[part]))
        return runs

    def _watched_words(self) -> tuple[bytes, ...]:
        words = self._words
        if self.answers_due > 0 and self._params.error is None:
            words += patterns.REFUSAL_WORDS
        if self._connection.pongs_due:
            words += (b"pong", patterns.word_of(self._params.ping_message or ""))
        return words

    def _one_by_one(self, frames: list[bytes], is_event: Judge) -> Iterator[Run]:
        found: list[Event] = []
        try:
            for frame in frames:
                for event in self._events(frame, is_event):
                    if len(event[1]) > MAX_VALUE_BYTES:
                        raise TooBig(MAX_VALUE_BYTES)
                    found.append(event)
        except (Refused, TooBig):
            yield from _in_runs(found)
            raise
        yield from _in_runs(found)

    def _events(self, frame: bytes, is_event: Judge) -> Iterator[Event]:
        message, body = self._parse(frame)
        field = self._params.events
        if field == WHOLE and isinstance(message.value, list):
            # Such feeds put their answers in the same lists as their events.
            for part, value in events.split(body, message.value, ()):
                if is_event(event := Parsed(part.decode(), value)):
                    yield self._event(part, event, event)
        elif is_event(message):
            parts = _listed_in(body, message, field) if field and field != WHOLE else None
            if parts is None:
                yield self._event(body, message, message)
            for part, value in parts or ():
                yield self._event(part, Parsed(part.decode(), value), message)

    def _parse(self, frame: bytes) -> tuple[Parsed, bytes]:
        """The message and its body. JSON goes out as it came, with every digit of its numbers."""
        try:
            text = self._ctx.mask(frame.decode())
        except UnicodeDecodeError:
            return Parsed("", None), b'{"base64":"%b"}' % base64.b64encode(frame)
        try:
            return Parsed(text, msgspec.json.decode(text)), events.one_line(text.encode())
        except events.NOT_JSON:
            return Parsed(text, text), numbers.encode(text)

    def _event(self, body: bytes, event: Parsed, message: Parsed) -> Event:
        field = self._params.topic_field
        topic = events.topic_of(self._topic, field and events.field_of(event, message, field))
        return topic, body, events.id_of(event, message, self._id) if self._id else None

    def _is_event(self, message: Parsed) -> bool:
        """Acts on one that is not."""
        params, connection = self._params, self._connection
        if params.echo and patterns.matches(params.echo.when, message):
            connection.reply(templates.answer(params.echo.send, message))
        elif connection.pongs_due and patterns.is_pong(message, params.ping_message or ""):
            connection.pongs_due -= 1
        elif self.login and _any_matches(params.logged_in, message):
            self._admit()
        elif _any_matches(params.ignore, message):
            pass
        elif self._is_refusal(message):
            self._refuse(message)
        elif not self.login:
            return True
        elif params.logged_in is None:
            self._admit()
        return False

    def _is_refusal(self, message: Parsed) -> bool:
        if self._params.error is not None:
            return _any_matches(self._params.error, message)
        due, self.answers_due = self.answers_due, self.answers_due - 1
        return (due > 0 or self.login is not None) and patterns.is_refusal(message)

    def _refuse(self, message: Parsed) -> None:
        if self.login or self.on_refusal is None:
            raise Refused(
                f"the feed refused{' the login' if self.login else ''}: {quoted(message)}"
            )
        self.on_refusal(message)

    def _admit(self) -> None:
        assert self.login
        self.login.set()
        self.login = None


def quoted(refusal: Parsed) -> str:
    return refusal.text[:QUOTED]


def _listed_in(body: bytes, message: Parsed, field: str) -> list[tuple[bytes, object]] | None:
    try:
        return events.split(body, message.value, field.split("."))
    except KeyError:
        return None


def _surely(_: Parsed) -> bool:
    return True


def _any_matches(given: Messages | None, message: Parsed) -> bool:
    return given is not None and any(patterns.matches(each, message) for each in listed(given))


def _in_runs(found: list[Event]) -> Iterator[Run]:
    for (topic, no_id), same in groupby(found, lambda event: (event[0], event[2] is None)):
        _, bodies, ids = zip(*same, strict=True)
        yield topic, list(bodies), None if no_id else list(ids)
