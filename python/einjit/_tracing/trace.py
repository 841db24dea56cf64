"""The program that is being recorded, and how values from outside get into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat, zip_longest
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arrays import dtype_name
from .._errors import DTypeError, Error, InputError
from .._frameworks import current_trace
from .locations import Locator, Span
from .symbols import Kind, Symbol
from .trees import digest, is_array

NUMBERS = (bool, int, float, complex)
_RESERVED_NAMES = ("inf", "nan", "True", "False", "None")
_DEEPEST_COMPARISON = 6
# NumPy gives these a row-major result. Most others follow the layout of their operands.
_ROW_MAJOR = ("matmul", "reshape", "take")


class Typing(NamedTuple):
    """The types of one operation. None leaves a type to the builder, which follows NumPy."""

    operands: Sequence[str | None]
    result: str | None
    kind: Kind


class Dialect(Protocol):
    """What operations mean in the library that a call's arrays come from."""

    def wrap(self, trace: Trace, value: _native.Value, kind: Kind) -> Symbol: ...
    def kind_of(self, array: Any) -> Kind: ...
    def narrow(self, dtype: str) -> str: ...
    def typing(self, function: str, operands: Sequence[Any], kind: Kind) -> Typing: ...
    def is_detaching(self) -> bool: ...
    def can_update(self, x: Symbol, dtype: str) -> bool: ...


class Witness(Protocol):
    """What watches the state that the function reads."""

    reached: dict[int, Any]

    def use(self, operand: Any, site: Span | None) -> None:
        """Notes that the expression at `site` brings in an array or a NumPy scalar from outside."""


