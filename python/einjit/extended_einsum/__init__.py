"""einjit for extended-einsum. Importing this registers the backend "einjit" there."""

import extended_einsum

from .._tracing import TracedArray
from ._backend import Compiler, Functions
from ._importer import import_expression, import_program

__all__ = ["import_expression", "import_program"]

# Detection claims no array of another library, which would take over every user of that library in the process.
extended_einsum.register_backend("einjit", Functions(), Compiler(), is_array=lambda x: isinstance(x, TracedArray))
