"""A call as a primitive of JAX, with its rules for `vmap` and for both modes of differentiation.

JAX gets reverse mode by transposing the call that gives the tangents. So that call also takes the values that a
backward program reads, which its own code ignores.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from ._errors import InputError
from ._native import Function

primitive = Primitive("einjit_run")
primitive.multiple_results = True


class Origin(NamedTuple):
    """What a call gives the tangents of, as in `Function.tangents`."""

    function: Function
    wanted: tuple[bool, ...]
    saved: int
    """So many further operands are for the backward program."""


def bind(function: Function, operands: Sequence[Any], origin: Origin | None = None) -> list[Any]:
    return list(primitive.bind(*operands, function=function, origin=origin))


def without_saved(operands: Sequence[Any], origin: Origin | None) -> Sequence[Any]:
    return operands[: len(operands) - origin.saved] if origin else operands


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, function: Function, origin: Origin | None) -> Any:
    operands, axes = without_saved(operands, origin), without_saved(axes, origin)
    size = next((x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None), None)
    results = bind(function if size is None else function.batched(axes, size), operands)
    return results, [None if size is None else 0] * len(results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, function: Function, origin: Origin | None) -> Any:
    primals, tangents = without_saved(primals, origin), without_saved(tangents, origin)
    wanted = tuple(type(t) is not ad.Zero and t.dtype != jax.dtypes.float0 for t in tangents)
    moving = list(itertools.compress(tangents, wanted))
    linear, kept, given = function.tangents(wanted)
    # Concrete tangents are never transposed.
    if linear is not None and any(isinstance(t, jax.core.Tracer) for t in moving) and _has_pullback(function, wanted):
        outputs, saved = _forward(function, wanted, primals)
        origin = Origin(function, wanted, len(saved))
    else:
        outputs, saved, origin = bind(function, primals), [], None
    operands = [*primals, *moving]
    results = [] if linear is None else bind(linear, [*(operands[position] for position in kept), *saved], origin)
    spread = zip(outputs, _spread(results, given), strict=True)
    return outputs, [ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t for y, t in spread]


def _transpose(cotangents: Sequence[Any], *operands: Any, function: Function, origin: Origin | None) -> list[Any]:
    seeds = [None if type(g) is ad.Zero else g for g in cotangents]
    inputs, is_linear = without_saved(operands, origin), [ad.is_undefined_primal(x) for x in operands]
    if origin is None:
        # A linear function has the same derivative everywhere.
        zeros = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in inputs]
        gradients = _backward(function, is_linear, _forward(function, is_linear, zeros)[1], seeds)
    else:
        _, kept, given = origin.function.tangents(origin.wanted)
        gradients = _backward(origin.function, origin.wanted, operands[len(inputs) :], _spread(seeds, given))
        of_operands = [*[None] * len(gradients), *itertools.compress(gradients, origin.wanted)]
        gradients = [*(of_operands[position] for position in kept), *[None] * origin.saved]
    return [g if is_wanted else None for g, is_wanted in zip(gradients, is_linear, strict=True)]


def _has_pullback(function: Function, wanted: Sequence[bool]) -> bool:
    """One with a `while_loop` has none, which is an error only if JAX goes on to transpose."""
    try:
        function.pullback(wanted)
    except InputError:
        return False
    return True


def _forward(function: Function, wanted: Sequence[bool], inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The outputs, and what the backward program reads."""
    forward, count, kept, _ = function.pullback(wanted)
    results = bind(forward, inputs)
    return results[:count], [inputs[position] for position in kept] + results[count:]


def _backward(function: Function, wanted: Sequence[bool], saved: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    constants = function.pullback(wanted)[3]
    seeded = [g is not None and position not in constants for position, g in enumerate(seeds)]
    backward, given = function.backward(wanted, seeded)
    return _spread([] if backward is None else bind(backward, [*saved, *itertools.compress(seeds, seeded)]), given)


def _spread(items: Sequence[Any], given: Sequence[bool]) -> list[Any]:
    """`items` at the places that are `given`, and None elsewhere."""
    rest = iter(items)
    return [next(rest) if is_given else None for is_given in given]


batching.primitive_batchers[primitive] = _batch
ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
