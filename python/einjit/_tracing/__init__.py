"""Programs written as Python functions. Running one on symbolic arrays records it in the native builder."""

from . import adapter as adapter  # A first trace would otherwise stop to import it.
from .array import TracedArray
from .batches import vmap
from .jit import Jitted, jit, value_and_grad
from .loops import scan, while_loop
from .tangents import jvp

__all__ = ["Jitted", "TracedArray", "jit", "jvp", "scan", "value_and_grad", "vmap", "while_loop"]
