"""`@observer`, and the kinds that it registers."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from everwatch.common.model import numbers
from everwatch.common.model.hours import Hours, parse
from everwatch.common.model.spec import Isolation, KindInfo, Options, RetrySpec, in_force
from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service.api.errors import Fatal
from everwatch.observer_service.api.retry import Policy, type_name

_DECIMAL = r"^\s*[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*$"

Body = Callable[..., Any]
F = TypeVar("F", bound=Body)


@dataclass(frozen=True, slots=True)
class RunOptions:
    """How an observer is run: its kind's options under its own."""

    retry: Policy
    stall_after: float | None
    budget: str | None
    hours: Hours | None = None
    batch: bool = False


@dataclass(frozen=True, slots=True)
class Kind:
    """A function that can be run as an observer."""

    info: KindInfo
    function: Body
    model: type[BaseModel] | None
    run_options: RunOptions
    # Slow first-time work, such as a lazy import, which would make a budget's permit late.
    prepare: Callable[[], object] = lambda: None

    def run_options_for(self, options: Options) -> RunOptions:
        preset = self.run_options
        retry = preset.retry.overridden(options.retry)
        stall_after = in_force(options.stall_after, preset.stall_after)
        budget = in_force(options.budget, preset.budget)
        hours = None if options.active is None else parse(options.active)
        return RunOptions(retry, stall_after or None, budget, hours, bool(options.batch))

    def arguments(self, params: bytes) -> tuple[BaseModel, ...]:
        """What the function takes after its context, from the JSON of its parameters."""
        if self.model is None:
            return ()
        try:
            if numbers.holds_digits(given := numbers.load(params)):
                # Pydantic's JSON parser would round them. Lax, since JSON has no dates or tuples.
                return (self.model.model_validate(given, strict=False),)
            return (self.model.model_validate_json(params),)
        except ValidationError as error:
            # Pydantic's own message quotes the input in part, which masking would not recognise.
            wrong = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise Fatal(f"bad parameters: {'; '.join(wrong)}") from None


registry: dict[str, Kind] = {}


def retry(
    *,
    initial: float | str | None = None,
    max: float | str | None = None,
    factor: float | None = None,
    jitter: float | None = None,
    intervals: Sequence[float | str] | None = None,
    attempts: int | None = None,
    reset_after: float | str | None = None,
    only: Sequence[type[BaseException] | str] = (),
    never: Sequence[type[BaseException] | str] = (),
) -> RetrySpec:
    """A retry policy for `@observer(retry=...)`."""
    timing = {"initial": initial, "max": max, "factor": factor, "jitter": jitter}
    limits = {"intervals": intervals, "attempts": attempts, "reset_after": reset_after}
    types = {"only": [*map(type_name, only)] or None, "never": [*map(type_name, never)] or None}
    return RetrySpec.model_validate(timing | limits | types)


def observer(
    name: str | None = None,
    *,
    finite: bool = False,
    retry: RetrySpec | dict[str, Any] | None = None,
    stall_after: float | str | None = None,
    budget: str | None = None,
    isolation: Isolation | None = None,
    subscribes: Sequence[str] | None = None,
) -> Callable[[F], F]:
    """Register `f(ctx, params)`, async or plain, as a kind, by default under the function's name.

    `params` is annotated with a pydantic model, or left out. The function itself is unchanged.
    """
    if callable(name):
        raise EverwatchError('write @observer("name") or @observer(), with the parentheses')
    given = {"retry": retry, "stall_after": stall_after, "budget": budget}
    options = Options.model_validate(given | {"isolation": isolation, "subscribes": subscribes})

    def register(function: F) -> F:
        model, plain = _model_of(function), _is_plain(function)
        info = KindInfo(
            name=name or function.__name__,
            description=inspect.getdoc(function) or "",
            params_schema=_schema_of(model),
            finite=finite,
            plain=plain,
            options=options.model_copy(update={"isolation": "process"}) if plain else options,
        )
        taken = registry.get(info.name)
        if taken and _origin(taken.function) != _origin(function):
            raise EverwatchError(
                f"kind {info.name!r} is defined twice: in {_origin(taken.function)} "
                f"and in {_origin(function)}"
            )
        run_options = RunOptions(
            Policy().overridden(options.retry), options.stall_after or None, options.budget
        )
        registry[info.name] = Kind(info, function, model, run_options)
        return function

    return register


def _origin(function: Body) -> str:
    return f"{inspect.unwrap(function).__code__.co_filename} ({function.__name__})"


def _is_plain(function: Body) -> bool:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise EverwatchError(f"{function.__name__} must not `yield`: send data with `ctx.emit`")
    # A decorator's plain wrapper around an `async def` only hands its coroutine on.
    return not any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))


def _model_of(function: Body) -> type[BaseModel] | None:
    name = function.__name__
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) == 1:
        return None
    model = parameters[1].annotation if len(parameters) == 2 else None
    if isinstance(model, str):
        # This one alone: the context's type may be imported only for type checkers.
        model = eval(model, inspect.unwrap(function).__globals__)
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise EverwatchError(f"{name} must take (ctx) or (ctx, params: SomePydanticModel)")
    return model


class _Schema(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Pydantic's own takes any text, so `n/a` would be stored and fail only at the start."""
        made = super().decimal_schema(schema)
        for branch in () if schema.get("allow_inf_nan") else made.get("anyOf", ()):
            if branch.get("type") == "string":
                branch |= {"format": "decimal", "description": "A number, such as 1234.50"}
                branch.setdefault("pattern", _DECIMAL)
        return made


def _schema_of(model: type[BaseModel] | None) -> dict[str, Any]:
    schema: dict[str, Any] = (
        model.model_json_schema(schema_generator=_Schema)
        if model
        else {"type": "object", "properties": {}}
    )
    # Pydantic would ignore a misspelt parameter and run with the default.
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
