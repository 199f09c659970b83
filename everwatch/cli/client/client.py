"""The manager's API, for Python."""

import builtins
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Self, TypeVar

import msgspec
from pydantic import BaseModel

from everwatch.cli.client import waiting
from everwatch.cli.client.calling import Calling
from everwatch.cli.client.errors import Refused, Unfinished, Unreachable
from everwatch.cli.client.transport import PAGE, Transport, encode, segment
from everwatch.common import api
from everwatch.common.model import calls, numbers
from everwatch.common.model.call_errors import CallError
from everwatch.common.model.events import Event
from everwatch.common.model.items import flatten
from everwatch.common.model.lifecycle import Verb
from everwatch.common.model.spec import Entry

__all__ = ["Client", "Refused", "Unfinished", "Unreachable"]

M = TypeVar("M", bound=BaseModel)
Entries = Iterable[Entry | Mapping[str, Any]] | api.Manifest | Mapping[str, Any]

_load_state = msgspec.json.Decoder(dict[str, Any], float_hook=numbers.number).decode
_load_event = msgspec.json.Decoder(Event, float_hook=numbers.number).decode


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _revealed(given: Any) -> Any:
    """An entry or its parameters, with the values of a model's secret fields."""
    if isinstance(given, BaseModel):
        return numbers.fields_of(given, reveal=True, exclude_unset=True)
    if isinstance(given, Mapping) and isinstance(given.get("params"), BaseModel):
        return {**given, "params": _revealed(given["params"])}
    return given


