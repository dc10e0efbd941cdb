"""Declaring an operation, and carrying a call of one across the socket."""

import importlib
import logging
import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Annotated, Any, Concatenate, ParamSpec, Protocol, TypeVar, get_type_hints

import msgspec

from hcom.errors import BadInput, HcomError, unexpected
from hcom.ipc.calls import Call
from hcom.operations.context import Access, Context
from hcom.platform.waiting import Cancelled
from relay import RelayError

P = ParamSpec("P")
R = TypeVar("R")
# Seconds count from the start of the request. The bound keeps out NaN.
Seconds = Annotated[float, msgspec.Meta(ge=-sys.float_info.max)]
# Any number that SQLite can count to.
MAX_COUNT = 2**62
Count = Annotated[int, msgspec.Meta(ge=-MAX_COUNT, le=MAX_COUNT)]

log = logging.getLogger(__name__)


class Operation(Call[P, R]):
    def __init__(self, function: Callable[Concatenate[Context, P], R], access: Access) -> None:
        super().__init__(f"{function.__module__.rpartition('.')[2]}.{function.__name__}")
        self._function, self._access = function, access

    def __call__(self, ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> R:
        ctx.check(self._access)
        return self._function(ctx, *args, **kwargs)

    @cached_property
    def _types(self) -> dict[str, Any]:
        """Of each parameter after the context, in order, and then of the result."""
        return dict(list(get_type_hints(self._function, include_extras=True).items())[1:])

    def encode(self, arguments: Any) -> Any:
        try:
            return msgspec.to_builtins(arguments, builtin_types=(bytes,))
        except (TypeError, ValueError, RecursionError) as error:
            raise BadInput(f"a bad argument: {error}.") from None

    def decode(self, result: Any) -> R:
        return msgspec.convert(result, self._types["return"])  # type: ignore[no-any-return]

    def serve(self, ctx: Context, args: list[object], kwargs: dict[str, object]) -> object:
        """Arguments from another process are checked against their declared types."""
        run: Callable[..., R] = self
        named = {name: self._checked(name, value) for name, value in kwargs.items()}
        result = run(ctx, *map(self._checked, self._types, args), **named)
        return msgspec.to_builtins(result, builtin_types=(bytes,))

    def _checked(self, name: str, value: object) -> object:
        try:
            return msgspec.convert(value, self._types[name])
        except msgspec.ValidationError as error:
            raise BadInput(f"a bad argument, {name}: {error}.") from None


class Operator(Protocol):
    """Whatever can call an operation: a `Client`, or a command's `Request`."""

    def call(self, call: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


class InProcess:
    """The `Operator` of code that runs in the daemon."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def call(self, call: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return call(self._ctx, *args, **kwargs)


def operation(access: Access) -> Callable[[Callable[Concatenate[Context, P], R]], Operation[P, R]]:
    return lambda function: Operation(function, access)


def serves(call: Call[P, R]) -> Callable[[Callable[Concatenate[Context, P], R]], Operation[P, R]]:
    """An operation that `ipc.calls` declares. It must have that call's name and types."""
    return lambda function: Operation(function, Access.ANYONE)


@cache
def _find(name: str) -> Operation[..., object]:
    module, _, attribute = name.partition(".")
    try:
        found = getattr(importlib.import_module(f"{__package__}.{module}"), attribute, None)
    except ModuleNotFoundError:
        found = None
    if not isinstance(found, Operation):
        raise HcomError(f"the daemon has no call {name!r}. Update this copy of hcom.")
    return found


def answer(ctx: Context, name: str, args: list[object], kwargs: dict[str, object]) -> object:
    try:
        return "ok", _find(name).serve(ctx, args, kwargs)
    except Cancelled:
        raise
    except Exception as error:
        return "error", explain(error), type(error).__name__


def explain(error: Exception) -> str:
    """Any failure, in words for the user. One that hcom did not foresee is logged too."""
    if isinstance(error, RelayError):
        from hcom.devices import advice

        return advice.explain(error)
    if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        # Undecodable bytes travel as lone surrogates, which the store and JSON both refuse.
        return "an argument is not UTF-8 text. Convert it, and try again."
    return str(error) if isinstance(error, HcomError | OSError) else unexpected(log, error)
