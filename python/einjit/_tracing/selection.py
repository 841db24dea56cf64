"""`x[mask]` for a traced mask, whose shape depends on values. It computes on all elements, and keeps the mask."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .._errors import UnsupportedError
from . import operations as ops
from .locations import spelling
from .trace import NUMBERS, current

_REDUCTIONS = ("all", "any", "mean", "prod", "std", "sum", "var")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_OTHER_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")


class Selection:
    """It can be computed with element by element, be reduced, and be assigned under the same mask."""

    def __init__(self, values: Any, mask: Any, before: int, after: int) -> None:
        self._values, self._mask = values, mask
        self._around = before, after
        """The numbers of axes before and after those of the mask."""
        self._location = current().locator.here()

    @property
    def ndim(self) -> int:
        return sum(self._around) + 1

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    def astype(self, dtype: Any) -> "Selection":
        return self._map(lambda x: ops.cast_to(x, dtype), self)

    def spread(self, operand: Any) -> Any:
        """What broadcasts against all elements as `operand` does against the selected ones."""
        if isinstance(operand, Selection):
            is_same = current().are_equal(operand._mask._value, self._mask._value)
            return operand._values if is_same and operand._around[1] == self._around[1] else self._refuse()
        if type(operand) in NUMBERS or (operand := ops.lift(operand)).ndim <= self._around[1]:
            return operand
        axis = operand.ndim - self._around[1] - 1
        if ops.extent(operand, axis) != 1:
            self._refuse()
        return ops.expand_dims(operand, range(axis, axis + self._mask.ndim - 1))

    def wide_mask(self) -> Any:
        return ops.expand_dims(self._mask, range(-self._around[1], 0))

    def _map(self, function: Callable[..., Any], *operands: Any) -> "Selection":
        values, after = function(*map(self.spread, operands)), self._around[1]
        return Selection(values, self._mask, values.ndim - self._mask.ndim - after, after)

    def _reduce(self, name: str, axis: int | None = None, **options: Any) -> Any:
        if axis not in (None, self._around[0], -self._around[1] - 1) or options.keys() - {"dtype", "ddof"}:
            self._refuse()
        axes = None if axis is None else tuple(range(self._around[0], self._around[0] + self._mask.ndim))
        if name in ("std", "var") and hasattr(self._values, "numel"):
            self._refuse()
        return getattr(np, name)(self._values, axes, where=self.wide_mask(), **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            self._refuse(use=spelling(ufunc))
        return self._map(ufunc, *operands)

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function.__name__ in _REDUCTIONS and args and args[0] is self and len(args) <= 2:
            return self._reduce(function.__name__, *args[1:], **kwargs)
        if function in (np.clip, np.where) and len(args) == 3 and not kwargs and not any(x is None for x in args):
            return self._map(function, *args)
        self._refuse(use=spelling(function))

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return lambda *args, **options: self._reduce(name, *args, **options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced ndarray has no attribute {name!r}")
        self._refuse()

    def _refuse(self, *_: Any, use: str = "", **__: Any) -> NoReturn:
        message = (
            f"a mask would make the shape depend on the values{use and f', which {use} needs'}; "
            "use `np.where(mask, x, 0)`, or `where=mask` in a reduction"
        )
        raise UnsupportedError(self._location.locate(message) if self._location else message)

    __array__ = __bool__ = __getitem__ = __iter__ = __len__ = __matmul__ = __rmatmul__ = __setitem__ = _refuse


def _add_operator(name: str, is_reflected: bool) -> None:
    def apply(*operands: Any) -> Any:
        return operands[0]._map(getattr(operator, f"__{name}__"), *(operands[::-1] if is_reflected else operands))

    setattr(Selection, f"__{'r' * is_reflected}{name}__", apply)


for _name in _ARITHMETIC + _OTHER_OPERATORS:
    _add_operator(_name, is_reflected=False)
for _name in _ARITHMETIC:
    _add_operator(_name, is_reflected=True)
