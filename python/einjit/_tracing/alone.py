"""Runs an operation that takes functions, such as `scan`, outside a jitted function."""

import sys
from collections.abc import Callable
from typing import Any

from .._errors import DTypeError, Error
from .._frameworks import adapter_for, current_trace
from .._native import Compiled
from .cache import Cache
from .jit import compile_options
from .locations import Locator
from .programs import compile_once
from .recording import record
from .signature import Signature
from .transforms import Transformed

_compiled: Cache[Compiled] = Cache()


def apply(operation: Callable[..., Any], functions: dict[str, Any], *trees: Any, **settings: Any) -> Any:
    """Calls `operation`, which needs a trace, with `trees` by position and the rest by name.

    Outside a trace it is traced at each call, since its functions are often new objects. Only a new program compiles.
    """
    options = {name: value for function in functions.values() for name, value in compile_options(function).items()}
    if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from .._torch_compile import call_in_graph

        return call_in_graph(apply, (operation, functions, *trees), settings, options=options)
    for name, function in functions.items():
        if not callable(function):
            raise DTypeError(f"`{name}` must be a function, not a {type(function).__name__}")
    if current_trace.get() is not None:
        return operation(*trees, **functions, **settings)

    signature, keywords = Signature(operation, [*functions, *settings], ()), functions | settings
    location, inputs = Locator().here(), list[Any]()
    try:
        signature.describe(trees, {}, inputs)
        traced = Transformed(operation, signature, "unstable", None)
        recording = record(traced, trees, keywords, inputs)
        if not _has_framework(inputs) and _has_framework(recording.sources):
            recording = record(traced, trees, keywords, inputs, recording.sources)
    except Error as error:
        if location is not None and " --> " not in str(error):
            error.args = (location.locate(str(error)),)
        raise
    # Equal programs from different code would point at each other's lines.
    codes = [getattr(function, "__code__", None) for function in functions.values()]
    results = compile_once(recording, options, _compiled, *codes, *options.items())(recording.sources)
    return recording.fill(iter(results if type(results) is tuple else (results,)))


def _has_framework(arrays: list[Any]) -> bool:
    """What a function reads from outside is as much an argument here as the rest, so it may decide the library."""
    return any(adapter_for(type(x)) is not None for x in arrays)
