"""`tensordot` and `transpose`, which opt_einsum and cotengra ask of a backend beside `einsum`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Bound now, since a program may put einjit's functions in the place of NumPy's.
from numpy import tensordot as numpy_tensordot
from numpy import transpose as numpy_transpose

from . import _native
from ._arguments import read_axes, read_integer
from ._arrays import NUMPY_ONLY_CODES, TYPE_CODES, as_array, is_tensor, overrides_numpy, shape_of
from ._errors import DTypeError, InputError
from ._frameworks import adapter_for
from ._subscripts import spell

# NumPy's `dot` also takes `timedelta64`.
_NUMPY_DOT_CODES = NUMPY_ONLY_CODES + "m"


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sums products over pairs of axes, as `numpy.tensordot` does.

    `axes` is a pair that lists them for `a` and for `b`, or a count of the last axes of `a` and the first of `b`. The
    result has the other axes of `a`, and then those of `b`.
    """
    is_numpy = not (_has_adapter(a) or _has_adapter(b))
    if is_numpy:
        if overrides_numpy(a) or overrides_numpy(b):
            return numpy_tensordot(a, b, axes)
        a, b = as_array(a, 0), as_array(b, 1)
    left, right = shape_of(a, 0), shape_of(b, 1)
    if isinstance(axes, int | np.integer) or (isinstance(axes, np.ndarray) and not axes.ndim):
        axes = read_integer(axes, "axes")
        if not 0 <= axes <= min(len(left), len(right)):
            raise InputError(f"cannot sum over {axes} axes of shapes {left} and {right}")
        axes = range(-axes, 0), range(axes)
    if not hasattr(axes, "__len__") or len(axes := tuple(axes)) != 2:
        raise DTypeError(f"axes must be a count, or a pair with the axes of each operand, not {axes!r}")
    in_left, in_right = map(read_axes, axes, (len(left), len(right)))
    if [left[axis] for axis in in_left] != [right[axis] for axis in in_right]:
        raise InputError(f"axes {in_left} of shape {left} do not match axes {in_right} of shape {right}")
    if is_numpy and (a.dtype.char in _NUMPY_DOT_CODES or b.dtype.char in _NUMPY_DOT_CODES):
        return numpy_tensordot(a, b, (in_left, in_right))

    labels = list(range(len(left), len(left) + len(right)))
    for position, axis in enumerate(in_right):
        labels[axis] = in_left[position]
    kept = [label for label in (*range(len(left)), *labels) if label not in in_left]
    return _native.einsum(f"{spell(range(len(left)))},{spell(labels)}->{spell(kept)}", a, b)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """A row-major copy of `a` whose axis `i` is `axes[i]`. By default the axes are reversed."""
    is_numpy = not _has_adapter(a)
    if is_numpy and overrides_numpy(a):
        return numpy_transpose(a, axes)
    if is_numpy and not isinstance(a, np.ndarray):
        a = as_array(a, 0)
    rank = len(shape_of(a, 0))
    order = list(reversed(range(rank))) if axes is None else read_axes(axes, rank)
    if len(order) != rank:
        raise InputError(f"{order} is not an order of all {rank} axes")
    if is_numpy and (type(a) is not np.ndarray or a.dtype.char not in TYPE_CODES):
        return numpy_transpose(a, order).copy()
    return _native.einsum(f"{spell(range(rank))}->{spell(order)}", a)


def _has_adapter(x: Any) -> bool:
    return type(x) is not np.ndarray and (is_tensor(x) or adapter_for(type(x)) is not None)
