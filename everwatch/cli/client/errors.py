"""What the client and the commands raise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from everwatch.common.util.errors import EverwatchError, Unavailable

if TYPE_CHECKING:
    from everwatch.common.api import FieldError


class Refused(EverwatchError):
    """The manager answered with an error: its HTTP `status`, and `errors` for each wrong field."""

    def __init__(self, detail: str, status: int = 422, errors: Sequence["FieldError"] = ()) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.errors = list(errors)


class Unreachable(Unavailable):
    """No manager answered. The call may or may not have taken effect; repeat it."""


class Unfinished(EverwatchError):
    """A wait ended badly: an observer failed, a rollout was undone, or the time ran out."""


class Faults(EverwatchError):
    """Several faults in one input, to be shown one a line."""

    def __init__(self, lines: Sequence[str]) -> None:
        super().__init__("\n".join(lines))
        self.lines = lines
