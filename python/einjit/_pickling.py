"""Pickles programs, expressions and compiled callables as what it takes to make them again.

A pickle is the call `load(version, checksum, description, *buffers)`, so that name must stay. In version 1 the
description is JSON, the buffers are the little-endian elements of arrays, and the checksum is the CRC-32 of them all.
`bfloat16` is stored as `float32`. An expression whose constants only NumPy can compute with, such as objects, is
pickled as a call of `contract_expression`.
"""

import copyreg
import functools
import json
import operator
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arguments import read_naturals
from ._arrays import as_readable, dtype_name
from ._backends.compiled import BackendCompiled, compile_for_types
from ._errors import InputError, InternalError
from ._paths import contract_expression, make_expression

_VERSION = 1

_Reduced: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


def load(version: object, *payload: Any) -> Any:
    if isinstance(version, int) and version > _VERSION:
        raise InputError(
            f"this pickle is in einjit's format {version}, but einjit {_native.__version__} reads formats up to "
            f"{_VERSION}; upgrade einjit here"
        )
    try:
        make = _decode(version, payload)
    except (MemoryError, InternalError):
        raise
    except Exception as error:
        # A bad variable in the environment fails the check of the options too, and is raised as itself.
        _native.may_fall_back(None, "auto", True, None, None)
        raise InputError(f"this pickle of an einjit object is damaged: {error}") from error
    return make()


def _decode(version: object, payload: tuple[Any, ...]) -> Callable[[], Any]:
    """Checks all of a pickle. What is left to do can fail only for what this machine lacks, such as a backend."""
    match payload:
        case [int(checksum), bytes(text), *buffers] if version == 1 and _is_intact(checksum, [text, *buffers]):
            description = json.loads(text)
        case _:
            raise ValueError("its version or its checksum is wrong")
    match description:
        case {"kind": "program", "program": source}:
            program = _native.Program.parse(source)
            return lambda: program
        case {"kind": "compiled", "program": source, "inputs": inputs, "options": {"backend": str()} as options}:
            program = _native.Program.parse(source)
            types = [(dtype_name(dtype), read_naturals(shape, "a shape")) for dtype, shape in inputs]
            # These refuse inputs that do not fit the program, and bad options.
            _native.CallOrder(program, types)
            _native.may_fall_back(**options)
            return lambda: compile_for_types(program, types, **options)
        case {"kind": "expression"}:
            expression = _load_expression(description, buffers)
            return lambda: expression
    raise ValueError("it describes no program, compiled callable or expression")


def _load_expression(description: dict[str, Any], buffers: list[bytes]) -> _native.ContractExpression:
    shapes, constants = description["shapes"], dict[int, tuple[Any, str | None]]()
    for (at, dtype), buffer in zip(description["constants"], buffers, strict=True):
        elements = np.frombuffer(buffer, _little_endian("float32" if dtype == "bfloat16" else dtype))
        constants[at] = as_readable(elements.reshape(shapes[at]), at).copy(), dtype_name(dtype)
    if not all(at >= 0 for at in constants):
        raise ValueError("a constant has a negative position")
    return make_expression(description["subscripts"], shapes, constants, **description["options"])


def _reduce_program(program: _native.Program) -> _Reduced:
    return _reduced({"kind": "program", "program": _text(program)})


def _reduce_compiled(compiled: _native.Compiled | BackendCompiled) -> _Reduced:
    recipe = compiled._recipe if isinstance(compiled, BackendCompiled) else _native.compiled_recipe(compiled)
    program, inputs, options = recipe
    return _reduced({"kind": "compiled", "program": _text(program), "inputs": inputs, "options": options})


def _reduce_expression(expression: _native.ContractExpression) -> _Reduced:
    subscripts, shapes, arrays, options = _native.expression_recipe(expression)
    options |= {"optimize": expression.path}
    if held := expression._held:
        operands = [held.get(at, shape) for at, shape in enumerate(shapes)]
        return functools.partial(contract_expression, constants=list(held), **options), (subscripts, *operands)
    constants = [(at, name) for at, (_, name) in arrays.items()]
    description = {"kind": "expression", "subscripts": subscripts, "shapes": shapes, "constants": constants}
    buffers = [array.astype(_little_endian(array.dtype), copy=False).tobytes() for array, _ in arrays.values()]
    return _reduced(description | {"options": options}, *buffers)


def _reduced(description: dict[str, Any], *buffers: bytes) -> _Reduced:
    parts = [json.dumps(description, default=_plain).encode(), *buffers]
    return load, (_VERSION, _checksum(parts), *parts)


def _plain(number: Any) -> int:
    """Options and extents may be NumPy's scalars."""
    return bool(number) if isinstance(number, np.bool_) else operator.index(number)


def _text(program: _native.Program) -> str:
    text = str(program)
    # One that was not read from text can be over the limits of that, which should not come to light only on loading.
    try:
        _native.Program.parse(text)
    except InputError as error:
        raise InputError(f"this program is too large to be pickled: {error}") from None
    return text


def _checksum(parts: list[bytes]) -> int:
    return functools.reduce(lambda checksum, part: zlib.crc32(part, checksum), parts, 0)


def _is_intact(checksum: int, parts: list[Any]) -> bool:
    return all(isinstance(part, bytes) for part in parts) and _checksum(parts) == checksum


def _little_endian(dtype: Any) -> np.dtype[Any]:
    little: np.dtype[Any] = np.dtype(dtype).newbyteorder("<")
    return little


copyreg.pickle(_native.Program, _reduce_program)
copyreg.pickle(_native.Compiled, _reduce_compiled)
copyreg.pickle(BackendCompiled, _reduce_compiled)
copyreg.pickle(_native.ContractExpression, _reduce_expression)
