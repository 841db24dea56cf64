"""The backend "numpy": NumPy's primitives, interpreted, with every default that is composed from them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._errors import UnsupportedError
from .interpret import DefaultCompiler
from .library import LibraryFunctions
from .registry import Backend


class NumpyFunctions(LibraryFunctions):
    module = np
    array_types = (np.ndarray, np.generic)

    def context(self, inputs: Sequence[Any], /) -> AbstractContextManager[object]:
        # Infinities and NaNs are ordinary values in a program.
        return np.errstate(all="ignore")

    def einsum(self, subscripts: str, /, *operands: Any) -> Any:
        # Optimizing reaches BLAS, but would widen sums of small integers.
        return np.einsum(subscripts, *operands, optimize=operands[0].dtype.kind in "fc")

    def convert(self, x: Any, dtype: str) -> Any:
        if dtype == "bfloat16":
            raise UnsupportedError("NumPy has no bf16")
        return super().convert(x, dtype)

    def stride(self, x: Any, step: int, axis: int, /) -> Any:
        return x[(*[slice(None)] * axis, slice(None, None, step))]

    def sliding_window_view(self, x: Any, size: int, axis: int, /) -> Any:
        return np.lib.stride_tricks.sliding_window_view(x, size, axis)

    def scatter_add(self, x: Any, indices: Any, values: Any, axis: int, /) -> Any:
        result = np.array(x)
        np.add.at(result, (*[slice(None)] * axis, indices), values)  # type: ignore[arg-type]
        return result

    def finish_output(self, x: Any, /) -> Any:
        return np.array(x, order="C")


BACKEND = Backend(NumpyFunctions(), DefaultCompiler(NumpyFunctions()))
