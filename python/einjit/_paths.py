"""Contraction orders, and expressions that keep to one."""

import copy
import functools
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import read_count, read_integer, read_limit, read_naturals, read_real, read_text
from ._arrays import (
    NUMPY_ONLY_CODES,
    as_array,
    as_readable,
    check_unmasked,
    dtype_name,
    is_tensor,
    overrides_numpy,
    shape_of,
)
from ._errors import DTypeError, InputError
from ._frameworks import adapter_for
from ._network import Network
from ._progress import Progress
from ._subscripts import split_arguments

# The searches that NumPy and opt_einsum know by name. einjit's own search stands in for each.
_SEARCH_NAMES = ("auto", "auto-hq", "branch-1", "branch-2", "branch-all", "dp", "greedy", "optimal", "random-greedy")

Shapes: TypeAlias = Sequence[Sequence[int]]


@dataclass(frozen=True)
class PathInfo:
    """What a contraction order costs. Logarithms keep the figures of any network in range."""

    log2_multiply_adds: float
    """The multiply-adds of all steps together, in all slices."""
    log2_naive_multiply_adds: float
    """The multiply-adds of one loop nest over every label."""
    log2_largest_intermediate: float
    """The elements in the largest result of any step."""
    peak_elements: float
    """The most elements held in intermediate results at once, in one slice."""
    sliced_labels: list[str]
    """The labels that are sliced to meet `max_elements`."""
    slices: int
    """The product of their extents."""


def contract_path(
    *arguments: Any,
    shapes: bool = False,
    optimize: Any = "auto",
    seconds: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    objective: str = "flops",
    max_elements: float | None = None,
    constants: Iterable[int] | None = None,
    progress: Progress = None,
) -> tuple[list[tuple[int, ...]], PathInfo]:
    """Finds an order for `einsum(*arguments)`, in opt_einsum's convention, and what it costs.

    With `shapes=True`, shapes stand in for the operands. Without `seconds`, the search is the quick, repeatable one
    that `einsum` makes. Otherwise it runs for up to that long and minimises `objective`: "flops", or "time", which
    also counts memory traffic. A path in `optimize` is costed instead. `max_elements` shows how to slice the
    contraction so that its intermediates fit. `constants` are positions of operands, as in `contract_expression`.
    `progress` is a function that gets the share of the time that is spent, or True for a bar on a terminal.
    """
    subscripts, operands = split_arguments(arguments)
    if isinstance(shapes, str) or np.iterable(shapes):
        raise DTypeError("shapes must be True or False; the shapes themselves stand in the place of the operands")
    extents = _read_shapes(operands if shapes else (shape_of(x, at) for at, x in enumerate(operands)))
    settings = (
        read_integer(0 if seed is None else seed, "seed") % 2**64,
        read_count(threads, "threads"),
        read_text(objective, "objective"),
    )
    search = None if seconds is None else (read_real(seconds, "seconds"), *settings)
    limit = read_limit(max_elements, "max_elements", "elements")
    fixed = _read_constants(constants, len(extents))
    given = explicit_path(optimize, subscripts, extents)
    path, costs = _native.find_path(subscripts, extents, given, search, limit, fixed, progress)
    return [tuple(step) for step in path], PathInfo(**costs)


def contract_expression(
    subscripts: Any,
    *shapes: Any,
    optimize: Any = "auto",
    memory_limit: float | None = None,
    constants: Iterable[int] | None = None,
    semiring: str = "sum",
    threads: int | None = None,
) -> _native.ContractExpression:
    """Returns a callable that contracts operands of these shapes. Its first call with given types compiles it.

    `optimize` takes a path or an optimizer, as in opt_einsum. `memory_limit` bounds all scratch memory, in bytes, by
    slicing. At each position in `constants` stands an array in place of a shape. It is copied, and calls leave it out.
    As in `einsum`, each shape may be followed by a sublist, in place of `subscripts`.
    """
    first = subscripts
    if not isinstance(first, str):
        subscripts, operands = split_arguments((first, *shapes))
        shapes = tuple(operands)
    copies = {at: _copy_constant(shapes[at], at) for at in _read_constants(constants, len(shapes))}
    if not isinstance(first, str | bytes) and 0 not in copies:
        read_naturals(first, "the subscripts are no string, so they are taken as the shape of operand 0, which")
    extents = [shape_of(copies[at][0], at) if at in copies else shape for at, shape in enumerate(shapes)]
    options = {"optimize": optimize, "memory_limit": memory_limit, "semiring": semiring, "threads": threads}
    return make_expression(subscripts, extents, copies, **options)


