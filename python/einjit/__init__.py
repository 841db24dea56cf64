"""A JIT compiler that lowers einsum programs to native code."""

from . import _frameworks as _frameworks  # It must see every fork.
from ._errors import (
    DTypeError,
    Error,
    IndexRangeError,
    InputError,
    InternalError,
    OutOfMemoryError,
    ParseError,
    UnsupportedError,
)
from ._native import Compiled, ContractExpression, Program, __version__, compile, einsum, explain
from ._paths import PathInfo, contract_expression, contract_path

__all__ = [
    "Compiled",
    "ContractExpression",
    "DTypeError",
    "Error",
    "IndexRangeError",
    "InputError",
    "InternalError",
    "OutOfMemoryError",
    "ParseError",
    "PathInfo",
    "Program",
    "UnsupportedError",
    "__version__",
    "compile",
    "contract_expression",
    "contract_path",
    "einsum",
    "explain",
]
