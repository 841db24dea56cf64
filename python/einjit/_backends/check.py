"""Testing a backend against the reference."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from .. import _native
from .._arguments import read_flag, read_names, read_real
from . import registry
from .functions import from_host, to_host
from .interpret import Specialized

# A NumPy array, and the name of the type that it stands for.
Typed: TypeAlias = tuple[NDArray[Any], str]


@dataclass(frozen=True)
class CheckSummary:
    """What a backend that passed `check_backend` can do."""

    passed: int
    """The number of cases that gave the reference's results."""
    unsupported: list[str]
    """The cases that need an optional operation which the backend says it lacks."""


def check_backend(
    name: str,
    *,
    rtol: float = 1e-4,
    atol: float = 1e-5,
    dtypes: Iterable[str] = ("float32", "float64"),
    modes: Iterable[str] | None = None,
    gradients: bool = False,
) -> CheckSummary:
    """Runs every operation through the compiler of the backend called `name`, and compares with the reference.

    Each runs with each of `dtypes`, in each of the stability `modes` (by default all), and with `gradients` so does its
    gradient. An `InputError` lists every case that failed. A backend may refuse an optional operation with
    `NotImplementedError`, but not a required one or one that is composed from those. Nothing falls back.
    """
    backend = registry.named(name)
    compile = None if backend is None else functools.partial(_compile, backend)
    types, chosen = read_names(dtypes, "dtypes"), None if modes is None else read_names(modes, "modes")
    tolerances, gradients = (read_real(rtol, "rtol"), read_real(atol, "atol")), read_flag(gradients, "gradients")
    return CheckSummary(*_native.check_backend(name, compile, tolerances, types, chosen, gradients))


def _compile(
    backend: registry.Backend, program: _native.Program, example: Sequence[Typed]
) -> Callable[[Sequence[Typed]], list[Typed]]:
    functions = backend.functions

    def convert(inputs: Sequence[Typed]) -> list[Any]:
        with functions.context([]):
            return [from_host(functions, array, dtype) for array, dtype in inputs]

    arrays = convert(example)
    run = backend.compiler.compile(Specialized(functions, program, arrays).native.program, arrays)
    return lambda inputs: [(to_host(functions, x), functions.dtype(x)) for x in run(convert(inputs))]
