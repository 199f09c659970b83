"""Whether a service's code can run an observer, as far as that is known without running it."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec import Raw, Struct
from pydantic_core import SchemaValidator, ValidationError

from everwatch.common.model import checking, references, rules
from everwatch.common.model.checking import Fault
from everwatch.common.model.spec import Entry, KindInfo

_split = msgspec.json.Decoder(dict[str, Raw]).decode


class Need(Struct, gc=False):
    """What an observer asks of a service's code."""

    kind: str
    # The least version that may have its state.
    version: int = 1
    # The digest of an offer that is known to take its spec. The spec is here if others matter.
    checked: str | None = None
    spec: str | None = None
    # The services whose runners have refused its parameters since its last order.
    refused_by: Sequence[int] = ()
    generation: int = 0


def params_of(spec: str) -> bytes:
    return bytes(_split(spec).get("params", b"{}"))


class Offer:
    """One kind, as one release of its author's code has it."""

    def __init__(self, info: KindInfo) -> None:
        self.info = info
        what = [info.name, info.version, info.rules or info.params_schema, info.fields]
        what += [info.options.subscribes, info.options.budget]
        self.digest = hashlib.sha256(msgspec.json.encode(what)).hexdigest()[:16]
        self.knows_every_option = Entry.model_fields.keys() <= set(info.fields)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return rules.build(self.info.rules or rules.from_json_schema(self.info.params_schema))

    def takes(self, params: bytes) -> bool:
        """Whether the rules alone accept them."""
        try:
            checking.validate(self._validator, references.unescaped(params))
        except ValidationError:
            return False
        return True

    def faults(self, params: bytes) -> list[Fault]:
        """The certain ones come first."""
        try:
            checking.validate(self._validator, references.unescaped(params))
        except ValidationError as error:
            return checking.faults(error, params, self.info.params_schema)
        return []

    def lacks(self, need: Need, service: int) -> str | None:
        """What the observer would wait for, or None if that service can run it."""
        if need.version > self.info.version:
            return f"version {need.version} of kind {need.kind}, for its state"
        if service in need.refused_by:
            return "code whose validators take its parameters"
        if need.spec is None or need.checked == self.digest:
            return None
        spec = _split(need.spec)
        if unknown := spec.keys() - self.info.fields:
            return f"a release of Everwatch that has the option {min(unknown)}"
        found = self.faults(bytes(spec.get("params", b"{}")))
        if certain := [fault for fault in found if fault.certain]:
            return f"code that takes its parameters ({checking.summary(certain)})"
        return None
