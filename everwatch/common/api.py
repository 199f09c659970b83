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
    failing: bool = Field(False, description="It has failed, or says so, and not worked since.")
    in_doubt: bool = Field(False, description="Its service may be dead, whatever its status.")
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
    error_at: datetime | None = None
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


class Matching(Reply):
    """The observers that a list's filters match."""

    total: int
    names: list[str] = Field([], description="The first few, if `ids` were asked for.")
    ids: list[int] = Field([], description="All of them, for an order.")


class Revision(Reply):
    """An observer's manifest entry. To edit it, apply it with `revision` under `expect`."""

    id: int
    revision: str
    entry: dict[str, Any]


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
    failing: bool = Field(False, description="It worked only while `processing` and not this.")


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
    status: Literal["alive", "draining", "drained", "in_doubt", "dead", "stopped"]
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
    ended_at: datetime | None = None
    covered: bool = Field(description="Whether the rest of its pool could run its observers now.")
    uncovered: str | None = Field(None, description="If not, why.")
    stranded: int = Field(0, description="How many of them would have nowhere to go.")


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
    failing: int = 0
    in_doubt: int = Field(0, description="Observers whose service may be dead.")
    survives_loss: bool = Field(description="Whether it could lose any one service now.")
    uncovered: str | None = Field(None, description="If not, why.")


class Activity(Reply):
    """How often each history event happened in one minute."""

    minute: datetime
    counts: dict[str, int]


class Trouble(Reply):
    """A server that is not doing its part now."""

    server: Literal["postgres", "broker"]
    state: Literal["away", "alarm", "refusing"]
    detail: str
    since: datetime | None = None
    on_hold: list[str]


class Incident(Reply):
    what: str = Field(description="`service_died`, `broker_away` or `broker_alarm`.")
    detail: str
    service: str | None = None
    at: datetime
    ended_at: datetime | None = Field(None, description="When it, or its name, was back.")


class Servers(Reply):
    now: datetime
    troubles: list[Trouble]


class Overview(Servers):
    statuses: dict[Status, int]
    failing: int
    in_doubt: int
    incidents: list[Incident] = Field(description="Of the last day, newest first.")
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
    expect: dict[Name, Text] = Field({}, description="Refuse unless these have these revisions.")
    rollback: RolloutOptions | None = None


class Change(Reply):
    name: str
    action: Literal["create", "update", "relabel", "prune"]
    restarts: bool
    before: Entry | None
    after: Entry | None


class Applied(Reply):
    """Names by what happened to them. With `rollout`, by what is to happen."""

    created: list[str]
    updated: list[str]
    relabelled: list[str]
    pruned: list[str]
    unchanged: int
    paused: list[str] = Field([], description="Those of the updated that stay paused.")
    budgets: list[str] = Field(description="The budgets that are new or changed.")
    changes: list[Change] = Field([], description="Only in a dry run.")
    rollout: int | None = None


class AtFault(Reply):
    id: int
    name: str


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
    ended_at: datetime | None = None
    at_fault: list[AtFault] = Field([], description="A few of those that made it roll back.")


class Selection(Strict):
    """Names, ids, or a label selector such as `site=a,tier!=free,beta,!old`."""

    names: Names = []
    ids: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field([], max_length=MAX_ENTRIES)
    selector: Text | None = None


class Order(Selection):
    verb: Verb


class Downgrade(Selection):
    to: int = Field(ge=1, lt=2**31, description="The lowest version that may have their state.")


class Ordered(Reply):
    """The last three count those that a restart or a resume does not start."""

    names: list[str]
    changed: int
    paused: int = Field(0, description="Of the changed: they stay paused.")
    ended: int = Field(0, description="Of the changed: they stay completed or failed.")
    stopped: int = Field(0, description="Unchanged, because they are stopped or being stopped.")


class Progress(Reply):
    """How far the selected observers are with their last orders."""

    statuses: dict[Status, int] = Field(description="Of those that have acted on their order.")
    pending: int = Field(description="Those that have not, or that still wait for a service.")
    failing: int = Field(0, description="Those of `statuses` that are failing or retrying.")
    examples: list[Observer] = Field(description="A few that are pending or failing.")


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
    idle: Status | None = Field(None, description="Its status, if it will not take them as it is.")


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
