"""The bytes of one file on disk, compressed or not."""

import bz2
import fcntl
import gzip
import hashlib
import io
import lzma
import os
import resource
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from everwatch.observer_service.builtin.access import Folders

SAMPLE = 512
HEAD = 4096
_FS_IOC_GETVERSION = 0x80087601
_UNPACKERS: dict[str, Callable[[Any], io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}

Identity = tuple[int, int]


class Moved(Exception):
    """The files changed while they were being looked at, so look again."""


def identify(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class Source:
    """It stays open, and so outlives its name, while the process has descriptors to spare."""

    def __init__(self, folders: Folders, path: str, status: os.stat_result) -> None:
        self._folders, self.path, self.identity = folders, path, identify(status)
        self._unpacker = _UNPACKERS.get(os.path.splitext(path)[1])
        self.packed = self._unpacker is not None
        #: Whether compressed data has ended too soon, or is not what its name says.
        self.damaged = False
        self._file: int | None = None
        self._stream: io.BufferedIOBase | None = None
        self._window, self._window_at, self._first = b"", 0, b""

    @property
    def held(self) -> bool:
        return self._file is not None

    def close(self) -> None:
        self.rewind()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def rewind(self) -> None:
        """Forget what has been decompressed."""
        self._stream, self._window, self._window_at, self._first = None, b"", 0, b""

    def status(self) -> os.stat_result:
        if self._file is not None:
            return os.fstat(self._file)
        with suppress(FileNotFoundError):
            if identify(status := os.stat(self.path)) == self.identity:
                return status
        raise Moved

    def generation(self) -> int:
        """What tells the files apart that have had one inode, or 0 if the file system has none."""
        with self.opened() as file, suppress(OSError):
            return int.from_bytes(fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8)), "little")
        return 0

    def whereabouts(self) -> str | None:
        """The name that the open file has now."""
        if self._file is None or not self.status().st_nlink:
            return None
        return os.readlink(f"/proc/self/fd/{self._file}")

    @contextmanager
    def opened(self) -> Iterator[int]:
        if self._file is not None:
            yield self._file
            return
        try:
            self._file = file = self._folders.open(Path(self.path))
        except FileNotFoundError:
            raise Moved from None
        if identify(os.fstat(file)) != self.identity:
            self.close()
            raise Moved
        try:
            yield file
        finally:
            # The kernel gives out the lowest free number, so a high one means that few are left.
            if not self.packed and file > resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4:
                self.close()

    def read(self, offset: int, size: int) -> bytes:
        with self.opened() as file:
            if not self.packed:
                return os.pread(file, size, offset)
            if offset + size > HEAD:
                return self._unpack(file, offset, size)
            self._first = self._first or self._unpack(file, 0, HEAD)
            return self._first[offset : offset + size]

    def after_hole(self, offset: int) -> int:
        """The first place from here on that the file system does not know to be empty."""
        with self.opened() as file, suppress(OSError):
            return offset if self.packed else os.lseek(file, offset, os.SEEK_DATA)
        return offset

    def head(self) -> str:
        """Digests of its first 1, 2, 4... bytes, so that a file's head only grows as it does."""
        first = self.read(0, HEAD).rstrip(b"\0")
        return "".join(f"{zlib.crc32(first[: 2**n]):08x}" for n in range(len(first).bit_length()))

    def mark(self, offset: int) -> str:
        """A digest of the first bytes, and of those just before the offset."""
        size = min(offset, SAMPLE)
        sample = self.read(0, size) + self.read(offset - size, size)
        return hashlib.sha256(sample).hexdigest()[:32]

    def reaches(self, offset: int) -> bool:
        return not offset or bool(self.read(offset - 1, 1))

    def _unpack(self, file: int, offset: int, size: int) -> bytes:
        """Going back means starting again, so a window keeps what the next reads overlap."""
        assert self._unpacker is not None
        if self._stream is None or offset < self._window_at:
            os.lseek(file, 0, os.SEEK_SET)
            self._stream = self._unpacker(io.FileIO(file, closefd=False))
            self._window, self._window_at, self.damaged = b"", 0, False
        while not self.damaged and self._window_at + len(self._window) < offset + size:
            try:
                more = self._stream.read1(2**18)
            except (EOFError, OSError, zlib.error, lzma.LZMAError):
                more, self.damaged = b"", True
            if not more:
                break
            behind = min(max(offset - HEAD - self._window_at, 0), len(self._window))
            self._window, self._window_at = self._window[behind:] + more, self._window_at + behind
        return self._window[offset - self._window_at :][:size]
