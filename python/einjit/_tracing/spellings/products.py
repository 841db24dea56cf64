"""Products of vectors and matrices, which are einsums."""

from functools import partial
from typing import Any

import numpy as np

from ... import _native
from ..._arguments import read_axes
from ..._errors import InputError
from ..._products import tensordot
from .. import indexing
from .. import operations as ops
from ..trace import current
from .table import spell_all, spells
from .views import diagonal


def _conj(x: Any) -> Any:
    return ops.elementwise("conj", x) if ops.is_complex(x) else x


def _contract(subscripts: str, *operands: Any) -> Any:
    return current().apply("einsum", [operands], subscripts, "sum", None)


def _matmul(x: Any, y: Any) -> Any:
    return ops.elementwise("matmul", x, y)


@spells("einsum", is_view=True)
def einsum(*operands: Any, dtype: Any = None, optimize: Any = False, order: str = "K", casting: str = "safe") -> Any:
    """A traced array has no order, and a cast is made whether it is safe or not."""
    if len(operands) != 2 or not isinstance(subscripts := operands[0], str) or dtype is not None:
        return _native.einsum(*operands, dtype=dtype, optimize=optimize)
    given, arrow, kept = subscripts.replace(" ", "").replace("...", ".").partition("->")
    if {*given} != {*kept} if arrow else len({*given}) < len(given):
        return _native.einsum(*operands)
    # What sums nothing is a view to NumPy.
    return ops.read_only(operands[1], partial(_native.einsum, subscripts), partial(np.einsum, subscripts))


@spells("dot")
def dot(a: Any, b: Any) -> Any:
    a, b = (ops.cast(x, ops.dtype_of(x)) for x in (a, b))
    if not (a.ndim and b.ndim):
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@spells("inner")
def inner(a: Any, b: Any, /) -> Any:
    a, b = ops.lift(a), ops.lift(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@spells("vecdot")
def vecdot(x: Any, y: Any, /, *, axis: int = -1, keepdims: bool = False) -> Any:
    x, y = ops.moveaxis(x, axis, -1), ops.moveaxis(y, axis, -1)
    if ops.extent(x, -1) != ops.extent(y, -1):
        raise InputError(f"`vecdot` needs equal extents along its axis, not {x.shape[-1]} and {y.shape[-1]}")
    result = _contract("...i,...i->...", _conj(x), y)
    return ops.expand_dims(result, axis) if keepdims else result


@spells("matvec")
def matvec(matrix: Any, vector: Any, /) -> Any:
    if matrix.ndim < 2 or not vector.ndim:
        raise InputError(f"`matvec` takes matrices and vectors, not the shapes {matrix.shape} and {vector.shape}")
    return _matmul(matrix, vector if vector.ndim == 1 else vector[..., None])[..., *[0] * (vector.ndim > 1)]


@spells("vecmat")
def vecmat(vector: Any, matrix: Any, /) -> Any:
    return matvec(ops.swapaxes(matrix, -1, -2), _conj(vector))


@spells("kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(ops.lift(a).ndim, ops.lift(b).ndim)
    a, b = ops.with_rank(a, rank), ops.with_rank(b, rank)
    pairs = ops.expand_dims(a, range(1, 2 * rank, 2)) * ops.expand_dims(b, range(0, 2 * rank, 2))
    return ops.reshape(pairs, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@spells("cross")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    a, b = ops.moveaxis(a, axisa, -1), ops.moveaxis(b, axisb, -1)
    if (extents := (ops.extent(a, -1), ops.extent(b, -1))) != (3, 3):
        raise InputError(f"`cross` takes vectors of 3 elements, not of {extents[0]} and {extents[1]}")
    x, y = ([indexing.select(each, each.ndim - 1, at) for at in range(3)] for each in (a, b))
    parts = [x[at - 2] * y[at - 1] - x[at - 1] * y[at - 2] for at in range(3)]
    return ops.join("stack", parts, read_axes([axisc], parts[0].ndim + 1)[0])


@spells("trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return ops.total(diagonal(a, offset, axis1, axis2), -1, dtype)


@spells("correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _signals(a, v)
    if ops.extent(a, 0) < ops.extent(v, 0):
        return _slide(_conj(v), a, mode)[::-1]
    return _slide(a, _conj(v), mode)


@spells("convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _signals(a, v)
    a, v = (v, a) if ops.extent(a, 0) < ops.extent(v, 0) else (a, v)
    return _slide(a, v[::-1], mode)


def _signals(*signals: Any) -> list[Any]:
    lifted = [ops.with_rank(x, 1) for x in signals]
    if any(x.ndim > 1 or not ops.extent(x, 0) for x in lifted):
        raise InputError(f"a signal has one axis and some elements, but the shapes are {[x.shape for x in lifted]}")
    return lifted


def _slide(signal: Any, weights: Any, mode: str) -> Any:
    size = ops.extent(weights, 0)
    margins = {"valid": (0, 0), "same": (size // 2, (size - 1) // 2), "full": (size - 1, size - 1)}
    if mode not in margins:
        raise InputError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    padded = signal if mode == "valid" else ops.rearrange("pad", [signal], *margins[mode], 0)
    return _contract("ij,j->i", ops.windows(padded, size), weights)


spell_all(
    __name__,
    {
        "matmul": _matmul,
        "tensordot": lambda a, b, axes=2: tensordot(ops.lift(a), ops.lift(b), axes),
        "outer": lambda a, b: _contract("i,j->ij", ops.ravel(a), ops.ravel(b)),
        "vdot": lambda a, b, /: _matmul(_conj(ops.ravel(a)), ops.ravel(b)),
    },
)
