"""`array` and `log10`, which only cotengra and quimb ask of a backend, through autoray."""

from typing import Any

import numpy as np

from . import _native
from ._arrays import as_array, is_tensor, overrides_numpy
from ._frameworks import adapter_for
from ._tracing.jit import Jitted
from ._tracing.operations import elementwise


def array(x: Any) -> Any:
    """A row-major copy of `x`. An array keeps its kind, and lists and numbers become a NumPy array."""
    if is_tensor(x) or adapter_for(type(x)) is not None:
        return _native.einsum("...->...", x)
    if isinstance(x, np.ndarray):
        return x.copy()
    return np.copy(x) if overrides_numpy(x) else as_array(x, 0).copy()


def log10(x: Any) -> Any:
    """The logarithm to base 10."""
    return _log10(x)


# `jit` would fill the table of spellings, which a plain import does not need.
_log10 = Jitted(lambda x: elementwise("log10", x), {})
