"""A JIT compiler that lowers einsum programs to native code."""

from . import _einsum as _einsum  # It keeps `np.einsum` before a program can replace that.
from . import _frameworks as _frameworks  # It must see every fork.
from . import _pickling as _pickling  # It tells pickle about the native classes.
from ._autoray import array, log10
from ._backends.check import CheckSummary, check_backend
from ._backends.compiled import compile, explain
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
from ._native import Compiled, ContractExpression, Program, __version__, clear_cache, dot, einsum, matmul, tensordot
from ._paths import PathInfo, contract_expression, contract_path
from ._process import CacheInfo, cache_info
from ._products import transpose
from ._tracing import Jitted, TracedArray, jit, value_and_grad
from ._tracing.functions import (
    abs,
    broadcast_to,
    cast,
    concat,
    conj,
    cos,
    erf,
    exp,
    log,
    logsumexp,
    max,
    maximum,
    mean,
    min,
    minimum,
    negative,
    pow,
    reshape,
    scatter_add,
    select,
    sin,
    slice,
    softmax,
    sqrt,
    stack,
    stop_gradient,
    sum,
    take,
    take_along_axis,
    tan,
    tanh,
    where,
)

__all__ = [
    "BackendArray",
    "BackendCompiler",
    "BackendFunctions",
    "CacheInfo",
    "CheckSummary",
    "Compiled",
    "ContractExpression",
    "DTypeError",
    "DefaultCompiler",
    "Error",
    "IndexRangeError",
    "InputError",
    "InternalError",
    "Jitted",
    "OutOfMemoryError",
    "ParseError",
    "PathInfo",
    "Program",
    "TracedArray",
    "UnsupportedError",
    "__version__",
    "abs",
    "array",
    "broadcast_to",
    "cache_info",
    "cast",
    "check_backend",
    "clear_cache",
    "compile",
    "concat",
    "conj",
    "contract_expression",
    "contract_path",
    "cos",
    "dot",
    "einsum",
    "erf",
    "exp",
    "explain",
    "jit",
    "log",
    "log10",
    "logsumexp",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "negative",
    "pow",
    "register_backend",
    "registered_backends",
    "reshape",
    "run_program",
    "scatter_add",
    "select",
    "sin",
    "slice",
    "softmax",
    "sqrt",
    "stack",
    "stop_gradient",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "transpose",
    "value_and_grad",
    "where",
]

# Tracebacks and pickles name a class by its module, and only this one is here to stay.
for _public in map(globals().get, __all__):
    if isinstance(_public, type) and _public.__module__ != __name__:
        _public.__module__ = __name__