def make_expression(
    subscripts: str,
    shapes: Shapes,
    constants: dict[int, tuple[Any, str | None]],
    *,
    optimize: Any,
    memory_limit: Any,
    semiring: Any,
    threads: Any,
) -> _native.ContractExpression:
    """`constants` are its to keep. Each has the name of its type, or None if only NumPy can compute with it."""
    extents, semiring = _read_shapes(shapes), read_text(semiring, "semiring")
    limits = read_limit(memory_limit, "memory_limit", "bytes"), read_count(threads, "threads")
    path = explicit_path(optimize, subscripts, extents)
    typed = {at: (array, name) for at, (array, name) in constants.items() if name is not None}
    if len(typed) == len(constants):
        return _native.expression(subscripts, extents, typed, None, semiring, path, *limits)
    held = {at: array for at, (array, _) in constants.items()}
    return _native.expression(subscripts, extents, {}, held, semiring, path, *limits)


def _copy_constant(operand: Any, position: int) -> tuple[Any, str | None]:
    if adapter_for(type(operand)) is not None:
        return _copy_from_framework(operand, position)
    check_unmasked(operand, position)
    if overrides_numpy(operand):
        return operand.copy() if isinstance(operand, np.ndarray) else copy.deepcopy(operand), None
    array = as_array(operand, position)
    if array.dtype.char in NUMPY_ONLY_CODES:
        return array.copy(), None
    return as_readable(array, position).copy(), array.dtype.name


def _copy_from_framework(x: Any, position: int) -> tuple[NDArray[Any], str]:
    """NumPy has no `bfloat16`, so that travels as `float32`."""
    name = dtype_name(x.dtype)
    if is_tensor(x):
        if x.is_meta:
            raise DTypeError(f"operand {position} is a constant, but a meta tensor has no elements")
        x = x.detach().cpu().resolve_conj().resolve_neg()
        x = x.float() if name == "bfloat16" else x
    # Only CuPy's arrays have this, and they refuse to become NumPy's unasked.
    array = as_array(x.get() if hasattr(x, "get") else x, position)
    return as_readable(array.astype(np.float32) if name == "bfloat16" else array, position).copy(), name


def _read_constants(constants: Iterable[int] | None, operands: int) -> list[int]:
    positions = read_naturals(() if constants is None else constants, "constants")
    if positions and max(positions) >= operands:
        raise InputError(f"there is no operand {max(positions)} to be constant")
    return positions


def explicit_path(optimize: Any, subscripts: str, shapes: Shapes, remember: bool = False) -> list[list[int]] | None:
    """The path that an `optimize=` argument spells out or finds, or None if it leaves the order to einjit.

    With `remember`, an optimizer is asked only once: many are slow, and each new answer would have to be compiled.
    """
    match optimize:
        case None | bool() | np.bool_() | []:
            return None
        case [str("einsum_path"), *steps]:
            return _read_path(steps)
        case str(name) | [str(name), _]:
            return (
                None if name in _SEARCH_NAMES else explicit_path(_named_optimizer(name), subscripts, shapes, remember)
            )
        case object(get_path=path_of_tree) if not callable(optimize):
            return explicit_path(path_of_tree(), subscripts, shapes)
        case _ if callable(optimize):
            ask = _ask_once if remember and isinstance(optimize, Hashable) else _ask
            return _read_path(ask(optimize, subscripts, tuple(map(tuple, shapes)))) or None
        case _:
            return _read_path(optimize)


def _named_optimizer(name: str) -> Any:
    """Libraries such as cotengra register theirs with opt_einsum."""
    try:
        return sys.modules["opt_einsum"].paths.get_path_fn(name)
    except KeyError:
        raise InputError(f"optimize must be a path or one of {', '.join(_SEARCH_NAMES)}, not {name!r}") from None


def _ask(optimizer: Any, subscripts: str, shapes: Shapes) -> Any:
    network = Network(subscripts, shapes)
    inputs, used = [frozenset(term) for term in network.terms], set().union(*network.terms)
    extents = {label: extent for label, extent in network.extents.items() if label in used}
    return optimizer(inputs, frozenset(used.intersection(network.output)), extents)


_ask_once = functools.lru_cache(maxsize=256)(_ask)


def _read_path(steps: Any) -> list[list[int]]:
    if not np.iterable(steps):
        raise DTypeError(f"optimize must be a bool, a name, a path or an optimizer, not {steps!r}")
    return [read_naturals(step, f"step {number} of the path") for number, step in enumerate(steps)]


def _read_shapes(shapes: Any) -> list[list[int]]:
    return [read_naturals(shape, f"the shape of operand {position}") for position, shape in enumerate(shapes)]
