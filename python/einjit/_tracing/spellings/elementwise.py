"""NumPy's ufuncs, and its other functions that work element by element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._arguments import read_integer
from ..._errors import DTypeError, InputError
from .. import assignment
from .. import operations as ops
from .refusals import FormError
from .table import spell_all, spells

_SAME_NAMES = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "sin", "cos", "tan", "sinh", "cosh"),
    *("tanh", "floor", "ceil", "trunc", "sign", "signbit", "isnan", "isinf", "isfinite", "negative", "maximum"),
    *("minimum", "copysign", "nextafter", "hypot", "logaddexp", "floor_divide", "fmod", "left_shift", "right_shift"),
)
_OTHER_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"absolute fabs": "abs", "conjugate": "conj", "rint": "round", "remainder": "remainder"},
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "pow"},
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
}


def _logical(name: str) -> Callable[[Any, Any], Any]:
    return lambda x, y: ops.bitwise(name, ops.truth(x), ops.truth(y))


def _ignoring_nan(name: str) -> Callable[[Any, Any], Any]:
    return lambda x, y: ops.where(x != x, y, ops.where(y != y, x, ops.elementwise(name, x, y)))


def _is_infinite(sign: int) -> Callable[[Any], Any]:
    return lambda x: ops.inexact(x) == sign * math.inf


spell_all(
    __name__,
    {
        **{name: partial(ops.elementwise, name) for name in _SAME_NAMES},
        **{names: partial(ops.elementwise, own) for names, own in _OTHER_NAMES.items()},
        **{f"bitwise_{name}": partial(ops.bitwise, f"bitwise_{name}") for name in ("and", "or", "xor")},
        **{f"logical_{name}": _logical(f"bitwise_{name}") for name in ("and", "or", "xor")},
        "logical_not": lambda x: ~ops.truth(x),
        "invert": ops.invert,
        "positive": ops.lift,
        "square": lambda x: x * x,
        "reciprocal": lambda x: 1 / x,
        "float_power": lambda x, y: ops.elementwise("pow", ops.inexact(x), y),
        "deg2rad radians": lambda x: x * (math.pi / 180),
        "rad2deg degrees": lambda x: x * (180 / math.pi),
        "fmax": _ignoring_nan("maximum"),
        "fmin": _ignoring_nan("minimum"),
        "divmod": lambda x, y: (x // y, x % y),
        "heaviside": lambda x, y: ops.where(x == 0, y, ops.where(x != x, x, x > 0)),
        "fix": lambda x: np.trunc(ops.lift(x)),
        "isposinf": _is_infinite(1),
        "isneginf": _is_infinite(-1),
        "isreal": lambda x: ops.imag(x) == 0,
        "iscomplex": lambda x: ops.imag(x) != 0,
    },
)


@spells("ndarray.conj", "ndarray.conjugate", is_view=True)
def conj(x: Any) -> Any:
    return ops.elementwise("conj", x) if ops.is_complex(x) else x


@spells("logaddexp2")
def logaddexp2(x: Any, y: Any) -> Any:
    gap = ops.where(x == y, 0, -abs(x - y))
    return ops.where(x == y, x / 2 + y / 2, np.maximum(x, y)) + np.log1p(np.exp2(gap)) / math.log(2)


@spells("modf")
def modf(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(x)
    return np.copysign(ops.where(np.isinf(x), 0, x - whole), x), whole


@spells("ldexp")
def ldexp(x: Any, exponent: Any) -> Any:
    """In three steps, since the power alone may be out of range where the product is not."""
    exponent = np.clip(ops.cast(exponent, "int64"), -2200, 2200)
    third = exponent // 3
    small, rest = (np.exp2(ops.cast(part, "float64")) for part in (third, exponent - 2 * third))
    return ops.cast(ops.cast(x, "float64") * small * small * rest, ops.dtype_of(ops.inexact(x)))


@spells("angle")
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(ops.imag(z) if ops.is_complex(z) else 0, ops.real(z))
    return np.degrees(radians) if deg else radians


@spells("sinc")
def sinc(x: Any) -> Any:
    turned = math.pi * ops.inexact(x)
    turned = ops.where(turned == 0, 1, turned)
    return ops.where(x == 0, 1, np.sin(turned) / turned)


@spells("round", "around")
def round_to(a: Any, decimals: int = 0) -> Any:
    x, decimals = ops.lift(a), read_integer(decimals, "decimals")
    if "int" in ops.dtype_of(x) and decimals >= 0:
        return x
    if not decimals:
        return np.rint(x)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale
    return ops.cast(rounded, ops.dtype_of(x))


@spells("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    if unknown := bounds.keys() - {"min", "max"}:
        raise FormError(f"with `{min(unknown)}=`; leave it out")
    x = ops.cast(a, ops.dtype_of(a))
    for name, bound, limit in (("min", a_min, np.maximum), ("max", a_max, np.minimum)):
        bound = bounds.get(name, bound)
        if type(bound) is int and "int" in ops.dtype_of(x):
            # A bound beyond the type's range holds for every element.
            widest = np.iinfo(ops.dtype_of(x))
            bound = max(bound, widest.min) if name == "min" else min(bound, widest.max)
        x = x if bound is None else limit(x, bound)
    return x


@spells("where")
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        raise FormError("with one argument, whose result's shape depends on the values; use `np.where(mask, x, y)`")
    if x is None or y is None:
        raise InputError("`where` takes both `x` and `y`, or neither")
    return ops.where(condition, x, y)


@spells("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InputError(f"`select` needs a choice for each condition, not {len(choicelist)} for {len(condlist)}")
    if any(ops.dtype_of(condition) != "bool" for condition in condlist):
        raise DTypeError("each condition of `select` must be of bool")
    # The widest type first, so that no number is rounded to a narrower one on the way.
    result = ops.cast_to(default, np.result_type(*(ops.lift(x) for x in (*choicelist, default))))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = ops.where(condition, choice, result)
    return result


@spells("piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, conditions = (
        ops.lift(x),
        [ops.truth(each) for each in (condlist if isinstance(condlist, list | tuple) else [condlist])],
    )
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        raise InputError(f"{len(conditions)} conditions need as many pieces, or one more, not {len(funclist)}")
    result = ops.full_like(x, 0)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return result


@spells("nan_to_num", is_view=True)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = ops.lift(x)
    result = x._copy()
    if ops.is_inexact(x):
        for part in (ops.real(result), ops.imag(result)) if ops.is_complex(x) else (result,):
            dtype = ops.dtype_of(part)
            largest = 2.0**128 - 2.0**120 if dtype == "bfloat16" else float(np.finfo(dtype).max)
            ends = [
                ops.cast(sign * largest if end is None else end, dtype) for sign, end in ((1, posinf), (-1, neginf))
            ]
            finite = ops.where(part == math.inf, ends[0], ops.where(part == -math.inf, ends[1], part))
            assignment.write(part, ops.where(part != part, ops.cast(nan, dtype), finite))
    return result if copy else assignment.write_result(x, result)


@spells("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = ops.lift(a), ops.inexact(b)
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (a != a) & (b != b) if equal_nan else is_close
