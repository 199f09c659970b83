"""What a kind's own validators say of parameters, with nothing started."""

from pathlib import Path

from everwatch.common.model import numbers
from everwatch.common.model.checking import Fault
from everwatch.common.model.offers import params_of
from everwatch.common.util.known_secrets import Secrets
from everwatch.observer_service.api.kinds import Kind
from everwatch.observer_service.api.parameters import BadParameters
from everwatch.observer_service.ipc.wire import Begin
from everwatch.observer_service.runtime import secrets


def faults(kind: Kind, params: bytes) -> list[Fault]:
    # A validator may quote a credential, even a stored one that its caller knows only as ***.
    _masked = secrets.written_out(params, kind.info)
    return kind.parameters.faults(params)


def at_start(kind: Kind, begin: Begin, folder: Path | None) -> list[Fault]:
    """Without their words, which may quote a secret. What a start would retry is no fault."""
    spec, params, read = numbers.load(begin.spec), params_of(begin.spec.decode()), Secrets()
    _masked = secrets.written_out(params, kind.info)
    access = secrets.Access(spec.get("secrets") or (), begin.secrets, begin.unreadable)
    try:
        resolved = secrets.resolve(numbers.load(params), access, folder, read.add)
        kind.parameters.arguments(numbers.encode(resolved), params)
    except BadParameters as bad:
        return [Fault((), "", fault.type) for fault in bad.faults]
    except (Exception, SystemExit):
        return []
    return []
