"""`scan` and `while_loop`: a step is traced once, and the program repeats it."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .._arguments import read_flag, read_integer
from .._errors import DTypeError, InputError
from .._native import Body, Builder, Value
from . import alone
from . import operations as ops
from .dialects import is_within
from .locations import enter
from .symbols import Kind, Symbol
from .trace import Trace, current
from .trees import is_container, leaves, outline, paired, refill

_Named = list[tuple[str, Symbol]]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = step(carry, x)` for each row `x` of `xs`, and returns the last carry and the stacked `y`.

    `init`, `xs` and `y` are arrays, nested containers of them, or None. The carry starts as `init`, and keeps its
    structure, shapes and types. Without `xs`, `length` gives the number of steps. With `reverse`, the steps go from
    the last row to the first, and each `y` stays at the place of its row.
    """
    result: tuple[Any, Any] = alone.apply(_scan, {"step": step}, init, xs, length=length, reverse=reverse)
    return result


def while_loop(condition: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    """Runs `carry = step(carry)` for as long as `condition(carry)` holds, and returns the last carry.

    The carry is as in `scan`, and `condition` gives one bool. `jvp` can differentiate it, but reverse mode cannot.
    """
    return alone.apply(_while_loop, {"condition": condition, "step": step}, init)


class _Step(NamedTuple):
    body: Body
    inputs: list[Any]
    """The first carries, the arrays that have the rows, and what the step reads from outside."""
    carries: _Named
    y: Any
    kinds: list[Kind | None]
    """Of the loop's results."""


def _scan(init: Any, xs: Any, *, step: Callable[..., Any], length: Any, reverse: Any) -> tuple[Any, Any]:
    def checked(carry: Any, x: Any) -> Any:
        result = enter(step, carry, x)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise DTypeError(f"the step of a scan must return a pair `carry, y`, not {outline(result)}")
        return result

    length, reverse = None if length is None else _read_length(length), read_flag(reverse, "reverse")
    traced = _trace_step(checked, init, xs)
    count, rows = len(traced.carries), len(leaves(xs, "xs"))

    def build(builder: Builder, values: list[Value]) -> list[Value]:
        return builder.scan(traced.body, values, count, rows, length, reverse)

    results = current().add(build, traced.inputs, traced.kinds)
    return refill(init, results), refill(traced.y, results[count:])


def _while_loop(init: Any, *, condition: Callable[..., Any], step: Callable[..., Any]) -> Any:
    traced = _trace_step(lambda carry, _: (enter(step, carry), None), init, None)
    with current().nested() as inner:
        holds = enter(condition, refill(init, [inner.declare(x, "carry") for _, x in traced.carries]))
        if holds is None or is_container(holds):
            raise DTypeError(f"the condition of a loop must be one bool, but it is {outline(holds)}")
        asked = inner.finish_body([inner.lift(holds)])

    def build(builder: Builder, values: list[Value]) -> list[Value]:
        return builder.while_loop(asked, traced.body, values)

    return refill(init, current().add(build, inner.sources + traced.inputs[len(traced.carries) :], traced.kinds))


def _read_length(length: Any) -> int:
    if not 0 <= (number := read_integer(length, "length")) <= sys.maxsize:
        raise InputError(f"a scan cannot have the length {number}")
    return number


def _trace_step(step: Callable[[Any, Any], Any], init: Any, xs: Any) -> _Step:
    """A Python number takes the type that a step gives it, and then the step is traced again."""
    outer = current()
    carries, rows = _lift(outer, init, "init"), _lift(outer, xs, "xs")
    # As in JAX, a bool is an array from the start, whose `~` is not that of Python's integers.
    carries = [(path, ops.cast(x, "bool") if x._held.dtype == "bool" else x) for path, x in carries]
    for path, x in rows:
        if not x._held.ndim:
            raise InputError(f"`{path}` has no axes, so a scan cannot take its rows")
    while True:
        with outer.nested() as inner:
            stand_ins = [_own_copy(inner, x, "carry") for _, x in carries]
            # The step may update its stand-ins in place.
            before = [x._held for x in stand_ins]
            row = refill(xs, [_own_copy(inner, x, "row", without=0) for _, x in rows])
            carry, y = step(refill(init, stand_ins), row)
            after, ys = _next_carries(inner, init, carry), [x for _, x in _lift(inner, y, "y")]
        promoted = [(path, _promoted(first, new)) for (path, first), new in zip(carries, after, strict=True)]
        if all(new is old for (_, new), (_, old) in zip(promoted, carries, strict=True)):
            break
        carries = promoted
    with inner:
        after = [_fitted(path, old, new) for (path, _), old, new in zip(carries, before, after, strict=True)]
    kinds = [*(x._kind for _, x in carries), *(x._kind.of_stack for x in ys)]
    return _Step(inner.finish_body(after + ys), inner.sources, carries, y, kinds)


def _own_copy(inner: Trace, x: Symbol, name: str, without: int | None = None) -> Symbol:
    copy = inner.declare(x, name, without=without)
    copy._argument = None
    return copy


def _lift(trace: Trace, tree: Any, name: str) -> _Named:
    return [(path, trace.lift(leaf)) for path, leaf in leaves(tree, name)]


def _next_carries(inner: Trace, init: Any, carry: Any) -> list[Symbol]:
    """In the order of `init`, whatever that of a dict's keys is."""
    pairs = list(paired(init, carry, "init"))
    for path, first, new in pairs:
        if is_container(first) or is_container(new) or (first is None) != (new is None):
            change = f"`{path}` is {outline(first)}, but a step makes it {outline(new)}"
            raise DTypeError(f"{change}; a carry keeps its structure")
    return [inner.lift(new) for _, first, new in pairs if first is not None]


def _promoted(first: Symbol, new: Symbol) -> Symbol:
    """The first carry, as the kind of array that a step makes of it. That is `first` itself if nothing changes."""
    own, other = first._held.dtype, new._held.dtype
    is_widened = first._kind.is_weak and own != other and is_within(own, other)
    if new._kind.is_weak and new._kind <= first._kind:
        is_widened &= not is_within(other, own)
    if not (is_widened or (own == other and new._kind > first._kind)):
        return first
    is_hardened = first._kind is Kind.WEAK and not new._kind.is_weak
    kind, trace = Kind.FRAMEWORK if is_hardened else max(first._kind, new._kind), current()
    return trace.dialect.wrap(trace, ops.cast(first, other)._value, kind)


def _fitted(path: str, before: Value, new: Symbol) -> Symbol:
    """What a step makes of a carry, in the carry's own type."""
    if new._kind.is_weak and is_within(new._held.dtype, before.dtype):
        new = ops.cast(new, before.dtype)
    after = new._held
    if (keeps_shape := after.has_shape_of(before)) and after.dtype == before.dtype:
        return new
    change = f"`{path}` is {before.dtype}{list(before.shape)}, but a step makes it {after.dtype}{list(after.shape)}"
    if not keeps_shape:
        raise InputError(f"{change}; a carry keeps its shape")
    raise DTypeError(f"{change}; a carry keeps its element type, so cast one of them")
