"""The bodies of the HTTP API, shared by the manager and the client."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from everwatch.common.model.lifecycle import Status, Verb
from everwatch.common.model.spec import (
    MAX_ENTRIES,
    Entry,
    Items,
    KindInfo,
    Name,
    Options,
    Params,
    RetrySpec,
    Strict,
    Text,
    Word,
    check_json,
)
from everwatch.common.model.topics import check_topic
from everwatch.common.util.units import Duration, parse_rate

MAX_SECRET_LENGTH = 65_536

T = TypeVar("T")
Names = Annotated[list[Name], Field(max_length=MAX_ENTRIES)]


def _check_rate(rate: str) -> str:
    parse_rate(rate)
    return rate


class Reply(BaseModel):
    """A reply may gain fields, so unknown ones are ignored."""

    model_config = ConfigDict(defer_build=True)


class Page(Reply, Generic[T]):
    """Pass `next` as `after` for the following page; it is null on the last."""

    items: list[T]
    next: str | None = None


class FieldError(Reply):
    """`entry` is the position in the manifest from 0, and `field` a dotted path within it."""

    entry: int | None = None
    name: str | None = None
    field: str
    message: str


class Problem(Reply):
    """An RFC 9457 problem. `detail` is one line with the cause and the fix."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


class Observer(Options):
    """An observer as it is now. Credentials in `params` are shown as `***`."""

    model_config = ConfigDict(extra="ignore")

    id: int
    name: str
    kind: str
    pool: str
    status: Status
    reason: str
    service: str | None
    epoch: int
    attempt: int
    params: dict[str, Any]
    secrets: list[str] | None = None
    labels: dict[str, str]
    created_at: datetime
    changed_at: datetime
    due_at: datetime | None
    last_data_at: datetime | None
    services: list[str] = Field([], description="Of all its copies, if it has several.")
    group: str | None = Field(None, description="The group that it is an observer of.")
    item_count: int | None = None
    observers: int | None = Field(None, description="How many a group has.")
    per_observer: int | None = Field(None, description="Only a group has this.")
    max_per_service: int | None = None

    @field_validator("retry", mode="before")
    @classmethod
    def _of_any_release(cls, retry: Any) -> Any:
        return retry and RetrySpec.model_validate(retry, extra="ignore")


class ObserverDetail(Observer):
    """One observer, with what is too large or costly for a list."""

    state_version: int = Field(1, description="The version of its kind that wrote its state.")
    back_to: int | None = Field(None, description="A lower version that may have that state.")
    error: str | None
    backlog: int
    parked: int
    missed: int = Field(0, description="Events that came while its inbox was full.")


class Item(Reply):
    item: str
    observer: str


class ItemsChange(Strict):
    add: Items = []
    remove: Items = []


class ItemsChanged(Reply):
    """Not counting those that it already had, or did not have."""

    added: int
    removed: int


class Transition(Reply):
    """One line of an observer's history."""

    n: int
    at: datetime
    event: str
    status: Status
    reason: str
    service: str | None
    epoch: int
    attempt: int


class LogLine(Reply):
    id: int
    at: datetime
    level: str
    message: str
    service: str
    epoch: int


class Service(Reply):
    id: int
    name: str
    status: Literal["alive", "draining", "drained", "dead", "stopped"]
    reason: str
    pool: str
    version: str
    host: str
    pid: int
    capacity: int
    running: int
    kinds: list[str]
    cpu: float = Field(description="Percent of one core, runners included.")
    memory: int = Field(description="Resident bytes, runners included.")
    witnesses: list[Literal["postgres", "broker"]]
    started_at: datetime
    covered: bool = Field(description="Whether the rest of its pool has room for its observers.")


class Kind(KindInfo):
    rules: SkipJsonSchema[dict[str, Any] | None] = Field(None, exclude=True)
    pool: str
    services: int = Field(description="How many live services offer it.")


class PoolSummary(Reply):
    name: str
    services: int
    capacity: int
    running: int
    waiting: int
    survives_loss: bool = Field(description="Whether it could lose its largest service.")


class Activity(Reply):
    """How often each history event happened in one minute."""

    minute: datetime
    counts: dict[str, int]


