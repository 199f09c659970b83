"""Why a call to an observer gave no reply. Each `code` is the same in Python and over HTTP."""

from everwatch.common.util.errors import EverwatchError


class CallError(EverwatchError):
    """A call gave no reply. Unless `maybe_begun`, its handler has not run, and never will."""

    code, status, maybe_begun = "refused", 422, False


class UnknownObserver(CallError):
    """No observer has this name, or it has been stopped."""

    code, status = "unknown_observer", 404


class UnknownMethod(CallError):
    """The attempt that runs does not serve this method."""

    code, status = "unknown_method", 404


class Paused(CallError):
    """The observer is paused."""

    code, status = "paused", 409


class NotRunning(CallError):
    """The observer has failed or completed, waits for its next attempt, or is outside its hours."""

    code, status = "not_running", 409


class Moving(CallError):
    """The observer is starting, restarting, or on its way to another service."""

    code, status = "moving", 503


class Busy(CallError):
    """Too many calls are in flight, or a server that they need is away."""

    code, status = "busy", 429


class HandlerError(CallError):
    """The handler raised an exception, or its reply could not be sent."""

    code, status, maybe_begun = "handler_error", 424, True


class Interrupted(CallError):
    """The attempt ended, or the way to it was lost, while the call was under way."""

    code, status, maybe_begun = "interrupted", 502, True


class CallTimeout(CallError, TimeoutError):
    """No reply came in time. If its handler has not begun by now, it never will."""

    code, status, maybe_begun = "timeout", 504, True


_KINDS: list[type[CallError]] = [CallError, *CallError.__subclasses__()]
_BY_CODE = {each.code: each for each in _KINDS}


def error_for(code: str, detail: str) -> CallError:
    """Of a later release's code we cannot say that nothing was begun."""
    return _BY_CODE.get(code, Interrupted)(detail)


def timed_out(name: str, method: str, timeout: float) -> CallTimeout:
    return CallTimeout(
        f"{name} did not answer {method!r} within {timeout:.3g}s; it may have begun, "
        "but will not begin now"
    )
