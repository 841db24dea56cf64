"""einjit's exceptions. Each also derives from the built-in class that NumPy would raise."""


class Error(Exception):
    """The base of every error that einjit raises."""

    __module__ = "einjit"


class ParseError(Error, ValueError):
    """Malformed subscripts or program text."""

    __module__ = "einjit"


class InputError(Error, ValueError):
    """Shapes, axes, values or options that do not fit."""

    __module__ = "einjit"


class DTypeError(Error, TypeError):
    """An element type, a cast or a kind of argument that is not accepted."""

    __module__ = "einjit"


class IndexRangeError(Error, IndexError):
    """An index beyond the extent of its axis."""

    __module__ = "einjit"


class OutOfMemoryError(Error, MemoryError):
    """Memory that the system or `memory_limit` does not allow."""

    __module__ = "einjit"


class UnsupportedError(Error, NotImplementedError):
    """A valid request that the chosen backend or device cannot serve."""

    __module__ = "einjit"


class InternalError(Error, RuntimeError):
    """A bug in einjit."""

    __module__ = "einjit"
