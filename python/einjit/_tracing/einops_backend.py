"""Lets einops take traced arrays. It finds a backend among the subclasses of its own."""

from typing import Any

import numpy as np
from einops._backends import NumpyBackend

from . import operations as ops
from .symbols import Symbol


class TracedBackend(NumpyBackend):
    """NumPy's functions serve where a traced tensor's methods would mean something else."""

    framework_name = "einjit"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Symbol)

    def is_float_type(self, x: Any) -> bool:
        return "float" in ops.dtype_of(x)

    def transpose(self, x: Any, axes: Any) -> Any:
        return ops.transpose(x, axes)

    def reduce(self, x: Any, operation: str, axes: Any) -> Any:
        return getattr(np, operation)(x, axis=axes)
