"""The operations of a program as Python functions. Outside a trace, each compiles and runs by itself."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from .._arrays import dtype_name
from .._frameworks import current_trace
from . import operations as ops
from .jit import jit
from .locations import call_as
from .operations import Axes
from .trace import current

_P = ParamSpec("_P")

_ARRAY_PARAMETERS = {"x", "y", "arrays", "condition", "indices", "values"}


def _operation(record: Callable[_P, Any]) -> Callable[_P, Any]:
    @functools.cache
    def alone() -> Callable[..., Any]:
        return jit(record, static=list(inspect.signature(record).parameters.keys() - _ARRAY_PARAMETERS))

    @functools.wraps(record)
    def operation(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from .._torch_compile import call_in_graph

            return call_in_graph(operation, args, kwargs, reads_state=False)
        if current_trace.get() is not None:
            # Its result is a new array, as it is outside a trace.
            return call_as(lambda: f"einjit.{record.__name__}", record, args, kwargs)._copy()
        return alone()(*args, **kwargs)

    return operation


@_operation
def exp(x: Any) -> Any:
    """The exponential."""
    return ops.elementwise("exp", x)


@_operation
def log(x: Any) -> Any:
    """The natural logarithm."""
    return ops.elementwise("log", x)


@_operation
def negative(x: Any) -> Any:
    """The same as `-x`."""
    return ops.elementwise("negative", x)


@_operation
def sqrt(x: Any) -> Any:
    """The square root."""
    return ops.elementwise("sqrt", x)


@_operation
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return ops.elementwise("tanh", x)


@_operation
def sin(x: Any) -> Any:
    """The sine."""
    return ops.elementwise("sin", x)


@_operation
def cos(x: Any) -> Any:
    """The cosine."""
    return ops.elementwise("cos", x)


@_operation
def tan(x: Any) -> Any:
    """The tangent."""
    return ops.elementwise("tan", x)


@_operation
def erf(x: Any) -> Any:
    """The error function."""
    return ops.elementwise("erf", x)


@_operation
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`, without overflow."""
    return ops.elementwise("sigmoid", x)


@_operation
def lgamma(x: Any) -> Any:
    """The logarithm of the magnitude of the gamma function."""
    return ops.elementwise("lgamma", x)


@_operation
def abs(x: Any) -> Any:
    """The magnitude, which is real for a complex `x`."""
    return ops.elementwise("abs", x)


@_operation
def conj(x: Any) -> Any:
    """The complex conjugate."""
    return ops.elementwise("conj", x)


@_operation
def stop_gradient(x: Any) -> Any:
    """`x`, as a constant to differentiation."""
    return ops.elementwise("stop_gradient", x)


@_operation
def pow(x: Any, y: Any) -> Any:
    """`x ** y`, exact wherever a real result is representable."""
    return ops.elementwise("pow", x, y)


@_operation
def maximum(x: Any, y: Any) -> Any:
    """The greater of each pair, or NaN if either is."""
    return ops.elementwise("maximum", x, y)


@_operation
def minimum(x: Any, y: Any) -> Any:
    """The lesser of each pair, or NaN if either is."""
    return ops.elementwise("minimum", x, y)


@_operation
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where `condition` is not zero, and `y` elsewhere."""
    return ops.where(condition, x, y)


@_operation
def cast(x: Any, dtype: Any) -> Any:
    """`x` in another element type: a dtype, or a name such as "f32" or "float32"."""
    return ops.cast(x, dtype if isinstance(dtype, str) else dtype_name(dtype))


@_operation
def sum(x: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The sum over some axes, or over all."""
    return ops.reduce("sum", x, axis, keepdims=keepdims)


