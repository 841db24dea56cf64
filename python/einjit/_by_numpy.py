"""Contractions that NumPy computes: of types that einjit lacks, and of arrays with a meaning of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Bound now, since a program may put einjit's functions in the place of NumPy's.
from numpy import einsum as numpy_einsum
from numpy.typing import NDArray

from . import _native
from ._backends.numpy import NumpyFunctions
from ._errors import DTypeError
from ._network import distinct
from ._paths import contract_expression
from ._subscripts import spell

_NUMPY_LABELS = 52
_NUMPY_OPERANDS = 63


def forward(arguments: Sequence[Any], semiring: str, **keywords: Any) -> Any:
    """`np.einsum` itself, so that the class of an operand sees the call as it was written."""
    if semiring != "sum":
        raise DTypeError(f"an operand's class leaves this einsum to NumPy, which lacks the semiring {semiring!r}")
    return numpy_einsum(*arguments, **keywords)


def in_numpy_letters(subscripts: str, ranks: list[int]) -> str | None:
    """The same subscripts in a form that NumPy takes, if there is one."""
    terms, output = _native.explicit_subscripts(subscripts, ranks)
    labels = distinct("".join(terms))
    if len(labels) > _NUMPY_LABELS or len(terms) > _NUMPY_OPERANDS or distinct(output) != output:
        return None
    return f"{','.join(terms)}->{output}".translate(str.maketrans(labels, spell(range(len(labels)))))


def contract(
    subscripts: str,
    arrays: list[NDArray[Any]],
    dtype: np.dtype[Any],
    semiring: str,
    path: list[list[int]] | None,
    in_pairs: bool,
) -> NDArray[Any]:
    """A new array, computed in `dtype`. Unless `in_pairs`, each product has its factors in the operands' order."""
    shapes = [array.shape for array in arrays]
    # This refuses what does not fit, in einjit's words.
    path = contract_expression(subscripts, *shapes, optimize=path, semiring=semiring).path
    if semiring != "sum" and dtype.kind != "f":
        raise DTypeError(f"the {semiring} semiring needs a real floating-point dtype, not {dtype}")
    functions, arrays = _Functions(), [array.astype(dtype, copy=False) for array in arrays]
    whole = in_numpy_letters(subscripts, [len(shape) for shape in shapes])
    if whole is not None and semiring == "sum" and not (in_pairs and len(arrays) > 2):
        result = functions.einsum(whole, *arrays)
    else:
        with functions.context(arrays):
            result = np.asarray(functions.contract(arrays, subscripts, semiring, tuple(map(tuple, path))))
    is_own = result.flags.writeable and not any(np.may_share_memory(result, array) for array in arrays)
    return result if is_own else result.copy()


class _Functions(NumpyFunctions):
    def logsumexp(self, x: Any, axes: tuple[int, ...], keepdims: Any, /) -> Any:
        return np.logaddexp.reduce(x, axes, keepdims=keepdims)

    def einsum(self, subscripts: str, /, *operands: Any) -> NDArray[Any]:
        result = numpy_einsum(subscripts, *operands)
        if not subscripts.endswith("->"):
            return np.asarray(result)
        # The result is a bare element, which may be an array or a list itself.
        boxed = np.empty((), operands[0].dtype)
        boxed[()] = result
        return boxed
