"""Reads the arguments that several functions take, so that a bad one raises an einjit error that names it."""

import contextlib
import math
import operator
import sys
from numbers import Real
from typing import Any

import numpy as np

from ._errors import DTypeError, Error, InputError


def read_integer(number: Any, what: str) -> int:
    try:
        return operator.index(number)
    except TypeError as error:
        # A traced array gives its own reason.
        raise error if isinstance(error, Error) else DTypeError(f"{what} must be an integer, not {number!r}") from None


def read_count(number: Any, what: str) -> int | None:
    """None, or an integer in the range that the native code reads."""
    return None if number is None else max(-sys.maxsize, min(read_integer(number, what), 2 * sys.maxsize + 1))


def read_limit(limit: Any, what: str, unit: str) -> int | None:
    """An upper bound, which may be written as a float, such as 1e9. None and infinity are no bound."""
    if limit is None or (hasattr(limit, "__index__") and not np.ndim(limit)):
        return read_count(limit, what)
    if not isinstance(limit, Real):
        raise DTypeError(f"{what} must be a number of {unit}, not {limit!r}")
    if not float(limit) >= 0:
        raise InputError(f"{what} must be at least 0, not {limit}")
    return None if limit == math.inf else read_count(math.floor(limit), what)


def read_real(number: Any, what: str) -> float:
    if not isinstance(number, str | bytes | np.complexfloating):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(number)
    raise DTypeError(f"{what} must be a real number, not {number!r}")


def read_flag(flag: Any, what: str) -> bool:
    if not isinstance(flag, bool | np.bool_):
        raise DTypeError(f"{what} must be True or False, not {flag!r}")
    return bool(flag)


def read_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise DTypeError(f"{what} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"there is a lone surrogate in {what}") from None
    return text


def read_naturals(items: Any, what: str) -> list[int]:
    try:
        numbers = [operator.index(item) for item in items]
    except TypeError:
        raise DTypeError(f"{what} must be a tuple of integers, not {items!r}") from None
    if not all(0 <= number <= sys.maxsize for number in numbers):
        raise InputError(f"{what} has a number that is negative or too large: {items!r}")
    return numbers


def read_axes(axes: Any, rank: int) -> list[int]:
    """One axis or several, counted from the start."""
    # `torch.compile` cannot trace `np.iterable`.
    is_several = isinstance(axes, list | tuple | range) or (not isinstance(axes, int) and np.iterable(axes))
    try:
        numbers = [operator.index(axis) for axis in (axes if is_several else [axes])]
    except TypeError:
        raise DTypeError(f"axes must be integers, not {axes!r}") from None
    from_start = [axis % rank for axis in numbers if -rank <= axis < rank]
    if len(set(from_start)) != len(numbers):
        raise InputError(f"{numbers} are not distinct axes of an array that has {rank}")
    return from_start


def read_names(names: Any, what: str) -> list[str]:
    """One name or several."""
    listed = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise DTypeError(f"{what} must be a name or a list of names, not {names!r}")
    return listed
