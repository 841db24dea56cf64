"""New tensors: copies, constants, and the elements of others in new places."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..._native import Size
from .. import operations as ops
from ..sizes import product, sizes
from ..trace import current
from .table import DeclinedError, Style, as_array, serve_all, serves, stopped, with_gradient_of
from .views import cut


def _full(value: Any, shape: list[Any], dtype: str) -> Any:
    return ops.broadcast_to(as_array(value, dtype), shape)


@serves("arange prims::iota", Style.SIZED)
def arange(*bounds: Any, shape: list[Any], dtype: str, start: Any = 0, step: Any = 1) -> Any:
    start, step = bounds[0] if len(bounds) > 1 else start, bounds[2] if len(bounds) > 2 else step
    counts, wide = ops.positions(_full(False, shape, "bool"), 0), "int64" if "int" in dtype else "float64"
    if (start, step) == (0, 1):
        return counts
    return as_array(start, wide) + as_array(step, wide) * as_array(counts, wide)


@serves("lift_fresh lift_fresh_copy")
def constant(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        return tensor
    with _disable_current_modes():
        elements = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    return current().constant(elements)


def pad(x: Any, axis: int, before: Any, after: Any, value: Any = 0) -> Any:
    """A negative width cuts entries off."""
    added = [width if isinstance(width, Size) else max(width, 0) for width in (before, after)]
    if any(isinstance(width, Size) or width for width in added):
        x = ops.rearrange("pad", [x], *added, axis, as_array(value, ops.dtype_of(x))._value)
    start, end = (0 if isinstance(width, Size) else min(width, 0) for width in (before, after))
    return cut(x, axis, -start, end or None)


@serves("constant_pad_nd", Style.SIZED)
def constant_pad(x: Any, widths: list[Any], value: Any = 0) -> Any:
    for at in range(len(widths) // 2):
        x = pad(x, -1 - at, widths[2 * at], widths[2 * at + 1], value)
    return x


def _margins(margin: Callable[[Any, int, int], Any]) -> Callable[..., Any]:
    """`margin` gives so many entries to stand before an axis."""

    def padded(x: Any, widths: list[int]) -> Any:
        if min(widths) < 0:
            raise DeclinedError
        for at in range(len(widths) // 2):
            axis, (before, after) = x.ndim - 1 - at, widths[2 * at : 2 * at + 2]
            last = np.flip(margin(np.flip(x, axis), axis, after), axis)
            x = ops.join("concat", [margin(x, axis, before), x, last], axis)
        return x

    return padded


def _mirrored(x: Any, axis: int, width: int) -> Any:
    return np.flip(cut(x, axis, 1, width + 1), axis)


def _repeated(x: Any, axis: int, width: int) -> Any:
    return ops.broadcast_to(cut(x, axis, 0, 1), [*sizes(x)[:axis], width, *sizes(x)[axis + 1 :]])


@serves("repeat", Style.SIZED)
def repeat(x: Any, counts: list[Any]) -> Any:
    x = ops.with_rank(x, len(counts))
    for axis, count in enumerate(counts):
        if isinstance(count, Size) or count != 1:
            before, (own, *after) = sizes(x)[:axis], sizes(x)[axis:]
            copies = ops.broadcast_to(ops.expand_dims(x, axis), [*before, count, own, *after])
            x = ops.reshape(copies, [*before, product([count, own]), *after])
    return x


@serves("cat", Style.UNIFORM)
def concatenate(arrays: list[Any], dim: int = 0) -> Any:
    # An empty vector may stand beside arrays of any rank.
    rank = max(x.ndim for x in arrays)
    return ops.join("concat", [x for x in arrays if x.ndim == rank], dim)


@serves("einjit::run")
def inline(key: str, inputs: list[Any]) -> Any:
    from ..._torch import function_called

    return current().inline(function_called(key).program(), inputs)


@serves("einjit::call")
def inline_for_any_sizes(key: str, inputs: list[Any]) -> Any:
    from ..._dynamo.sites import site_called

    return current().inline(site_called(key).template, inputs)


serve_all(
    Style.SIZED,
    {
        "clone _to_copy prims::convert_element_type prims::clone": lambda x, *_: x,
        "copy fill": lambda x, new, _non_blocking=False, *, shape, dtype: _full(new, shape, dtype),
        "zero zeros zeros_like new_zeros": lambda *_, shape, dtype: _full(0, shape, dtype),
        "empty empty_like new_empty empty_strided new_empty_strided empty_permuted": lambda *_, shape, dtype: _full(
            0, shape, dtype
        ),
        "ones ones_like new_ones": lambda *_, shape, dtype: _full(1, shape, dtype),
        "full full_like new_full scalar_tensor": lambda *args, shape, dtype: _full(args[-1], shape, dtype),
        "stop_gradient": stopped,
        "pass_gradient": with_gradient_of,
    },
)
serve_all(
    Style.PLAIN,
    {
        "flip": lambda x, dims: np.flip(x, dims) if x.ndim else x,
        "roll": lambda x, shifts, dims=None: np.roll(x, shifts, dims if dims and x.ndim else None),
        "tril": lambda x, diagonal=0: np.tril(x, diagonal),
        "triu": lambda x, diagonal=0: np.triu(x, diagonal),
        "reflection_pad1d reflection_pad2d reflection_pad3d": _margins(_mirrored),
        "replication_pad1d replication_pad2d replication_pad3d": _margins(_repeated),
    },
)
serves("stack", Style.UNIFORM)(lambda arrays, dim=0: ops.join("stack", arrays, dim))