class Client:
    """Without arguments, it uses `EVERWATCH_URL` and `EVERWATCH_TOKEN`, or a running dev.

    A call raises `Refused` or `Unreachable`. `timeout` is how long the manager may stay silent.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 120.0
    ) -> None:
        self._http = Transport(url, token, timeout)
        self._calling = Calling(self._http)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._calling.close()
        await self._http.close()

    async def _call(self, reply: type[M], method: str, path: str, body: Any = None, **q: Any) -> M:
        return reply.model_validate(numbers.load(await self._http.call(method, path, body, **q)))

    async def _all(self, model: type[M], path: str, **query: Any) -> builtins.list[M]:
        return await self._http.items(
            path, lambda page: map(model.model_validate, numbers.load(page)), **query
        )

    async def create(
        self,
        name: str,
        kind: str,
        params: Mapping[str, Any] | BaseModel | None = None,
        *,
        allow_pending: bool = False,
        restore: bool = False,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> api.Observer:
        """Create one observer. `fields` are an entry's others: `labels`, `pool`, `retry`, ..."""
        return await self._call(
            api.Observer,
            "POST",
            "observers",
            _given(name=name, kind=kind, params=_revealed(params), **fields),
            headers=None if idempotency_key is None else {"Idempotency-Key": idempotency_key},
            allow_pending=allow_pending,
            restore=restore,
        )

    async def apply(
        self,
        entries: Entries = (),
        *,
        rollback: api.RolloutOptions | Mapping[str, Any] | bool | None = None,
        **options: Any,
    ) -> api.Applied:
        """Store a manifest, all or nothing. `options` are the other fields of `api.Apply`."""
        body: dict[str, Any] = (
            dict(entries)
            if isinstance(entries, api.Manifest | Mapping)
            else {"observers": [*map(_revealed, entries)]}
        )
        rollout = {} if rollback is True else None if rollback is False else rollback
        body |= _given(rollback=rollout, **options)
        return await self._call(api.Applied, "POST", "apply", body)

    async def diff(self, entries: Entries = (), **options: Any) -> api.Applied:
        """What `apply` would do, with each entry before and after in `changes`."""
        return await self.apply(entries, **options | {"dry_run": True})

    async def entry(self, name: str) -> api.Revision:
        """An observer's manifest entry, to change and give to `edit`."""
        return await self._call(api.Revision, "GET", f"observers/{segment(name)}/entry")

    async def edit(self, edited: api.Revision, **options: Any) -> api.Applied:
        """Apply its `entry`, keeping the state. Refused if the observer has changed meanwhile."""
        expect = {edited.entry["name"]: edited.revision}
        return await self.apply([edited.entry], expect=expect, **options)

    async def export(self, selector: str | None = None) -> api.Manifest:
        return await self._call(api.Manifest, "GET", "export", selector=selector)

    async def order(
        self, verb: Verb, *names: str, selector: str | None = None, ids: Iterable[int] = ()
    ) -> api.Ordered:
        """Give one order, all or nothing. By `ids`, it never reaches a new holder of a name."""
        body = _given(verb=verb, names=names, selector=selector, ids=[*ids] or None)
        if not names and selector is None and "ids" not in body:
            return api.Ordered(names=[], changed=0)
        return await self._call(api.Ordered, "POST", "orders", body)

    async def stop(self, *names: str, selector: str | None = None) -> api.Ordered:
        return await self.order("stop", *names, selector=selector)

    async def pause(self, *names: str, selector: str | None = None) -> api.Ordered:
        return await self.order("pause", *names, selector=selector)

    async def resume(self, *names: str, selector: str | None = None) -> api.Ordered:
        return await self.order("resume", *names, selector=selector)

    async def restart(self, *names: str, selector: str | None = None) -> api.Ordered:
        return await self.order("restart", *names, selector=selector)

    async def downgrade(self, *names: str, to: int, selector: str | None = None) -> api.Ordered:
        """Let version `to` of their kind have state that a later version wrote."""
        if not names and selector is None:
            return api.Ordered(names=[], changed=0)
        body = _given(names=names, selector=selector, to=to)
        return await self._call(api.Ordered, "POST", "downgrade", body)

    async def progress(self, *names: str, selector: str | None = None) -> api.Progress:
        """How far the observers are with their last orders."""
        if not names and selector is None:
            return api.Progress(statuses={}, pending=0, examples=[])
        body = _given(names=names, selector=selector)
        return await self._call(api.Progress, "POST", "progress", body)

    async def wait(
        self,
        *names: str,
        selector: str | None = None,
        timeout: float | None = 60.0,
        steady: float = 0.0,
        watch: Callable[[api.Progress], object] | None = None,
    ) -> api.Progress:
        """Wait until each has obeyed its last order, and none has been failing for `steady`.

        Raises `Unfinished` if one has failed, or when the time is up.
        """
        return await waiting.poll(
            lambda: self.progress(*names, selector=selector),
            waiting.observers_lack,
            timeout,
            watch,
            steady,
        )

    async def list(
        self,
        selector: str | None = None,
        *,
        status: str | None = None,
        kind: str | None = None,
        service: str | None = None,
        search: str | None = None,
        group: str | None = None,
        item: str | None = None,
        failing: bool = False,
        in_doubt: bool = False,
        all: bool = False,
    ) -> builtins.list[api.Observer]:
        """Every matching observer, by name. `all` adds the deleted ones.

        A group is one of them. `group` gives its observers instead, and `item` those that have it.
        """
        query = {"selector": selector, "status": status, "kind": kind, "service": service}
        query |= {"group": group, "item": item}
        flags = {"failing": failing, "in_doubt": in_doubt, "all": all}
        return await self._all(api.Observer, "observers", **query, **flags, q=search, limit=PAGE)

    async def matching(
        self,
        selector: str | None = None,
        *,
        search: str | None = None,
        ids: bool = False,
        **filters: Any,
    ) -> api.Matching:
        """How many `list` would give for these filters. With `ids`, which they are."""
        query = filters | {"selector": selector, "q": search, "ids": ids}
        return await self._call(api.Matching, "GET", "matching", **query)

    async def show(self, name: str) -> api.ObserverDetail:
        return await self._call(api.ObserverDetail, "GET", f"observers/{segment(name)}")

    async def items(self, name: str, *, item: str | None = None) -> builtins.list[api.Item]:
        """The items of a group or of one of its observers, each with its observer; or just one."""
        path = f"observers/{segment(name)}/items"
        return await self._all(api.Item, path, item=item, limit=PAGE)

    async def change_items(
        self, name: str, *, add: Iterable[str] = (), remove: Iterable[str] = ()
    ) -> api.ItemsChanged:
        """Change a group's items as it runs, all or nothing."""
        body = {"add": flatten([add]), "remove": flatten([remove])}
        return await self._call(api.ItemsChanged, "PATCH", f"observers/{segment(name)}/items", body)

    async def add_items(self, name: str, *items: str | Iterable[str]) -> api.ItemsChanged:
        """Each argument is an item or a list of them."""
        return await self.change_items(name, add=flatten(items))

    async def remove_items(self, name: str, *items: str | Iterable[str]) -> api.ItemsChanged:
        return await self.change_items(name, remove=flatten(items))

    async def history(self, name: str) -> builtins.list[api.Transition]:
        return await self._all(api.Transition, f"observers/{segment(name)}/history")

    async def logs(self, name: str, *, after: str | None = None) -> api.Page[api.LogLine]:
        """Recent log lines. Pass the page's `next` as `after` for those that follow."""
        path = f"observers/{segment(name)}/logs"
        return await self._call(api.Page[api.LogLine], "GET", path, after=after)

    async def state(self, name: str) -> dict[str, Any]:
        return _load_state(await self._http.call("GET", f"observers/{segment(name)}/state"))

    async def edit_state(self, name: str, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Store keys, or delete them with None, while it is paused, failed or completed."""
        path = f"observers/{segment(name)}/state"
        return _load_state(await self._http.call("PATCH", path, {"changes": changes}))

    async def inbox(self, name: str, *, parked: bool = False) -> builtins.list[api.InboxItem]:
        path = f"observers/{segment(name)}/inbox"
        return await self._all(api.InboxItem, path, parked=parked)

    async def replay(self, name: str, ids: Iterable[str] | None = None) -> api.Replayed:
        """Put parked events back in the inbox: those with these ids, or all."""
        body = {"ids": None if ids is None else [*ids]}
        path = f"observers/{segment(name)}/inbox/replay"
        return await self._call(api.Replayed, "POST", path, body)

    async def services(self, *, all: bool = False) -> builtins.list[api.Service]:
        return await self._all(api.Service, "services", all=all)

    async def kinds(self) -> builtins.list[api.Kind]:
        return await self._all(api.Kind, "kinds")

    async def budgets(self) -> dict[str, api.Budget]:
        found = msgspec.json.decode(await self._http.call("GET", "budgets"))
        return {name: api.Budget.model_validate(budget) for name, budget in found.items()}

    async def secrets(self) -> builtins.list[api.Secret]:
        """The stored secrets, without their values."""
        return await self._all(api.Secret, "secrets")

    async def set_secret(self, name: str, value: str) -> api.SecretChanged:
        """Store a secret, and restart the observers that list it, failed ones too."""
        path = f"secrets/{segment(name)}"
        return await self._call(api.SecretChanged, "PUT", path, {"value": value})

    async def delete_secret(self, name: str) -> api.SecretChanged:
        return await self._call(api.SecretChanged, "DELETE", f"secrets/{segment(name)}")

    async def rekey(self) -> api.Rekeyed:
        """Encrypt every stored secret with the manager's first key."""
        return await self._call(api.Rekeyed, "POST", "rekey")

    async def servers(self) -> api.Servers:
        """Which server is away or in alarm. Unlike `overview`, it answers without Postgres."""
        return await self._call(api.Servers, "GET", "servers")

    async def overview(self) -> api.Overview:
        return await self._call(api.Overview, "GET", "overview")

    async def drain(self, service: str, *, undo: bool = False) -> api.Service:
        path = f"services/{segment(service)}/drain"
        return await self._call(api.Service, "DELETE" if undo else "POST", path)

    async def rebalance(self, pool: str | None = None, *, dry_run: bool = False) -> api.Rebalanced:
        body = {"pool": pool, "dry_run": dry_run}
        return await self._call(api.Rebalanced, "POST", "rebalance", body)

    async def rollouts(self, *, recent: bool = False) -> builtins.list[api.Rollout]:
        """Newest first. With `recent`: the open ones, then the last day's by their end."""
        return await self._all(api.Rollout, "rollouts", recent=recent)

    async def rollout(self, id: int) -> api.Rollout:
        return await self._call(api.Rollout, "GET", f"rollouts/{id:d}")

    async def wait_rollout(
        self,
        id: int,
        *,
        timeout: float | None = None,
        watch: Callable[[api.Rollout], object] | None = None,
    ) -> api.Rollout:
        """Wait until it is done. Raises `Unfinished` once it is rolled back, or at the timeout."""
        return await waiting.poll(lambda: self.rollout(id), waiting.rollout_lacks, timeout, watch)

    async def call(
        self, name: str, method: str, data: Any = None, *, timeout: float = calls.TIMEOUT
    ) -> Any:
        """The reply of a running observer's handler, or a `CallError` that says why there is none.

        It is carried out at most once, and never begun after the timeout.
        """
        try:
            body = encode(data)
        except Refused as error:
            raise CallError(error.detail) from None
        return await self._calling.call(name, method, body, timeout)

    async def publish(
        self, topic: str, data: Any = None, *, id: str | None = None
    ) -> api.Published:
        body = _given(topic=topic, data=data, id=id)
        return await self._call(api.Published, "POST", "events", body)

    async def tail(
        self, pattern: str = "#", *, subscribed: Callable[[], object] | None = None
    ) -> AsyncGenerator[Event]:
        """Events as they are published. `subscribed` is called once none can be missed."""
        async with aclosing(self._http.stream("GET", "events", None, pattern=pattern)) as lines:
            async for line in lines:
                if subscribed:
                    subscribed()
                    subscribed = None
                if line.strip():
                    yield _load_event(line)
        raise Unreachable(f"the manager at {self._http.url} ended the stream")