class Overview(Reply):
    statuses: dict[Status, int]
    pools: list[PoolSummary]
    activity: list[Activity]
    outbox: int


class Budget(Strict):
    rate: Annotated[str, Field(max_length=50), AfterValidator(_check_rate)]


class RolloutOptions(Strict):
    batch: int | None = Field(None, ge=1, le=10_000, description="By default, a tenth.")
    timeout: Duration = Field(60.0, gt=0, description="For each batch to become healthy.")
    healthy_for: Duration = Field(5.0, description="How long each must run without an error.")


class Manifest(Strict):
    """`defaults` holds entry fields; its `params`, `labels` and `retry` merge key by key."""

    budgets: dict[Word, Budget] = {}
    defaults: dict[str, Any] = {}
    observers: list[dict[str, Any]] = Field([], max_length=MAX_ENTRIES)


class Apply(Manifest):
    prune: Text | None = Field(None, description="Stop what this selects and the manifest lacks.")
    max_prune: int | None = Field(None, ge=0, description="By default, a tenth of the selection.")
    allow_pending: bool = False
    dry_run: bool = False
    rollback: RolloutOptions | None = None


class Change(Reply):
    name: str
    action: Literal["create", "update", "relabel", "prune"]
    before: Entry | None
    after: Entry | None


class Applied(Reply):
    """Names by what happened to them. With `rollout`, by what is to happen."""

    created: list[str]
    updated: list[str]
    relabelled: list[str]
    pruned: list[str]
    unchanged: int
    budgets: list[str] = Field(description="The budgets that are new or changed.")
    changes: list[Change] = Field([], description="Only in a dry run.")
    rollout: int | None = None


class Rollout(Reply):
    id: int
    status: Literal["running", "done", "compensating", "rolled_back"]
    reason: str
    total: int
    applied: int
    compensated: int
    skipped: int = Field(description="Left alone, because an operator gave a later order.")
    error: str | None = Field(description="Why the current compensation keeps failing.")
    created_at: datetime


class Selection(Strict):
    """Either names or a label selector such as `site=a,tier!=free,beta,!old`."""

    names: Names = []
    selector: Text | None = None


class Order(Selection):
    verb: Verb


class Downgrade(Selection):
    to: int = Field(ge=1, lt=2**31, description="The lowest version that may have their state.")


class Ordered(Reply):
    names: list[str]
    changed: int


class Progress(Reply):
    """How far the selected observers are with their last orders."""

    statuses: dict[Status, int] = Field(description="Of those that have acted on their order.")
    pending: int = Field(description="Those that have not, or that still wait for a service.")
    examples: list[Observer] = Field(description="A few that are pending, retrying or failed.")


class Rebalance(Strict):
    pool: Word | None = None
    dry_run: bool = False


class Move(Reply):
    source: str
    target: str
    count: int


class Rebalanced(Reply):
    moves: list[Move]
    names: list[str]


class StateEdit(Strict):
    changes: Params = Field(description="A null value deletes its key.")


class Publish(Strict):
    topic: Annotated[str, AfterValidator(check_topic)]
    data: Annotated[Any, AfterValidator(check_json)] = None
    id: Annotated[Text, Field(min_length=1, max_length=200)] | None = Field(
        None, description="Repeat an id, and each inbox still takes the event once."
    )


class Published(Reply):
    id: str


class InboxItem(Reply):
    seq: int
    id: str
    topic: str
    source: str
    time: datetime
    data: Any
    failures: int
    error: str | None


class Replay(Strict):
    ids: list[Text] | None = Field(None, description="By default, every parked event.")


class Replayed(Reply):
    count: int


class SecretValue(Strict):
    value: Annotated[
        str, Field(min_length=1, max_length=MAX_SECRET_LENGTH), AfterValidator(check_json)
    ] = Field(repr=False, json_schema_extra={"writeOnly": True})


class Secret(Reply):
    """A stored secret. No reply has its value."""

    name: str
    key_id: str = Field(description="A fingerprint of the key that encrypts it.")
    changed_at: datetime


class SecretChanged(Reply):
    name: str
    restarted: int = Field(description="How many observers were ordered to restart.")


class Rekeyed(Reply):
    key_id: str
    count: int = Field(description="How many secrets had another key.")


class Access(Reply):
    read_only: bool
