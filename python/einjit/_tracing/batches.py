"""`vmap`: a function is traced for one entry, and a pass gives its program the batch as one more axis."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import DTypeError, InputError
from . import operations as ops
from .jit import Jitted
from .locations import enter
from .signature import Signature
from .symbols import Kind, Symbol
from .trace import Trace, current
from .trees import is_container, leaves, outline, paired, refill, replace_leaves


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Jitted:
    """Makes a function for a whole batch from one for a single entry. The result is a jitted function.

    `in_axes` is the axis that has the batch in every argument, or a tuple with one for each positional argument. None
    stands for an argument that all entries share, and a container gives an axis for each of its items. Arrays
    passed by keyword have the batch first. `out_axes` says in the same way where the results have it.
    """
    if not callable(function):
        raise DTypeError(f"expected a function, not a {type(function).__name__}")
    in_axes = _read_axes(tuple(in_axes) if isinstance(in_axes, list) else in_axes, "in_axes")
    options: Any = dict(function._options) if isinstance(function, Jitted) else {}
    # The function applies its own mode, to one entry.
    options.pop("stability", None)
    return Jitted(_Mapped(function, in_axes, _read_axes(out_axes, "out_axes")), options)


class _Mapped:
    def __init__(self, function: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._in_axes, self._out_axes = function, in_axes, out_axes
        self._signature = Signature(function, (), ())

    def __repr__(self) -> str:
        return f"<einjit.vmap of {self._function!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mapped, (self._function, self._in_axes, self._out_axes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer, mapped = current(), dict[int, tuple[str, int]]()
        in_axes = self._in_axes if is_container(self._in_axes) else (self._in_axes,) * len(args)
        if type(in_axes) is not tuple or len(in_axes) != len(args):
            raise InputError(f"`in_axes` is {outline(in_axes)}, but the arguments by position are {outline(args)}")

        def entry(name: str, tree: Any, axes: Any) -> Any:
            stand_ins = []
            for path, x, axis in _axes_of_leaves(tree, axes, name, "in_axes"):
                if isinstance(x, Symbol) and not (name in kwargs and x._kind is Kind.NUMBER):
                    if axis is not None:
                        axis = _from_start(axis, x._held.ndim, path)
                        mapped[len(inner.sources)] = path, axis
                    x = inner.declare(x, name, without=axis)
                elif axis is not None and name not in kwargs:
                    raise DTypeError(f"`{path}` is {outline(x)}, which has no axis to map; give it None in `in_axes`")
                stand_ins.append(x)
            return refill(tree, stand_ins)

        with outer.nested() as inner:
            positional = [entry(self._signature.name(at), x, in_axes[at]) for at, x in enumerate(args)]
            keywords = {name: entry(name, x, 0) for name, x in kwargs.items()}
            if not mapped:
                raise InputError("`vmap` needs an axis to map in at least one array")
            result = enter(self._function, *positional, **keywords)
        outputs = [
            (path, inner.lift(y), axis)
            for path, y, axis in _axes_of_leaves(result, self._out_axes, "result", "out_axes")
        ]
        if not outputs:
            return result
        for path, y, axis in outputs:
            if axis is None and any(map(inner.finish([y]).reads().__getitem__, mapped)):
                raise InputError(f"`{path}` differs between the entries, so `out_axes` cannot be None for it")
        batches = _inline(outer, inner, [y for _, y, _ in outputs], mapped)
        return refill(result, [_placed(y, axis, path) for y, (path, _, axis) in zip(batches, outputs, strict=True)])


def _inline(outer: Trace, inner: Trace, outputs: list[Symbol], mapped: dict[int, tuple[str, int]]) -> list[Any]:
    """The batch of each output. `mapped` has the path and the axis of each input that has one."""
    axes = [mapped[at][1] if at in mapped else None for at in range(len(inner.sources))]
    template = inner.finish(outputs).vmap(axes, inner.sources[min(mapped)]._held)
    try:
        return outer.inline(template, inner.sources, [y._kind.of_stack for y in outputs])
    except InputError:
        # Only now, because a trace that has read the size serves no other.
        sizes = {inner.sources[at]._held.shape[axis]: path for at, (path, axis) in mapped.items()}
        if len(sizes) == 1:
            raise
        listed = " and ".join(f"{size} in `{path}`" for size, path in sizes.items())
        raise InputError(f"a batch has one size, but this one has {listed}") from None


def _placed(batch: Any, axis: int | None, path: str) -> Any:
    if axis is None:
        return ops.rearrange("select", [batch], 0, 0)
    axis = _from_start(axis, batch.ndim, path)
    return (
        ops.rearrange("transpose", [batch], [*range(1, axis + 1), 0, *range(axis + 1, batch.ndim)]) if axis else batch
    )


def _read_axes(axes: Any, what: str) -> Any:
    def read(axis: Any, _: str) -> int | None:
        try:
            return None if axis is None else operator.index(axis)
        except TypeError:
            raise DTypeError(f"`{what}` holds integers and None, not {axis!r}") from None

    return replace_leaves(axes, read)


def _axes_of_leaves(tree: Any, axes: Any, name: str, what: str) -> Iterator[tuple[str, Any, int | None]]:
    """The `leaves` of `tree`, each with its axis. One axis may stand for a whole container."""
    found: dict[str, int | None] = {}
    for path, axis, part in paired(axes, tree, name):
        if is_container(axis):
            raise InputError(f"`{path}` is {outline(part)}, but `{what}` has {outline(axis)} for it")
        found |= {inner: axis for inner, _ in leaves(part, path)}
    return ((path, leaf, found[path]) for path, leaf in leaves(tree, name))


def _from_start(axis: int, rank: int, path: str) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"`{path}` has no axis {axis} for the batch, since its rank is {rank}")
    return axis % rank
