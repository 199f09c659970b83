"""`@observer`, and the kinds that it registers."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from everwatch.common.model.hours import Hours, parse
from everwatch.common.model.spec import Isolation, KindInfo, Options, RetrySpec, in_force
from everwatch.common.util.errors import EverwatchError
from everwatch.observer_service.api.parameters import Parameters
from everwatch.observer_service.api.retry import Policy, type_name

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
    parameters: Parameters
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
    version: int = 1,
    finite: bool = False,
    retry: RetrySpec | dict[str, Any] | None = None,
    stall_after: float | str | None = None,
    budget: str | None = None,
    isolation: Isolation | None = None,
    subscribes: Sequence[str] | None = None,
) -> Callable[[F], F]:
    """Register `f(ctx, params)`, async or plain, as a kind, by default under the function's name.

    `params` is annotated with a pydantic model, or left out. The function itself is unchanged.
    `version` is that of its state, which no lower version is given.
    """
    if callable(name):
        raise EverwatchError('write @observer("name") or @observer(), with the parentheses')
    if type(version) is not int or not 1 <= version < 2**31:
        raise EverwatchError("a kind's version is a whole number, 1 or more")
    given = {"retry": retry, "stall_after": stall_after, "budget": budget}
    options = Options.model_validate(given | {"isolation": isolation, "subscribes": subscribes})

    def register(function: F) -> F:
        model, plain = _model_of(function), _is_plain(function)
        parameters = Parameters(model)
        info = KindInfo(
            name=name or function.__name__,
            description=inspect.getdoc(function) or "",
            params_schema=parameters.schema,
            finite=finite,
            version=version,
            rules=parameters.rules,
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
        registry[info.name] = Kind(info, function, parameters, run_options)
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
