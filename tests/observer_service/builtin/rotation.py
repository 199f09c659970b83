"""The ways in which programs rotate a log. Each yields between its steps."""

import gzip
import lzma
import os
import shutil


def _shift(log, count, suffixes=("", ".gz")):
    for number in range(count, 0, -1):
        for suffix in suffixes:
            if (old := log.with_name(f"{log.name}.{number}{suffix}")).exists():
                old.rename(log.with_name(f"{log.name}.{number + 1}{suffix}"))
                yield


def _write(path, data):
    with path.open("wb", buffering=0) as file:
        for part in (data[: len(data) // 2], data[len(data) // 2 :]):
            yield
            file.write(part)
    yield


def _pack(path, suffix=".gz", compress=gzip.compress):
    yield from _write(path.with_name(path.name + suffix), compress(path.read_bytes()))
    path.unlink()
    yield


def _move(log, name):
    old = log.rename(log.with_name(name))
    yield
    log.touch()
    return old


def numbered(log, count):
    yield from _shift(log, count)
    return (yield from _move(log, f"{log.name}.1"))


def compressed(log, count):
    yield from _pack((yield from numbered(log, count)))


def delaycompress(log, count):
    if (last := log.with_name(f"{log.name}.1")).exists():
        yield from _pack(last)
    yield from numbered(log, count)


def dated(log, count):
    return (yield from _move(log, f"{log.stem}-2027-01-{count + 1:02}T10-00-00.000.log"))


def dated_and_compressed(log, count):
    yield from _pack((yield from dated(log, count)), ".xz", lzma.compress)


def counted(log, count):
    yield from _move(log, f"{log.stem}.{log.suffix[1:]}-202701{count + 1:02}")


def copytruncate(log, count):
    yield from _shift(log, count)
    yield from _write(log.with_name(f"{log.name}.1"), log.read_bytes())
    os.truncate(log, 0)


def _shift_inside(log, count):
    for number in range(count, 0, -1):
        log.with_suffix(f".{number}.log").rename(log.with_suffix(f".{number + 1}.log"))
        yield


def extension(log, count):
    yield from _shift_inside(log, count)
    yield from _move(log, f"{log.stem}.1.log")


def extension_and_copytruncate(log, count):
    yield from _shift_inside(log, count)
    yield from _write(log.with_suffix(".1.log"), log.read_bytes())
    os.truncate(log, 0)


def rsync(log, count):
    shutil.copy(log, aside := log.with_name(f".{log.name}.{count}"))
    yield
    aside.replace(log)


WAYS = [
    numbered,
    compressed,
    delaycompress,
    dated,
    dated_and_compressed,
    counted,
    copytruncate,
    extension,
    extension_and_copytruncate,
    rsync,
]
