"""Finds the adapter for an array's framework, and imports none that the caller has not."""

import functools
import importlib
import os
import sys
from contextvars import ContextVar
from typing import Any

# The `Trace` that is recording, or None.
current_trace: ContextVar[Any] = ContextVar("einjit_trace", default=None)

# Linux's PF_FORKNOEXEC.
_FORKED_WITHOUT_EXEC = 0x40


def _was_forked() -> bool:
    """Whether this process is a fork that has started no program of its own. Only Linux says."""
    try:
        with open("/proc/self/stat", "rb") as status:
            # The flags are the seventh field after the process's name, which is in parentheses.
            return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError, ValueError):
        return False


# A forked child has none of its parent's OpenMP threads, and would wait for them for ever.
is_forked = _was_forked()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(is_forked=True))


def adapter_for(kind: type) -> object:
    """The `Adapter` for arrays of this class, or None if NumPy is to convert them."""
    adapter = _find(kind, "torch._dynamo" in sys.modules)
    # While `jit` traces a function, the arrays of every framework are inputs of its program.
    return adapter if adapter is None or current_trace.get() is None else _load("_tracing.adapter")


@functools.lru_cache(maxsize=256)
def _find(kind: type, may_be_compiling: bool) -> object:
    if _derives(kind, "torch", "Tensor"):
        return _load("_torch_compile" if may_be_compiling else "_torch")
    if _derives(kind, "jax", "Array") or _derives(kind, "jax.core", "Tracer"):
        return _load("_jax")
    if _derives(kind, "cupy", "ndarray"):
        return _load("_cupy")
    if _derives(kind, "einjit", "TracedArray"):
        return _load("_tracing.adapter")
    return None


def _derives(kind: type, module: str, base: str) -> bool:
    return issubclass(kind, getattr(sys.modules.get(module), base, ()))


def _load(module: str) -> object:
    return importlib.import_module(f"{__package__}.{module}")._ADAPTER
