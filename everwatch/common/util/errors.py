"""The errors that Everwatch raises on purpose. Each message names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class EverwatchError(Exception):
    """The root of every error that is fit to show without a traceback."""


class Unavailable(EverwatchError):
    """A server did not answer. The call may or may not have taken effect; repeat it."""

    def __init__(self, message: str, state: str = "") -> None:
        """`state` says what is wrong in our words alone, where that is known."""
        super().__init__(message)
        self.state = state


class Misconfigured(Unavailable):
    """Our settings do not suit a server. That is fatal, unless they have worked before."""


class RowLocked(EverwatchError):
    """Someone else holds an observer's row. Nothing was changed; repeat the call."""


class Mismatch(EverwatchError):
    """A process's settings are not those of its installation. Retrying cannot help."""


def first_of(error: BaseException) -> BaseException:
    """The first error inside nested task groups."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def nearest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A hint to append to a message about an unknown name. With none close, it lists some."""
    options = sorted(known)
    if close := get_close_matches(word, options, n=1):
        return f"; did you mean {close[0]!r}?"
    return otherwise or (f"; known: {', '.join(options[:12])}" if options else "")
