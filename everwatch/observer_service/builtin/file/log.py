"""One followed name, and the matching of its tracks to the files that are there now."""

import os
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.builtin.access import Folders
from everwatch.observer_service.builtin.file import names
from everwatch.observer_service.builtin.file.source import (
    HEAD,
    SAMPLE,
    Identity,
    Moved,
    Source,
    identify,
)
from everwatch.observer_service.builtin.file.track import Format, Position, Track

# How much of a file that is never read serves to know it again.
_KNOWN_BY = 2**16


@dataclass(frozen=True, slots=True)
class Gap:
    path: str
    reason: str


@dataclass(slots=True)
class Scene:
    """What the logs of one observer share."""

    folders: Folders
    format: Format
    listings: names.Listings = field(default_factory=names.Listings)
    #: The paths that were asked for, as opposed to those found beside them.
    wanted: Container[str] = ()
    #: Files that a track has, or that a log has yet to judge.
    taken: set[Identity] = field(default_factory=set)
    gaps: list[Gap] = field(default_factory=list)


def inodes(found: dict[str, os.stat_result]) -> dict[str, int]:
    return {path: status.st_ino for path, status in found.items()}


class Log:
    def __init__(self, scene: Scene, name: str, real: str | None = None) -> None:
        self._scene, self.name, self.real = scene, name, real or name
        #: Oldest first.
        self.tracks: list[Track] = []
        #: Until its first survey: rotated files that were last written before this are ignored.
        self.since: float | None = None
        self.from_end = False
        #: Nothing is known of the files beside a rotated track, so those after it are the new ones.
        self.by_order = False
        #: Files that may be copies in the making.
        self.undecided: set[Identity] = set()
        #: Matches of the glob, such as app-2.log beside app.log, that are logs of their own.
        self.peers: set[str] = set()
        #: When the newest rotated file of the last survey was written, or 0 if there was none.
        self.newest = 0
        #: What `view` gave at the last survey that was finished.
        self.surveyed: object = None
        self._files: dict[str, Source] = {}
        self._origins = self._find_origins()
        # Since the last survey: the track that lost the name, and whether any has vanished.
        self._renamed: Track | None = None
        self._broken = False
        # Whether it was empty then, so that what it holds now proves nothing.
        self._was_empty = False
        # Another log has the file that this one's name leads to.
        self._shared = False

    @property
    def missing(self) -> bool:
        return self.name not in self._files

    def close(self) -> None:
        for source in (*self._files.values(), *(track.source for track in self.tracks)):
            if source is not None:
                source.close()

    def look(self) -> dict[str, os.stat_result]:
        """The files that are, or may be, this log's."""
        paths = {self.name, *(track.path for track in self.tracks)}
        for origin in self._origins:
            paths.update(self._scene.listings.rotated(origin))
        found = {}
        for path in paths:
            with suppress(OSError):
                found[path] = os.stat(path)
        return found

    def view(self, found: dict[str, os.stat_result]) -> object:
        """Whatever calls for a survey when it changes."""
        live = found.get(self.name)
        watched = [s for s in found.values() if identify(s) in self.undecided]
        if live and (self._shared or any(status.st_size for status in watched)):
            watched.append(live)
        elif not (live and live.st_size):
            # An empty file does not show that it was filled, copied and truncated.
            watched = [*found.values()]
        return inodes(found), {(s.st_ino, s.st_size, s.st_ctime_ns) for s in watched}

    def resolve(self) -> None:
        """Note where the name leads, and where open files have gone."""
        if os.path.exists(self.name):
            self.real = os.path.realpath(self.name)
        self._origins = self._find_origins()
        for track in self.tracks:
            if track.source is not None and (path := track.source.whereabouts()):
                self._place(track, self.name if path == self.real else path)
        self._origins = self._find_origins()

    def open(self, found: dict[str, os.stat_result]) -> None:
        """Take hold of the files, and leave each track that is still in its own file there."""
        known = {s.identity: s for s in self._files.values() if s.held}
        known |= {t.source.identity: t.source for t in self.tracks if t.source and t.source.held}
        before, self._files, listed = self._files, {}, set()
        try:
            for path in sorted(found, key=lambda path: (path != self.name, path)):
                if (identity := identify(found[path])) in listed:
                    continue
                source = self._source(path, found[path], known.get(identity))
                if source and self._is_being_packed(source):
                    source.close()
                elif source:
                    self._files[path] = source
                    listed.add(identity)
        finally:
            self._release(*before.values())
        by_inode = {source.identity[1]: source for source in self._files.values()}
        for track in self.tracks:
            self._check(track, by_inode.get(track.at.inode))

    def search(self) -> None:
        """Find the tracks that are no longer in their own file, by what they hold."""
        for track in [track for track in self.tracks if track.claim is None]:
            source = self._find(track)
            if source is not None:
                self._claim(track, source)
            elif track.source and track.source.status().st_nlink:
                # Moved out of reach, but still open.
                track.at.rotated = True
            else:
                self._lose(track)

    def adopt(self) -> None:
        """Start a track for each file that no track has."""
        live = self._files.get(self.name)
        new, undecided = self._sort_out(live)
        current = next((t for t in self.tracks if live and t.claim == live.identity), None)
        if live and current and not current.lies_in(live):
            raise Moved
        self._check_chain(new)
        for source in new:
            self._start(source, rotated=True)
        self._shared = bool(live and not current and live.identity in self._scene.taken)
        if current and new:
            current.number = self._number()
        elif live and not (current or self._shared):
            self._start(live, rotated=False)
        self.tracks.sort(key=lambda track: (not track.at.rotated, track.number))
        self._scene.taken |= undecided
        self.undecided, self.since, self.from_end = undecided, None, False
        self._renamed, self._broken, self._was_empty, self.by_order = None, False, False, False
        self._release_idle()

    def report(self, reason: str) -> None:
        if not any(gap.path == self.name for gap in self._scene.gaps):
            self._scene.gaps.append(Gap(self.name, reason))

    def drop(self, track: Track) -> None:
        self.tracks.remove(track)
        self._release(track.source)

    def let_go(self, track: Track) -> None:
        """Stop reading a deleted file, whose compressed copy stands for it from now on."""
        source, copy = track.source, self._files.get(track.path)
        if copy is None or copy.identity != track.claim:
            return self.drop(track)
        track.at.sealed = copy.status().st_size
        track.attach(copy)
        return self._release(source)

    def _check_chain(self, new: list[Source]) -> None:
        """Rotation removes the oldest first, so none went unseen while an earlier file is left.

        An empty file has nothing to be known by but its time.
        """
        rotated = (s for path, s in self._files.items() if path != self.name)
        times = {s: s.status().st_mtime_ns for s in rotated if self._is_rotated(s.path)}
        came = {*new, *(s for s in self._unclaimed() if times.get(s, 0) > self.newest)}
        left = [s.path for s, at in times.items() if at <= self.newest and s not in came]
        left += [t.path for t in self.tracks if t.claim and t.at.ignored]
        # One that another scheme of rotation has left behind stays for ever, and shows nothing.
        linked = {names.shape(s.path) for s in came}.intersection(map(names.shape, left)) or any(
            t.claim and not t.at.ignored and (t.at.rotated or not self._was_empty)
            for t in self.tracks
        )
        lost = self._broken or self.newest not in (0, *times.values())
        self.newest = max(times.values(), default=0)
        if self.since is not None or linked:
            return
        if lost and (new or len(came) > 1):
            self.report("it was rotated more often than files are kept")
        elif len(came) > 1:
            self.report("it was rotated several times unseen, and the first file may not be kept")

    def _sort_out(self, live: Source | None) -> tuple[list[Source], set[Identity]]:
        """Of the files beside the log that no track has, those to read and those to wait on."""
        new, undecided, self.peers = [], set(), set()
        for source in self._unclaimed():
            rotated = self._is_rotated(source.path)
            peer = source.path in self._scene.wanted and not rotated
            if peer and self.since:
                self.peers.add(source.path)
            elif self._is_history(source) and source.reaches(1):
                self._ignore(source)
            elif not source.reaches(1) or (live and self._is_copy(source, live)):
                undecided.add(source.identity)
            elif rotated:
                new.append(source)
            elif peer:
                self.peers.add(source.path)
            else:
                self._ignore(source)
        return new, undecided

    def _find_origins(self) -> set[tuple[str, str]]:
        folder, name = os.path.split(self.real)
        origins = {os.path.split(self.name), (folder, name)}
        if os.path.basename(self.name) != name and not name.isdigit():
            # A link such as `current`, which leads to one dated file after another.
            origins |= {(folder, origin) for origin, sure in names.origins(name).items() if sure}
        elsewhere = {os.path.dirname(track.path) for track in self.tracks if track.at.rotated}
        return origins | {(other, name) for other in elsewhere}

    def _source(self, path: str, status: os.stat_result, known: Source | None) -> Source | None:
        source = known or Source(self._scene.folders, path, status)
        source.path = path
        try:
            with source.opened():
                return source
        except (Fatal, PermissionError):
            if path == self.name:
                raise
            return None

    def _is_being_packed(self, source: Source) -> bool:
        plain = names.unpacked(source.path)
        original = self._files.get(plain) if plain != self.name else None
        return bool(original and original.read(0, HEAD).startswith(source.read(0, HEAD)))

    def _check(self, track: Track, source: Source | None) -> None:
        own, live = track.source, self._files.get(self.name)
        if not track.at.rotated and not (live and track.is_own(live)):
            self._renamed = track
        if source and track.blank and source.packed and source.path != track.path:
            source = None
        if source and track.is_own(source) and track.lies_in(source):
            self._claim(track, source)
            return
        track.claim = None
        if own and not (own.held and track.lies_in(own)):
            track.attach(None)
            self._release(own)
        elif own:
            # It may have been written to and compressed since the last look.
            track.at.head = track.at.head or own.head()

    def _place(self, track: Track, path: str) -> None:
        folder = os.path.dirname(path)
        self.by_order |= not any(folder == known for known, _ in self._origins)
        track.path = path

    def _claim(self, track: Track, source: Source) -> None:
        at, own, rotated = track.at, track.source, source.path != self.name
        track.note(source)
        self._was_empty |= track.blank and not rotated
        at.rotated, at.done = rotated, at.done and rotated
        at.head = at.head or source.head()
        self._place(track, source.path)
        track.claim = source.identity
        self._scene.taken.add(source.identity)
        if source.packed and own and own.held and not own.packed:
            # A late writer's lines go to the deleted original, so that is still read.
            if own.status().st_size == at.offset:
                at.sealed = source.status().st_size
        elif source is not own:
            track.attach(source)
            self._release(own)

    def _find(self, track: Track) -> Source | None:
        if track.source is not None and track.source.status().st_nlink:
            return None
        for source in () if track.blank else self._candidates(track):
            if track.lies_in(source):
                return source
        for source in () if track.blank else self._strays(track):
            if track.lies_in(source):
                # Its neighbours may be newer files of this log, so it takes another survey.
                track.note(source)
                track.at.rotated = True
                self._place(track, source.path)
                self._scene.taken.add(source.identity)
                source.close()
                raise Moved
            source.close()
        return None

    def _candidates(self, track: Track) -> Iterator[Source]:
        at = track.at
        for source in self._unclaimed():
            # A finished file that was deleted must not pass for a new one that begins alike.
            if source.packed or not at.done or source.status().st_size == at.offset:
                yield source
        live = self._files.get(self.name)
        if live and not at.rotated and live.identity not in self._scene.taken:
            yield live

    def _strays(self, track: Track) -> Iterator[Source]:
        """Files under other names, nearby, that are the track's own or may be copies of it."""
        folder, name = os.path.split(self.real)
        paths = names.entries(folder)
        if not (track.at.done or track.at.ignored):
            paths += [path for inner in paths for path in names.entries(inner)]
        for path in paths:
            if path in (track.path, self.real):
                continue
            base = os.path.basename(path)
            akin = name in names.origins(base) or (
                base.startswith(name) and path not in self._scene.wanted
            )
            copy = akin or names.unpacked(path) != path
            with suppress(OSError):
                status = os.stat(path)
                own = status.st_ino == track.at.inode
                free = identify(status) not in self._scene.taken and path not in self._files
                if not ((own or copy) and free and stat.S_ISREG(status.st_mode)):
                    continue
                source = self._source(path, status, None)
                if source and (copy or track.is_own(source)):
                    yield source
                elif source:
                    source.close()

    def _lose(self, track: Track) -> None:
        at = track.at
        if copy := next(filter(track.outgrew, self._unclaimed()), None):
            self._ignore(copy)
        if track.source is not None:
            # Deleted, but still open: it is read to its end.
            self._broken |= not at.rotated
            at.rotated = True
        elif at.done or at.ignored:
            self._broken = True
            if at.rotated or not self.missing:
                self.drop(track)
        elif track.blank and self._unclaimed():
            self._broken = True
            self.drop(track)
        elif at.rotated or not self.missing or self._unclaimed():
            what = "a rotated file was removed" if at.rotated else "it was truncated or replaced"
            self.report(f"{what}, and no copy has what followed byte {at.offset}")
            self.drop(track)

    def _unclaimed(self) -> list[Source]:
        taken = self._scene.taken
        free = (p for p, s in self._files.items() if p != self.name and s.identity not in taken)
        return [self._files[path] for path in self._in_order(free)]

    def _in_order(self, paths: Iterable[str]) -> list[str]:
        return names.oldest_first({path: self._files[path].status().st_mtime_ns for path in paths})

    def _is_rotated(self, path: str) -> bool:
        """Whether the name is surely of a rotated file, or like one that a file here was given."""
        origins = names.origins(os.path.basename(path))
        if any(origins.get(name) for _, name in self._origins):
            return True
        if path in self._scene.wanted and names.is_numbered(path):
            return True
        moved = (t.path for t in self.tracks if t.at.rotated and not t.at.ignored)
        return names.shape(path) in map(names.shape, moved)

    def _is_history(self, source: Source) -> bool:
        if source.path in self._scene.wanted:
            if not self._is_rotated(source.path):
                return False
            if not self.from_end and self.since == float("inf"):
                return False
        was = self._renamed
        if was and not was.blank and source.identity in self.undecided:
            # A snapshot of the file that has now been rotated.
            return was.outgrew(source) or was.lies_in(source)
        anchors = [t.path for t in self.tracks if t.at.rotated and t.claim and not t.at.ignored]
        if self.by_order and anchors:
            order = self._in_order(path for path in self._files if path != self.name)
            return order.index(source.path) < order.index(anchors[0])
        return self.since is not None and source.status().st_mtime_ns <= self.since

    def _is_copy(self, source: Source, live: Source) -> bool:
        """Whether it repeats the live file, as between the two steps of `copytruncate`."""
        if self._renamed:
            return False
        first = source.read(0, _KNOWN_BY)
        if not live.read(0, _KNOWN_BY).startswith(first):
            return False
        tail = 0 if source.packed else max(source.status().st_size - SAMPLE, 0)
        return live.read(tail, SAMPLE).startswith(source.read(tail, SAMPLE))

    def _number(self) -> int:
        return max((track.number for track in self.tracks), default=0) + 1

    def _start(self, source: Source, *, rotated: bool) -> Track:
        track = Track(self._number(), Position(source.identity[1], rotated=rotated), source.path)
        if self.from_end and not rotated and source.packed:
            track.at.sealed = source.status().st_size
        elif self.from_end and not rotated:
            track.skip_to_end(source, self._scene.format)
        self._claim(track, source)
        self.tracks.append(track)
        return track

    def _ignore(self, source: Source) -> None:
        size = len(source.read(0, _KNOWN_BY))
        track = Track(self._number(), Position(source.identity[1], ignored=True), source.path)
        track.at.rotated = True
        track.move(source, size)
        self._claim(track, source)
        self.tracks.append(track)

    def _release(self, *sources: Source | None) -> None:
        used = {*self._files.values(), *(track.source for track in self.tracks)}
        for source in sources:
            if source is not None and source not in used:
                source.close()

    def _release_idle(self) -> None:
        read = {t.source for t in self.tracks if not (t.at.ignored or t.at.sealed)}
        for source in self._files.values():
            if source not in read:
                source.close()
