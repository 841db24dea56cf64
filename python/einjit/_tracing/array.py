"""The symbolic array that a traced function gets, with NumPy's methods."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._arrays import dtype_name
from .._errors import DTypeError, UnsupportedError
from . import indexing, numpy_functions
from . import operations as ops
from .bytecode import shape_seen_by
from .symbols import Kind, Symbol
from .trace import NUMBERS, current
from .trees import is_array

_Method = Callable[..., Any]


class MissingAttributeError(UnsupportedError, AttributeError):
    """What a plain array has, and a traced one has not."""


def _operator(compute: _Method, *, counts_truths: bool = False, reflected: bool = False) -> _Method:
    """With `counts_truths`, Python's own True and False are 1 and 0."""

    def operator(*operands: Any) -> Any:
        if not all(isinstance(x, (Symbol, *NUMBERS, list, tuple)) or is_array(x) for x in operands):
            return NotImplemented
        if reflected:
            operands[0]._reflect(operands[1])
            operands = operands[::-1]
        if not all(x._kind is Kind.NUMBER if isinstance(x, Symbol) else type(x) in NUMBERS for x in operands):
            return compute(*operands)
        # Python's operators on Python's numbers give such a number again.
        is_counted = [counts_truths and isinstance(x, Symbol) and x._held.dtype == "bool" for x in operands]
        result = compute(*(ops.cast(x, "int64") if is_counted[at] else x for at, x in enumerate(operands)))
        result._kind = Kind.NUMBER
        return result

    return operator


def _in_place(operator: _Method) -> _Method:
    def update(x: Any, other: Any) -> Any:
        result = operator(x, other)
        # Where the plain operator would make a new array or raise, so does this make one.
        if (
            result is NotImplemented
            or not result._held.has_shape_of(x._held)
            or not x._trace.dialect.can_update(x, result._held.dtype)
        ):
            return result
        if x._trace is not current():
            raise UnsupportedError(
                "this array is from outside a loop, vmap, derivative or stability mode; write `y = y + x`"
            )
        x._overwrite(ops.cast(result, x._held.dtype)._value)
        return x

    return update


def _forms(compute: _Method, *, counts_truths: bool = False) -> tuple[_Method, _Method, _Method]:
    """An operator, its reflected form, and its form in place."""
    plain = _operator(compute, counts_truths=counts_truths)
    return plain, _operator(compute, counts_truths=counts_truths, reflected=True), _in_place(plain)


def _arithmetic(name: str) -> tuple[_Method, _Method, _Method]:
    return _forms(partial(ops.elementwise, name), counts_truths=True)


def _unsupported(what: str) -> _Method:
    def refuse(*_: Any) -> NoReturn:
        raise UnsupportedError(f"{what} does not take traced arrays")

    return refuse


