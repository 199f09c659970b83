"""What a user asks for: one manifest entry, and the limits on it."""

import math
import re
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from everwatch.common.model import credentials, hours
from everwatch.common.model.items import MAX_ITEMS, MAX_PER_OBSERVER, check_items
from everwatch.common.model.numbers import Number
from everwatch.common.model.topics import check_pattern
from everwatch.common.util.masking import SECRET_NAME, SECRET_NAME_RULE
from everwatch.common.util.units import Duration

MAX_DEPTH = 32
MAX_SPEC_BYTES = 256 * 1024
MAX_ENTRIES = 250_000

_NAME = re.compile(r"\w[\w.:@+=-]{0,199}")
WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}")
_LABEL_KEY = re.compile(r"\w[\w./-]{0,99}")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def _matching(pattern: re.Pattern[str], rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not pattern.fullmatch(text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def check_json(value: Any, depth: int = 0) -> Any:
    """Refuse what JSON or Postgres cannot hold."""
    if isinstance(value, str):
        if _UNSTORABLE.search(value):
            raise ValueError("text must not contain NUL or a lone surrogate")
    elif isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise ValueError(f"values may be nested {MAX_DEPTH} deep at most")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_json(item, depth + 1)
    elif isinstance(value, Number):
        if math.isinf(value) or len(value.digits.lower().partition("e")[2]) > 5:
            raise ValueError("a number is out of range")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("NaN and infinity are not JSON")
    return value


def _check_hours(active: Any) -> Any:
    texts = active if isinstance(active, list | tuple) else [active]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("expected text such as Mon-Fri 09:00-17:30 Europe/Berlin, or a list of it")
    hours.parse(texts)
    return active


Name = Annotated[
    str,
    _matching(
        _NAME, "a name is 1 to 200 letters, digits or _ . : @ + = -, a letter or digit first"
    ),
]
Word = Annotated[
    str, _matching(WORD, "expected 1 to 63 of A-Z a-z 0-9 _ . -, a letter or digit first")
]
LabelKey = Annotated[
    str, _matching(_LABEL_KEY, "a label's key is 1 to 100 letters, digits or _./-")
]
Text = Annotated[str, Field(max_length=1000), AfterValidator(check_json)]
Labels = Annotated[dict[LabelKey, Text], Field(max_length=64)]
Params = Annotated[dict[str, Any], AfterValidator(check_json)]
Pattern = Annotated[str, AfterValidator(check_pattern)]
Active = Annotated[str | list[str], BeforeValidator(_check_hours)]
SecretName = Annotated[str, _matching(SECRET_NAME, SECRET_NAME_RULE)]
Items = Annotated[list[str], Field(max_length=MAX_ITEMS), AfterValidator(check_items)]
Isolation = Literal["shared", "process"]
T = TypeVar("T")


class Strict(BaseModel):
    """A misspelt field is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)


class RetrySpec(Strict):
    """Fields of a retry policy. One that is left out comes from the kind, then the default."""

    initial: Duration | None = Field(None, gt=0)
    max: Duration | None = Field(None, gt=0)
    factor: float | None = Field(None, ge=1, le=100)
    jitter: float | None = Field(None, ge=0, le=1)
    intervals: list[Duration] | None = Field(None, min_length=1, max_length=100)
    attempts: int | None = Field(None, ge=1, le=2**31 - 1)
    reset_after: Duration | None = Field(None, gt=0)
    only: list[Text] | None = Field(None, max_length=100)
    never: list[Text] | None = Field(None, max_length=100)


class Options(Strict):
    """What a kind may preset and an observer may override."""

    retry: RetrySpec | None = None
    stall_after: Duration | None = Field(None, description="0 turns the kind's limit off.")
    budget: Word | None = None
    isolation: Isolation | None = None
    subscribes: list[Pattern] | None = Field(None, max_length=100)
    standby: bool | None = Field(None, description="A second copy, on another service.")
    batch: bool | None = Field(
        None, description="Events of one topic that wait together travel as one AMQP message."
    )
    active: Active | None = Field(
        None, description="When it runs, such as Mon-Fri 09:00-17:30 Europe/Berlin."
    )


def in_force(own: T | None, preset: T | None) -> T | None:
    """An observer's own option, even a 0 or an empty list, else its kind's. None is the default."""
    return preset if own is None else own


class Spec(Options):
    """The part of an entry whose change restarts the observer."""

    params: Params = Field(default_factory=dict)
    secrets: list[SecretName] | None = Field(
        None, max_length=1000, description="The names that its ${secret:name} references may read."
    )


class Entry(Spec):
    """One observer in a manifest."""

    name: Name
    kind: Word
    pool: Word = "default"
    labels: Labels = Field(default_factory=dict)
    items: Items | None = Field(None, description="Keys to deal to observers NAME.1, NAME.2, ...")
    per_observer: int | None = Field(
        None, ge=1, le=MAX_PER_OBSERVER, description="The most items that each gets; 100 if unset."
    )
    max_per_service: int | None = Field(
        None, ge=1, le=2**31 - 1, description="The most of its copies that one service runs."
    )


class KindInfo(BaseModel):
    """What a service registers about a kind that it can run."""

    model_config = ConfigDict(defer_build=True)

    name: Word
    description: str
    params_schema: dict[str, Any]
    finite: bool
    # A plain `def`, which always has a process of its own.
    plain: bool = False
    options: Options
    # Of its state.
    version: int = 1
    # See `rules`. Release 0.1 recorded none.
    rules: dict[str, Any] | None = None
    # The fields of an entry that its release of Everwatch knows.
    fields: list[str] = Field(default_factory=lambda: sorted(Entry.model_fields))

    @field_validator("options", mode="before")
    @classmethod
    def _of_any_release(cls, options: Any) -> Options:
        return Options.model_validate(options, extra="ignore")

    @cached_property
    def secret_schemas(self) -> list[dict[str, Any]]:
        """The outline of its schema, if that declares a secret field."""
        outline = credentials.outline(self.params_schema)
        return [outline] if credentials.declares(outline) else []
