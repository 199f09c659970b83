"""Shows a group, or the two copies of a pair, as one observer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from everwatch.manager.planning import summary
from everwatch.manager.planning.dealing import group_of
from everwatch.manager.planning.summary import Told


class Part(NamedTuple):
    """One row of `listing`, and its view."""

    row: Any
    view: Any

    @property
    def told(self) -> Told:
        view = self.view
        return Told(
            view.name, view.status, view.reason, view.service, view.failing or view.in_doubt
        )


def _number(parts: Sequence[Part]) -> int:
    return sum(part.row["stands_for"] for part in parts)


class Families:
    """`members` are from `listing.MEMBERS`, and `twins` are theirs and those of the rows shown."""

    def __init__(self, members: Sequence[Part], twins: Sequence[Part]) -> None:
        self._standbys: Mapping[int, Part] = {p.row["id"]: p for p in twins if p.row["second"]}
        self._members: dict[int, list[Part]] = {}
        for part in members:
            self._members.setdefault(part.row["head"], []).append(part)

    def complete(self, own: Part) -> None:
        row, view = own
        if row["per_observer"]:
            told, parts = self._group(own)
            view.epoch = max((part.view.epoch for part in parts), default=0)
            view.attempt = max((part.view.attempt for part in parts), default=0)
        else:
            told, parts = self._pair(own)
            if row["head"] is not None and not row["second"]:
                view.group, view.item_count = group_of(view.name), row["size"]
        view.status, view.reason = told.status, told.reason
        view.services = sorted({part.view.service for part in parts} - {None})
        view.service = told.service
        view.failing = any(part.view.failing for part in parts)
        view.in_doubt = any(part.view.in_doubt for part in parts)
        view.last_data_at = max(filter(None, (p.view.last_data_at for p in parts)), default=None)
        view.changed_at = max(part.view.changed_at for part in (own, *parts))

    def _pair(self, first: Part) -> tuple[Told, list[Part]]:
        second = self._standbys.get(first.row["twin"])
        if second is None:
            return first.told, [first]
        return summary.of_pair(first.told, second.told)._replace(name=first.view.name), [
            first,
            second,
        ]

    def _group(self, own: Part) -> tuple[Told, list[Part]]:
        row, view = own
        parts = self._members.get(row["id"], [])
        firsts = [p for p in parts if p.row["size"] and p.row["wanted"] != "stop"]
        view.observers, view.item_count = _number(firsts), sum(p.row["size"] for p in firsts)
        if row["wanted"] == "stop":
            ending = f"stop ordered; waiting for {_number(parts):,} of its copies to end"
            told = Told(view.name, *(("on_deleting", ending) if parts else ("deleted", "stopped")))
        else:
            observers = [self._pair(p)[0]._replace(number=p.row["stands_for"]) for p in firsts]
            paused = row["wanted"] == "pause"
            told = summary.of_group(view.name, view.item_count, observers, paused=paused)
        return told, parts
