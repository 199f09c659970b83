"""Apart from `logs`, which is too slow to load for `--help`."""

_CONTROLS = {c: f"\\x{c:02x}" for c in (*range(32), *range(127, 160)) if c not in (9, 10)}


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return text.translate(_CONTROLS)