class TracedArray(Symbol):
    """Stands for an array while `jit` traces a function. It has a shape and a dtype, but no values yet."""

    __slots__ = ()
    _plain_class: type = np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_seen_by(sys._getframe(1), self._held)

    @property
    def dtype(self) -> Any:
        """The dtype that the plain array has. For "bfloat16", which NumPy lacks, it may be that name."""
        try:
            return np.dtype(self._held.dtype)
        except TypeError:
            return self._held.dtype

    @property
    def ndim(self) -> int:
        return self._held.ndim

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return ops.transpose(self)

    @property
    def mT(self) -> Any:
        return ops.swapaxes(self, -1, -2)

    __add__, __radd__, __iadd__ = _arithmetic("+")
    __sub__, __rsub__, __isub__ = _arithmetic("-")
    __mul__, __rmul__, __imul__ = _arithmetic("*")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("/")
    __pow__, __rpow__, __ipow__ = _forms(ops.power, counts_truths=True)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __and__, __rand__, __iand__ = _forms(partial(ops.logical, "*"))
    __or__, __ror__, __ior__ = _forms(partial(ops.logical, "+"))
    __xor__, __rxor__, __ixor__ = _forms(partial(ops.logical, "!="))
    __eq__ = _operator(partial(ops.elementwise, "=="))
    __ne__ = _operator(partial(ops.elementwise, "!="))
    __lt__ = _operator(partial(ops.elementwise, "<"))
    __le__ = _operator(partial(ops.elementwise, "<="))
    __gt__ = _operator(partial(ops.elementwise, ">"))
    __ge__ = _operator(partial(ops.elementwise, ">="))
    __neg__ = _operator(partial(ops.elementwise, "negative"), counts_truths=True)
    __pos__ = _operator(lambda x: ops.rearrange("respace", [x], range(x.ndim)), counts_truths=True)
    __abs__ = _operator(partial(ops.elementwise, "abs"), counts_truths=True)
    __invert__ = _operator(lambda x: ops.logical("!=", x, True), counts_truths=True)
    __floordiv__ = __rfloordiv__ = _unsupported("`//`")
    __mod__ = __rmod__ = _unsupported("`%`")
    __lshift__ = __rlshift__ = _unsupported("`<<`")
    __rshift__ = __rrshift__ = _unsupported("`>>`")
    __getitem__ = indexing.index

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return ops.position("argmax", self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return ops.position("argmin", self, axis, keepdims=keepdims)

    def astype(self, dtype: Any) -> Any:
        return ops.cast(self, dtype_name(dtype))

    def conj(self) -> Any:
        return ops.elementwise("conj", self)

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Any:
        return ops.accumulate("cumprod", self, axis, dtype)

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Any:
        return ops.accumulate("cumsum", self, axis, dtype)

    def max(self, axis: ops.Axes | None = None, *, keepdims: bool = False) -> Any:
        return ops.reduce("max", self, axis, keepdims=keepdims)

    def mean(self, axis: ops.Axes | None = None, *, keepdims: bool = False) -> Any:
        return ops.reduce("mean", self, axis, keepdims=keepdims)

    def min(self, axis: ops.Axes | None = None, *, keepdims: bool = False) -> Any:
        return ops.reduce("min", self, axis, keepdims=keepdims)

    def ravel(self) -> Any:
        return ops.reshape(self, -1)

    def reshape(self, *shape: Any) -> Any:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def squeeze(self, axis: ops.Axes | None = None) -> Any:
        return ops.squeeze(self, axis)

    def sum(self, axis: ops.Axes | None = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return ops.total(self, axis, dtype, keepdims=keepdims)

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        return ops.swapaxes(self, axis1, axis2)

    def take(self, indices: Any, axis: int | None = None) -> Any:
        return ops.take(self, indices, axis)

    def transpose(self, *axes: Any) -> Any:
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def _reflect(self, left: Any) -> None:
        """Called when `left` has handed an operator over to this array."""

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(self._plain_class, name):
            raise AttributeError(f"a traced {self._plain_class.__name__} has no attribute {name!r}")
        raise MissingAttributeError(f"`.{name}` does not work on traced arrays")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return numpy_functions.call(ufunc, args, kwargs, "" if method == "__call__" else f".{method}")

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return numpy_functions.call(function, args, kwargs)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise DTypeError("a traced array cannot be changed by index; use `where`, `stack` or `scatter_add`")

    def _refuse_value(self, *_: Any, **__: Any) -> NoReturn:
        raise DTypeError(
            "a traced array has no values yet, so Python cannot branch on it or convert it; "
            "use `einjit.where` and einjit's other operations, or name the argument in `static=`"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise DTypeError(
            "a traced array has no values yet, so NumPy cannot convert it or index a plain array with it; "
            "use `einjit.take(array, indices, axis)` and einjit's other operations, or name the argument in `static=`"
        )

    __bool__ = __complex__ = __float__ = __index__ = __int__ = item = tolist = _refuse_value

    def __repr__(self) -> str:
        return f"<einjit.TracedArray {self._held.dtype}{list(self._held.shape)}>"
