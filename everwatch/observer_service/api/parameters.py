"""A kind's model, as its runner applies it."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator

from everwatch.common.model import checking, credentials, references, rules
from everwatch.common.model.checking import Fault
from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.ipc.wire import Misfit


class BadParameters(Fatal):
    """This code does not take them, though another release of it may."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(f"bad parameters: {checking.summary(faults)}")
        self.faults = faults
        self.misfit: Misfit = "spec" if any(fault.certain for fault in faults) else "secret"


class _Schema(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Marks it, so that a manifest's text is read as a number."""
        made = super().decimal_schema(schema)
        for branch in () if schema.get("allow_inf_nan") else made.get("anyOf", ()):
            if branch.get("type") == "string":
                branch |= {"format": "decimal", "description": "A number, such as 1234.50"}
        return made

    def model_fields_schema(self, schema: Any) -> dict[str, Any]:
        """Notes each field's other names, since a secret one is to be masked under any."""
        made = super().model_fields_schema(schema)
        for name, field in schema["fields"].items():
            alias = field.get("validation_alias") or name
            paths = [[alias]] if isinstance(alias, str) else alias
            names = {name, *(path[0] if isinstance(path, list) else path for path in paths)}
            for key in names & made["properties"].keys():
                if others := names - made["properties"].keys():
                    made["properties"][key][credentials.ALIASES] = sorted(others, key=str)
        return made

    def timedelta_schema(self, schema: Any) -> dict[str, Any]:
        """It takes seconds too, which a manifest must then not turn into text."""
        return {"anyOf": [super().timedelta_schema(schema), {"type": "number"}]}


class _Nothing(BaseModel, defer_build=True):
    pass


class Parameters:
    def __init__(self, model: type[BaseModel] | None) -> None:
        self.model, self._wanted = model or _Nothing, model is not None
        self.schema: dict[str, Any] = (
            model.model_json_schema(schema_generator=_Schema)
            if model
            else {"type": "object", "properties": {}}
        )
        self.model.model_rebuild()
        described = rules.Description(self.model.__pydantic_core_schema__)
        self.rules, self._lenient = described.schema, described.lenient
        if "properties" in self.schema and self.model.model_config.get("extra") is None:
            self.schema["additionalProperties"] = False

    @cached_property
    def _stand_in(self) -> SchemaValidator:
        return rules.build(self.rules)

    def arguments(self, params: bytes, stored: bytes | None = None) -> tuple[BaseModel, ...]:
        """What the function takes after its context. `stored`: before secrets were resolved."""
        stored, validator = stored or params, self.model.__pydantic_validator__
        # Pydantic forbids unknown keys everywhere or as each model says; the rules know better.
        if self._lenient and (unknown := self.unknown(stored)):
            raise BadParameters(unknown)
        try:
            value = checking.validate(validator, params, extra=None if self._lenient else "forbid")
        except ValidationError as error:
            # Pydantic's own message quotes the input in part, which masking would not recognise.
            raise BadParameters(checking.faults(error, stored, self.schema)) from None
        return (value,) if self._wanted else ()

    def unknown(self, params: bytes) -> list[Fault]:
        try:
            checking.validate(self._stand_in, params)
        except ValidationError as error:
            found = checking.faults(error, params, self.schema)
            return [fault for fault in found if fault.type in checking.UNKNOWN]
        return []

    def faults(self, params: bytes) -> list[Fault]:
        """What is certainly wrong with parameters whose secrets are not resolved."""
        try:
            self.arguments(references.unescaped(params), params)
        except BadParameters as bad:
            return [fault for fault in bad.faults if fault.certain]
        except (Exception, SystemExit):
            # A validator that breaks has not refused them. At a start, that is retried.
            return []
        return []
