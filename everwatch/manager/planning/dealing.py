"""Which observer of a group gets which item, and what the group's names are."""

import re
from collections.abc import Mapping, Sequence

_MEMBER = re.compile(r"(.+)\.[1-9][0-9]*")


def deal(
    items: Sequence[str], sizes: Mapping[int, int], per_observer: int, last: int
) -> dict[int, list[str]]:
    """New items by observer's number, given how many each has now and the highest number in use.

    The fullest are filled first, so that the emptiest may come to stop.
    """
    dealt, at = {}, 0
    for number in sorted(sizes, key=lambda number: (-sizes[number], number)):
        if share := list(items[at : at + max(0, per_observer - sizes[number])]):
            dealt[number], at = share, at + len(share)
    for number, start in enumerate(range(at, len(items), per_observer), last + 1):
        dealt[number] = list(items[start : start + per_observer])
    return dealt


def member_name(group: str, number: int) -> str:
    return f"{group}.{number}"


def group_of(name: str) -> str | None:
    """The group that would keep this name for one of its observers."""
    match = _MEMBER.fullmatch(name) if name[-1].isdigit() else None
    return match[1] if match else None
