"""`jit` and `value_and_grad`: functions that trace and compile themselves for each kind of call."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, Literal, TypedDict, Unpack, overload

from .._arguments import read_integer, read_names
from .._errors import DTypeError
from .._frameworks import current_trace
from .._native import Compiled, Program
from .programs import Programs
from .recording import record
from .signature import Signature
from .spellings.table import rows
from .transforms import Gradient, Transformed

_TRACING_OPTIONS = ("stability", "static", "params")


class Options(TypedDict, total=False):
    stability: str | None
    static: str | Sequence[str]
    params: str | Sequence[str]
    backend: str | None
    device: Literal["auto", "cpu", "gpu"]
    fallback: bool
    threads: int | None
    memory_limit: int | None


class Jitted:
    """A function that `jit` or `value_and_grad` made. Any number of threads may call it."""

    def __init__(self, function: Callable[..., Any], options: Options, gradient: Gradient | None = None) -> None:
        if not callable(function):
            raise DTypeError(f"expected a function, not a {type(function).__name__}; options go by keyword")
        if unknown := options.keys() - Options.__optional_keys__:
            raise DTypeError(f"there is no option {min(unknown)!r}; they are {', '.join(Options.__annotations__)}")
        self._recipe = function, options, gradient
        if isinstance(function, Jitted) and not (gradient and function._traced.gradient):
            # One program, so that stability comes before the gradient in whichever order they were asked for.
            options, gradient = function._options | options, gradient or function._traced.gradient
            function = function._traced.function
        functools.update_wrapper(self, function, updated=())
        signature = Signature(function, *(read_names(options.get(each, ()), each) for each in ("static", "params")))
        mode = "unstable" if options.get("stability") is None else options["stability"]
        if not isinstance(mode, str):
            raise DTypeError(f"stability must be the name of a mode, not {mode!r}")
        self._options: Options = options
        self._traced: Transformed = Transformed(function, signature, mode, gradient)
        self._describe = signature.describe
        self.clear_cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from .._torch_compile import call_jitted

            return call_jitted(self, args, kwargs)
        if (outer := current_trace.get()) is not None:
            return self._traced.call(outer, args, kwargs)
        shortcut, fill = self._programs.shortcut
        if kwargs or (results := shortcut(args)) is None:
            inputs: list[Any] = []
            run, captured, fill = self._programs.find(self._describe(args, kwargs, inputs), args, kwargs, inputs)
            results = run(inputs + captured)
        if fill is next:
            return results
        return fill(iter(results if type(results) is tuple else (results,)))

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program for such a call. Its inputs are the arguments' arrays and floats, then any captured arrays."""
        inputs: list[Any] = []
        self._describe(args, kwargs, inputs)
        return record(self._traced, args, kwargs, inputs).template.program

    def compiled(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """What such a call runs, for its `report` and `explain`."""
        inputs: list[Any] = []
        return self._programs.find(self._describe(args, kwargs, inputs), args, kwargs, inputs)[0]

    def clear_cache(self) -> None:
        """Makes the next call trace the function again."""
        self._programs = Programs(self._traced, compile_options(self))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        # Dynamo cannot follow the making of a bound method.
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return functools.partial(self, instance)
        return MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<einjit.{'value_and_grad' if self._traced.gradient else 'jit'} of {self._traced.function!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if an import finds this, and else as the function and its options. Code is never sent."""
        name, (function, *rest) = getattr(self, "__qualname__", ""), self._recipe
        if self._is_found_as(name):
            if self.__module__ != "__main__" or not isinstance(function, FunctionType):
                return name
            function = self._original
        return object.__new__, (Jitted,), (function, *rest)

    def __setstate__(self, state: tuple[Any, Options, Gradient | None]) -> None:
        Jitted.__init__(self, *state)

    @functools.cached_property
    def _original(self) -> FunctionType:
        """A script's function, whose own name now means this. pickle finds it here, and cloudpickle sends it whole."""
        f: Any = self._traced.function
        copy = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        functools.update_wrapper(copy, f)
        del copy.__dict__["__wrapped__"]
        copy.__qualname__, copy.__kwdefaults__ = f"{f.__qualname__}._original", f.__kwdefaults__
        return copy

    def _is_found_as(self, name: str) -> bool:
        try:
            return operator.attrgetter(name)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            return False


def compile_options(function: object) -> dict[str, Any]:
    """Those of a jitted function, and none for any other."""
    options = function._options if isinstance(function, Jitted) else {}
    return {name: value for name, value in options.items() if name not in _TRACING_OPTIONS}


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[Options]) -> Jitted: ...
@overload
def jit(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Compiles a function of arrays, once for each combination of types, shapes and static arguments.

    From the third shape on, the function runs again only if it has looked at an extent that is now different.

    Arrays and floats, also in lists, tuples, dicts and dataclasses, are read at each call. Integers, strings and the
    arguments that `static` names are part of the program. `stability` is a mode of `Program.stabilize`, and `params`
    names the arguments that it keeps linear. The other options are those of `compile`.
    """
    # Nearly every trace needs the table, whose modules take longer to import than a first call takes.
    rows()
    return functools.partial(jit, **options) if function is None else Jitted(function, options)


def value_and_grad(
    function: Callable[..., Any],
    /,
    *,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    **options: Unpack[Options],
) -> Jitted:
    """Like `jit`, for a function that returns a real scalar. The result returns `(value, gradient)`.

    The gradient has the structure of the argument at `argnums`, or is a tuple if that is a sequence. With `has_aux`,
    `function` returns `(value, aux)`, and the result returns `((value, aux), gradient)`.
    """
    positions: int | tuple[int, ...]
    if isinstance(argnums, Sequence):
        positions = tuple(read_integer(each, "each of argnums") for each in argnums)
    else:
        positions = read_integer(argnums, "argnums")
    return Jitted(function, options, Gradient(positions, has_aux))