class Trace:
    """Records the operations inside a `with` block. It may lie within another, whose arrays it then captures."""

    def __init__(self, dialect: Dialect, witness: Witness | None = None, outer: Trace | None = None) -> None:
        self.dialect, self._witness, self._outer = dialect, witness, outer
        self.is_stabilized: bool = outer is not None and outer.is_stabilized
        self.sources: list[Any] = []
        """What each input stands for."""
        self.length = 0
        """The operations so far."""
        self._names: dict[_native.Value, str] = {}
        self._calls: dict[_native.Value, tuple[Any, ...]] = {}
        self._suffixes = dict.fromkeys(_RESERVED_NAMES, 0)
        self._captured: dict[int, tuple[Any, Symbol, _native.Value, int | None]] = {}
        self._builder = _native.Builder()
        self._builders: list[_native.Builder] = outer._builders if outer else []
        self._builders.append(self._builder)
        self.locator: Locator = outer.locator if outer else Locator()

    def nested(self, *, is_stabilized: bool = False) -> Trace:
        inner = Trace(self.dialect, self._witness, self)
        inner.is_stabilized |= is_stabilized
        return inner

    def __enter__(self) -> Self:
        self._token = current_trace.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_trace.reset(self._token)

    def declare(self, source: Any, name: str, is_param: bool = False, *, without: int | None = None) -> Symbol:
        """Adds an input like `source`, which is an array or a Python float, but for its axis `without`."""
        name = self._claim(name if name.isidentifier() else "argument")
        self._builder.set_location(None)
        if isinstance(source, Symbol):
            if not self._lies_within(source._trace):
                raise _escaped()
            kind, value = source._kind, self._builder.declare(name, source._held.dtype, source._held, is_param, without)
        else:
            kind = Kind.NUMBER if type(source) is float else self.dialect.kind_of(source)
            source = np.asarray(source) if type(source) is float else source
            try:
                dtype = dtype_name(source.dtype)
                dtype = dtype if kind > Kind.NUMPY else self.dialect.narrow(dtype)
                value = self._builder.declare(name, dtype, source.shape, is_param, without)
            except DTypeError:
                raise DTypeError(f"`{name}` has dtype {source.dtype}, which einjit does not compute in") from None
        self.sources.append(source)
        self._names[value] = name
        declared = self.dialect.wrap(self, value, kind)
        declared._argument = name
        return declared

    def is_state(self, x: Any) -> bool:
        """Whether `x` was there before the function ran."""
        return self._witness is not None and id(x) in self._witness.reached

    def name_of(self, declared: Symbol) -> str:
        return self._names[declared._held]

    def lift(self, x: Any) -> Symbol:
        """`x` as an array of this trace. Numbers become constants, and arrays become inputs."""
        if isinstance(x, Symbol) and x._trace is self:
            return x
        if self._witness and not isinstance(x, Symbol) and is_array(x):
            self._witness.use(x, self.locator.span())
        if _holds_only_numbers(x):
            try:
                constant = np.asarray(x)
            except ValueError as error:
                raise InputError(f"this list is not an array: {error}") from None
            # An empty list is most useful as indices.
            constant = constant if constant.size else constant.astype(np.int64)
            return self.constant(constant, Kind.NUMBER if type(x) in NUMBERS else Kind.NUMPY)
        if type(x).__module__ == "torch.return_types":
            raise DTypeError("along an axis, a tensor's `max` and `min` give values and indices; take `.values`")
        if isinstance(x, list | tuple):
            stacked: Symbol = self.apply("stack", [list(x)], 0)
            return stacked
        if not is_array(x):
            raise DTypeError(f"expected an array or a number, not a {type(x).__name__}")
        if id(x) not in self._captured:
            declared = self.declare(x, "captured")
            declared._argument = ""
            self._captured[id(x)] = x, declared, declared._held, _version(x)
        return self._captured[id(x)][1]

    def elements(self, x: Any) -> NDArray[Any]:
        """Those of a plain array or a list, for a use that makes them part of the program."""
        elements = np.array(x)
        if self._witness and is_array(x):
            self._witness.use(elements, None)
        return elements

    def constant(self, elements: NDArray[Any], kind: Kind = Kind.NUMPY) -> Symbol:
        self._builder.set_location(None)
        value = self._builder.constant(elements.dtype.name, elements.shape, elements.tobytes())
        return self.dialect.wrap(self, value, kind)

    def apply(self, name: str, operands: Sequence[Any], *attributes: Any, shared: Sequence[int] | None = None) -> Any:
        """Adds a call of the builder's function `name`, on `operands` and then `attributes`.

        The operands at `shared`, or else all, are promoted together, and may be numbers. A sole operand that is a
        list of arrays stays a list.
        """
        is_list = name in ("stack", "concat", "einsum")
        given = operands[0] if is_list else operands
        positions = range(len(given)) if shared is None else shared
        takes_numbers = not is_list and name != "matmul" and len(positions) > 1
        lifted: list[Any] = [
            x if takes_numbers and at in positions and type(x) in NUMBERS else self.lift(x)
            for at, x in enumerate(given)
        ]
        kind = max([Kind.NUMPY, *(x._kind for x in lifted if isinstance(x, Symbol))])
        typing = self.dialect.typing(name, [lifted[at] for at in positions], kind)
        if any(typing.operands) and not any(isinstance(lifted[at], Symbol) for at in positions):
            lifted[positions[0]] = self.lift(lifted[positions[0]])
        values = [x._value if isinstance(x, Symbol) else x for x in lifted]
        self._builder.set_location(self.locator.here())
        for at, dtype in zip(positions, typing.operands, strict=True):
            values[at] = self._cast(values[at], dtype)
        arguments = [*([values] if is_list else values), *attributes]
        if name == "einsum":
            arguments[:2] = arguments[1::-1]
        try:
            value = self._builder.apply(name, *arguments)
        except (TypeError, OverflowError) as error:
            raise error if isinstance(error, Error) else DTypeError(f"a bad argument to `{name}`: {error}") from None
        self._calls[value] = name, *arguments
        result = self._result(self._cast(value, typing.result), typing.kind)
        if value.ndim > 1 and name not in _ROW_MAJOR:
            result._is_shuffled = name == "transpose" or any(getattr(x, "_is_shuffled", False) for x in lifted)
        return result

    def inline(
        self, program: _native.Program | _native.Template, inputs: Sequence[Any], kinds: Sequence[Kind | None] = ()
    ) -> list[Any]:
        """Adds what `program` computes from `inputs`, and returns its outputs."""
        return self.add(lambda builder, values: builder.inline(program, values), inputs, kinds)

    def add(
        self,
        build: Callable[[_native.Builder, list[_native.Value]], list[_native.Value]],
        inputs: Sequence[Any],
        kinds: Sequence[Kind | None],
    ) -> list[Any]:
        """Adds what `build` makes of `inputs`. A result that has none of `kinds` is an array of their library."""
        lifted = [self.lift(x) for x in inputs]
        values = [x._value for x in lifted]
        self._builder.set_location(self.locator.here())
        outputs = build(self._builder, values)
        usual = Kind.FRAMEWORK if any(x._kind > Kind.NUMPY for x in lifted) else Kind.NUMPY
        return [self._result(value, kind or usual) for value, kind in zip_longest(outputs, kinds)]

    def are_equal(self, x: Any, y: Any, depth: int = _DEEPEST_COMPARISON) -> bool:
        """Whether two values, or arguments of calls, are known to be the same, because the same calls made them."""
        if not (isinstance(x, _native.Value) and isinstance(y, _native.Value)):
            return type(x) is type(y) and bool(x == y)
        first, second = self._calls.get(x, ()), self._calls.get(y, ())
        is_comparable = depth > 0 and len(first) == len(second) > 0
        return x is y or (is_comparable and all(map(self.are_equal, first, second, repeat(depth - 1))))

    def finish(self, outputs: Sequence[Symbol]) -> _native.Template:
        return self._builder.finish(self._outputs(outputs))

    def finish_body(self, outputs: Sequence[Symbol]) -> _native.Body:
        return self._builder.body(self._outputs(outputs))

    def _outputs(self, outputs: Sequence[Symbol]) -> list[_native.Value]:
        for source, symbol, declared, version in self._captured.values():
            if _version(source) != version or symbol._held is not declared:
                raise InputError(
                    f"an array of shape {tuple(source.shape)} was changed in place after the traced function used it; "
                    "make a new array for each use"
                )
        values = [output._value for output in outputs]
        if self._outer is None:
            values = [self._cast(value, self.dialect.narrow(value.dtype)) for value in values]
        return values

    def has_refused(self) -> bool:
        """Whether the function went on after an error, here or in a nested trace. Other shapes might not give it."""
        return any(builder.has_refused for builder in self._builders)

    def _cast(self, value: Any, dtype: str | None) -> Any:
        is_cast = dtype is not None and type(value) not in NUMBERS and value.dtype != dtype
        return self._builder.apply("cast", value, dtype) if is_cast else value

    def _result(self, value: _native.Value, kind: Kind) -> Symbol:
        self.length += 1
        if self.dialect.is_detaching():
            value = self._builder.apply("stop_gradient", value)
        return self.dialect.wrap(self, value, kind)

    def _claim(self, wanted: str) -> str:
        name = wanted
        while name in self._suffixes:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._suffixes[name] = 0
        return name

    def _lies_within(self, other: Trace) -> bool:
        return self._outer is not None and (self._outer is other or self._outer._lies_within(other))


def current() -> Trace:
    trace: Trace | None = current_trace.get()
    if trace is None:
        raise _escaped()
    return trace


def _escaped() -> InputError:
    return InputError("a traced array is used outside the call that made it; return it from the function instead")


def _holds_only_numbers(x: Any) -> bool:
    return all(map(_holds_only_numbers, x)) if isinstance(x, list | tuple) else isinstance(x, (*NUMBERS, np.generic))


def _version(x: Any) -> int | None:
    """Changes when the elements of `x` do."""
    if isinstance(x, Symbol):
        return id(x._value)
    if isinstance(x, np.ndarray):
        return digest(x)
    # Tensors count their changes, except in inference mode.
    return x._version if hasattr(x, "is_inference") and not x.is_inference() else None
