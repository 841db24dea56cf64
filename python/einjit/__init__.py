"""A JIT compiler that lowers einsum programs to native code."""

from . import _frameworks as _frameworks  # It must see every fork.
from . import _pickling as _pickling  # It tells pickle about the native classes.
from ._backends.check import CheckSummary, check_backend
from ._backends.compiled import compile
from ._backends.functions import BackendArray, BackendFunctions
from ._backends.interpret import BackendCompiler, DefaultCompiler, run_program
from ._backends.registry import register_backend, registered_backends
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
from ._native import Compiled, ContractExpression, Program, __version__, einsum, explain
from ._paths import PathInfo, contract_expression, contract_path
from ._tensordot import tensordot, transpose

__all__ = [
    "BackendArray",
    "BackendCompiler",
    "BackendFunctions",
    "CheckSummary",
    "Compiled",
    "ContractExpression",
    "DTypeError",
    "DefaultCompiler",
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
    "check_backend",
    "compile",
    "contract_expression",
    "contract_path",
    "einsum",
    "explain",
    "register_backend",
    "registered_backends",
    "run_program",
    "tensordot",
    "transpose",
]
