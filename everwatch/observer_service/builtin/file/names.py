"""What rotation calls a log's older files. A name only says where to look, and in what order."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from time import time

_PACKED = re.compile(r"\.(gz|bz2|xz)$")
_DATE = r"(?:19|20)\d\d[._-]?[01]\d[._-]?[0-3]\d[\d._:TZ+-]*|1\d{9}|20\d\d-[01]\d"
_SURE = (
    re.compile(rf"(.+?)[._-](?:{_DATE})(\.[A-Za-z]\w*|)"),
    re.compile(r"(.+)[._-](?:\d{1,3}|old)()"),
)
# Such as app-2.log, which may as well be the log of another worker.
_LOOSE = re.compile(r"(.+?)[._-](?:\d[\d._:TZ-]*|old)(\.[A-Za-z]\w*|)")

Listing = dict[str, list[str]]


def unpacked(path: str) -> str:
    return _PACKED.sub("", path)


def shape(path: str) -> str:
    """What the names that one scheme of rotation gives have in common."""
    return re.sub(r"\d+", "0", unpacked(path))


def is_numbered(path: str) -> bool:
    """Like app.1.log, which logrotate's `extension` gives."""
    return bool(re.search(r"\.\d{1,3}\.[A-Za-z]\w*$", unpacked(path)))


@lru_cache(2**14)
def origins(name: str) -> Mapping[str, bool]:
    """The names that this one may have been rotated from, each with whether that is sure."""
    plain = unpacked(name)
    found = {plain: True} if plain != name else {}
    for pattern in (_LOOSE, *_SURE):
        if match := pattern.fullmatch(plain):
            found[match[1] + match[2]] = pattern is not _LOOSE
    # The stem may end in a number itself: web-1.2.log comes from web-1.log.
    if match := re.fullmatch(r"(.+)[._-]\d+(\.[A-Za-z]\w*|)", plain):
        found.setdefault(match[1] + match[2], False)
    return found


def oldest_first(written: Mapping[str, int]) -> list[str]:
    """Rotated files in order: by the date or number in their names, or else by their times."""
    numbers = {p: [int(n) for n in re.findall(r"\d+", unpacked(p))] for p in written}
    paths = sorted(written, key=numbers.__getitem__)
    if len(set(map(shape, paths))) != 1 or len(paths) == 1:
        return sorted(paths, key=written.__getitem__, reverse=True)[::-1]
    if all(re.search(_DATE, os.path.basename(path)) for path in paths):
        return paths
    # Most count down to the newest. Compressing may renew a time, so that shows nothing.
    alike = len({path == unpacked(path) for path in paths}) == 1
    if alike and all(written[a] < written[b] for a, b in pairwise(paths)):
        return paths
    return paths[::-1]


def entries(folder: str) -> list[str]:
    with suppress(OSError):
        return [os.path.join(folder, name) for name in os.listdir(folder)]
    return []


class Listings:
    """The rotated files in each folder, by origin. A folder is listed again once it changes."""

    def __init__(self) -> None:
        self._now: dict[str, tuple[object, Listing]] = {}
        self._before: dict[str, tuple[object, Listing]] = {}

    def expire(self) -> None:
        self._before, self._now = self._now, {}

    def rotated(self, origin: tuple[str, str]) -> list[str]:
        folder, name = origin
        if folder not in self._now:
            self._now[folder] = self._list(folder)
        return self._now[folder][1].get(name, [])

    def _list(self, folder: str) -> tuple[object, Listing]:
        stamp = None
        with suppress(OSError):
            status = os.stat(folder)
            # A folder's clock is coarse: a recent time may stand for more changes to come.
            if status.st_ctime < time() - 3:
                stamp = (status.st_ino, status.st_ctime_ns)
        if stamp and (before := self._before.get(folder)) and before[0] == stamp:
            return before
        listing: Listing = {}
        for path in entries(folder):
            for origin in origins(path.rpartition("/")[2]):
                listing.setdefault(origin, []).append(path)
        return stamp, listing