@_operation
def mean(x: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The mean over some axes, or over all."""
    return ops.reduce("mean", x, axis, keepdims=keepdims)


@_operation
def max(x: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The maximum over some axes, or over all."""
    return ops.reduce("max", x, axis, keepdims=keepdims)


@_operation
def min(x: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The minimum over some axes, or over all."""
    return ops.reduce("min", x, axis, keepdims=keepdims)


@_operation
def logsumexp(x: Any, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` over some axes, or over all, without overflow."""
    return ops.reduce("logsumexp", x, axis, keepdims=keepdims)


@_operation
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The position of the first NaN, or else of the first maximum, along an axis or among all elements."""
    return ops.position("argmax", x, axis, keepdims=keepdims)


@_operation
def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The position of the first NaN, or else of the first minimum, along an axis or among all elements."""
    return ops.position("argmin", x, axis, keepdims=keepdims)


@_operation
def cumsum(x: Any, axis: int | None = None) -> Any:
    """The running sum along an axis, or along all elements."""
    return ops.accumulate("cumsum", x, axis)


@_operation
def cumprod(x: Any, axis: int | None = None) -> Any:
    """The running product along an axis, or along all elements."""
    return ops.accumulate("cumprod", x, axis)


@_operation
def cummax(x: Any, axis: int | None = None) -> Any:
    """The running maximum along an axis, or along all elements. From the first NaN on, it is NaN."""
    return ops.accumulate("cummax", x, axis)


@_operation
def cummin(x: Any, axis: int | None = None) -> Any:
    """The running minimum along an axis, or along all elements. From the first NaN on, it is NaN."""
    return ops.accumulate("cummin", x, axis)


@_operation
def logcumsumexp(x: Any, axis: int | None = None) -> Any:
    """`log(cumsum(exp(x)))` along an axis, or along all elements, without overflow."""
    return ops.accumulate("logcumsumexp", x, axis)


@_operation
def softmax(x: Any, axis: Axes) -> Any:
    """`exp(x)`, scaled to sum to 1 over `axis`."""
    return current().apply("softmax", [x], ops.as_tuple(axis))


@_operation
def log_softmax(x: Any, axis: Axes) -> Any:
    """`log(softmax(x, axis))`, which stays finite where the softmax underflows."""
    return current().apply("log_softmax", [x], ops.as_tuple(axis))


@_operation
def sliding_window_view(x: Any, window_shape: Axes, axis: Axes | None = None) -> Any:
    """Every window of `window_shape` along `axis`, or along all axes. The windows' own axes come last."""
    return ops.windows(x, window_shape, axis)


@_operation
def reshape(x: Any, shape: Axes) -> Any:
    """The same elements, row-major, in another shape. One extent may be -1."""
    return ops.reshape(x, shape)


@_operation
def broadcast_to(x: Any, shape: Axes) -> Any:
    """`x`, repeated along new leading axes and along those of extent 1."""
    return ops.broadcast_to(x, shape)


@_operation
def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Joins arrays of one shape along a new axis."""
    return ops.join("stack", arrays, axis)


@_operation
def concat(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Joins arrays along an existing axis."""
    return ops.join("concat", arrays, axis)


@_operation
def take(x: Any, indices: Any, axis: int) -> Any:
    """The entries of `x` at `indices`, whose axes replace `axis`."""
    return ops.rearrange("take", [x, indices], axis)


@_operation
def take_along_axis(x: Any, indices: Any, axis: int) -> Any:
    """The entries of `x` at `indices` along `axis`, matching positions along the other axes."""
    return ops.rearrange("take_along_axis", [x, indices], axis)


@_operation
def scatter_add(x: Any, indices: Any, values: Any, axis: int) -> Any:
    """`x` with `values` added at `indices`: the adjoint of `take`."""
    return current().apply("scatter_add", [ops.lift(x), indices, values], axis, shared=(0, 2))


@_operation
def select(x: Any, axis: int, index: int) -> Any:
    """One position along `axis`, which is dropped."""
    return ops.rearrange("select", [x], axis, index)


@_operation
def slice(x: Any, start: int | None, stop: int | None, axis: int, step: int = 1) -> Any:
    """The positions `start:stop:step` along `axis`, with Python's negative and clamped bounds."""
    return ops.rearrange("slice", [x], start, stop, axis, step)
