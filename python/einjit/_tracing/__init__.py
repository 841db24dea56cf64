"""Programs written as Python functions. Running one on symbolic arrays records it in the native builder."""

from .array import TracedArray
from .jit import Jitted, jit, value_and_grad

__all__ = ["Jitted", "TracedArray", "jit", "value_and_grad"]
