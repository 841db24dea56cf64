"""`jvp`: derivatives in forward mode."""

from collections.abc import Callable, Sequence
from typing import Any

from .._errors import DTypeError, InputError, UnsupportedError
from . import alone
from . import operations as ops
from .dialects import category
from .locations import enter
from .signature import Signature
from .trace import current
from .trees import is_container, is_input, leaves, outline, paired, refill


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Returns `function(*primals)`, and its derivative in the direction of `tangents`.

    `tangents` has the structure, shapes and types of `primals`, with None for whatever stays fixed. Integers and bools
    have no derivative: their tangents are not read, and those of such results are zeros.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise DTypeError("`primals` and `tangents` must be tuples, with an item for each argument of the function")
    primals, tangents = tuple(primals), tuple(tangents)
    # JAX writes the tangent of an integer as an array of a type that has no elements.
    tangents = refill(tangents, [None if _is_void(t) else t for _, t in leaves(tangents, "")])
    result: tuple[Any, Any] = alone.apply(_jvp, {"function": function}, primals, tangents)
    return result


def _is_void(tangent: Any) -> bool:
    return getattr(getattr(tangent, "dtype", None), "itemsize", 1) == 0


def _is_data(leaf: Any) -> bool:
    return is_input(leaf) or type(leaf) is complex


def _jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...], *, function: Callable[..., Any]) -> tuple[Any, Any]:
    outer, directions = current(), dict[str, Any]()
    if outer.is_stabilized:
        raise UnsupportedError("a derivative cannot be stabilized afterwards; give `stability=` to the function inside")
    for path, tangent, primal in paired(tangents, primals, ""):
        if tangent is not None and (is_container(tangent) or is_container(primal)):
            raise DTypeError(f"`primals{path}` is {outline(primal)}, but `tangents{path}` is {outline(tangent)}")
        if tangent is not None and _is_data(primal) and category(outer.lift(primal)._held.dtype) in (float, complex):
            directions[path] = _fitted(outer.lift(tangent), outer.lift(primal), path)

    inner, signature, stand_ins, moving = outer.nested(), Signature(function, (), ()), [], {}
    for at, argument in enumerate(primals):
        for path, x in leaves(argument, f"[{at}]"):
            stand_ins.append(inner.declare(outer.lift(x), signature.name(at)) if _is_data(x) else x)
            if path in directions:
                moving[inner.name_of(stand_ins[-1])] = directions[path]
    with inner:
        result = enter(function, *refill(primals, stand_ins))
    outputs = [inner.lift(y) for _, y in leaves(result, "")]
    if not outputs:
        return result, result
    template, kinds = inner.finish(outputs), [y._kind for y in outputs]
    if moving:
        results = outer.inline(template.jvp(list(moving)), [*inner.sources, *moving.values()], kinds * 2)
    else:
        results = outer.inline(template, inner.sources, kinds)
        results += [ops.full_like(y, 0) for y in results]
    return refill(result, results), refill(result, results[len(outputs) :])


def _fitted(tangent: Any, primal: Any, path: str) -> Any:
    own, wanted = tangent._held, primal._held
    if own.dtype != wanted.dtype and not (tangent._kind.is_weak or primal._kind.is_weak):
        raise DTypeError(f"`primals{path}` is {wanted.dtype}, but `tangents{path}` is {own.dtype}")
    if not own.has_shape_of(wanted):
        raise InputError(f"`primals{path}` has the shape {wanted.shape}, but `tangents{path}` has {own.shape}")
    return ops.cast(tangent, wanted.dtype)
