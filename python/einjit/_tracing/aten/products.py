"""Matrix products, einsums and attention."""

import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import operations as ops
from ..sizes import is_same, product, size, sizes
from ..trace import current
from .elementwise import times
from .table import DeclinedError, Style, as_array, serve_all, serves


def einsum(subscripts: str, *operands: Any) -> Any:
    return current().apply("einsum", [list(operands)], subscripts, "sum", None)


def _matmul(x: Any, y: Any) -> Any:
    return ops.elementwise("matmul", x, y)


def _unmerged(x: Any) -> tuple[Any, list[list[int]]]:
    """The array that reshapes and transposes have made `x` from, and its axes that make up each axis of `x`."""
    source, groups = x, [[axis] for axis in range(x.ndim)]
    if x._parent is not None and x._cut.key[0] == "transpose":
        source, groups = _unmerged(x._parent)
        return source, [groups[axis] for axis in x._cut.key[1] or reversed(range(x.ndim))]
    while source._parent is not None and source._cut.key[0] == "reshape":
        source = source._parent
    if source.ndim <= x.ndim:
        return x, groups
    found, start = [], 0
    for axis, extent in enumerate(sizes(x)):
        for stop in range(source.ndim if axis == x.ndim - 1 else start + 1, source.ndim + 1):
            if stop > start and is_same([product(sizes(source)[start:stop])], [extent]):
                break
        else:
            return x, groups
        found.append(list(range(start, start := stop)))
    return source, found


def _product(x: Any, y: Any) -> Any:
    """`mm` or `bmm`. An einsum takes the axes that were merged for its sake as they are, which saves their copy."""
    batch = "b" * (x.ndim - 2)
    operands = [(x, f"{batch}ij", *_unmerged(x)), (y, f"{batch}jk", *_unmerged(y))]
    if all(source.ndim == whole.ndim for whole, _, source, _ in operands):
        return _matmul(x, y)
    extents: dict[str, list[Any]] = {}
    for _, term, source, groups in operands:
        for label, axes in zip(term, groups, strict=True):
            extents[label] = max(extents.get(label, []), [size(source, axis) for axis in axes], key=len)
    letters = iter(string.ascii_letters)
    labels = {label: "".join(next(letters) for _ in each) for label, each in extents.items()}
    factors = []
    for whole, term, source, groups in operands:
        wanted = [extent for label in term for extent in extents[label]]
        source = ops.transpose(source, [axis for axes in groups for axis in axes])
        factors.append(source if is_same(sizes(source), wanted) else ops.reshape(whole, wanted))
    result = einsum(f"{batch}ij,{batch}jk->{batch}ik".translate(str.maketrans(labels)), *factors)
    return ops.reshape(result, [*sizes(x)[:-1], size(y, -1)])


def _added(multiply: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """With a `beta` of 0 the first operand is not read, so its NaNs do not count."""

    def added(x: Any, y: Any, z: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
        beta, alpha = (beta, alpha) if ops.is_inexact(x) else (int(beta), int(alpha))
        scaled = times(alpha, multiply(y, z))
        return scaled + times(beta, x) if beta else ops.where(False, x, scaled)

    return added


@serves("linear", Style.UNIFORM)
def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    y = _matmul(input, ops.transpose(weight))
    return y if bias is None else y + bias


@serves("_trilinear", Style.UNIFORM)
def trilinear(x: Any, y: Any, z: Any, *axes: Any) -> Any:
    """The lists say which axes each operand lacks, and then which are summed."""
    labels = string.ascii_letters[: x.ndim + len(axes[0])]
    terms = ["".join(label for at, label in enumerate(labels) if at not in absent) for absent in axes[:4]]
    return einsum(f"{','.join(terms[:3])}->{terms[3]}", x, y, z)


@serves("_scaled_dot_product_flash_attention_for_cpu", Style.WIDE)
def attention(
    q: Any, k: Any, v: Any, dropout: float = 0, is_causal: bool = False, *, attn_mask: Any = None, scale: Any = None
) -> Any:
    if dropout:
        raise DeclinedError
    k, v = (np.repeat(x, ops.extent(q, 1) // ops.extent(x, 1), 1) for x in (k, v))
    scale = 1 / np.sqrt(as_array(size(q, -1), ops.dtype_of(q))) if scale is None else scale
    scores = einsum("bhsd,bhtd->bhst", q, k) * scale
    if is_causal:
        is_past = ops.positions(scores, -1) <= ops.positions(scores, -2)
        scores = scores + ops.where(is_past, as_array(0, ops.dtype_of(q)), -math.inf)
    if attn_mask is None:
        return einsum("bhst,bhtd->bhsd", current().apply("softmax", [scores], [-1]), v), None
    # A query that may see no key gives zeros.
    seen = ops.where(is_past, attn_mask, -math.inf) if is_causal else attn_mask
    is_blind = ops.reduce("max", seen, -1, keepdims=True) == -math.inf
    weights = current().apply("softmax", [scores + ops.where(is_blind, 0, attn_mask)], [-1])
    return ops.where(is_blind, 0, einsum("bhst,bhtd->bhsd", weights, v)), None


@serves("_cdist_forward", Style.WIDE)
def distances(x: Any, y: Any, order: float, _mode: Any = None) -> Any:
    return np.linalg.vector_norm(ops.expand_dims(x, -2) - ops.expand_dims(y, -3), axis=-1, ord=order)


serve_all(
    Style.UNIFORM,
    {
        "mm bmm": _product,
        "mv dot matmul": _matmul,
        "einsum": einsum,
        "vdot": lambda x, y: _matmul(np.conj(x), y),
        "addmm baddbmm": _added(_product),
        "addmv": _added(_matmul),
        "addbmm": _added(lambda x, y: einsum("bij,bjk->ik", x, y)),
    },
)
