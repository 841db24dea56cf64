"""The ufuncs of `scipy.special`."""

import math
from functools import partial
from typing import Any

import numpy as np

from .. import operations as ops
from .table import spell_all, spells

_NAMES = {
    **{name: name for name in ("erf", "erfc", "logit", "xlogy", "log1p", "expm1", "exp2", "cbrt")},
    **{"expit": "sigmoid", "log_expit": "log_sigmoid", "gammaln": "lgamma", "psi": "digamma", "digamma": "digamma"},
}

spell_all(__name__, {f"special.{name}": partial(ops.elementwise, own) for name, own in _NAMES.items()})


@spells("special.ndtr")
def ndtr(x: Any) -> Any:
    x = ops.inexact(x)
    # In the lower tail, rounding the argument to float32 would cost many digits.
    wide = x if ops.is_complex(x) else ops.cast(x, "float64")
    return ops.cast(ops.elementwise("erfc", wide * -math.sqrt(0.5)) / 2, ops.dtype_of(x))


@spells("special.xlog1py")
def xlog1py(x: Any, y: Any) -> Any:
    x, y = ops.lift(x), ops.lift(y)
    return x * ops.elementwise("log1p", ops.where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y))


@spells("special.entr")
def entr(x: Any) -> Any:
    return ops.where(x < 0, -math.inf, 0 - ops.elementwise("xlogy", x, x))


@spells("special.rel_entr")
def rel_entr(x: Any, y: Any) -> Any:
    x, y = ops.lift(x), ops.lift(y)
    ratio = x / y
    # Near 1 the ratio has lost the digits that its logarithm needs, and far from 1 it may overflow.
    far = ops.where((ratio > 1e-30) & (ratio < 1e30), np.log(ratio), np.log(x) - np.log(y))
    inside = x * ops.where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), far)
    outside = ops.where((x == 0) & (y >= 0), ops.full_like(inside, 0), math.inf)
    return ops.where((x > 0) & (y > 0) | (x != x) | (y != y), inside, outside)
