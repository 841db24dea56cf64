"""Calls a function within a trace, under a stability mode or for its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._errors import DTypeError, InputError, UnsupportedError
from .locations import enter
from .signature import Args, Kwargs, Signature
from .symbols import Symbol
from .trace import Trace
from .trees import is_input, replace_leaves, split


@dataclass(frozen=True)
class Gradient:
    """What `value_and_grad` asks for."""

    argnums: int | tuple[int, ...]
    has_aux: bool


@dataclass(frozen=True)
class Transformed:
    function: Callable[..., Any]
    signature: Signature
    stability: str
    gradient: Gradient | None

    def call(self, outer: Trace, args: Args, kwargs: Kwargs) -> Any:
        """A transform needs a program of its own, which then becomes part of the outer one."""
        if self.gradient and outer.is_stabilized:
            raise UnsupportedError("a gradient cannot be stabilized afterwards; give `stability=` to value_and_grad")
        if not self.gradient and (self.stability == "unstable" or outer.is_stabilized):
            args, kwargs = self.signature.replace_inputs(args, kwargs, lambda x, *_: outer.lift(x))
            return enter(self.function, *args, **kwargs)

        with outer.nested(is_stabilized=self.stability != "unstable") as inner:
            args, kwargs = self.signature.replace_inputs(args, kwargs, inner.declare)
            # Before the call, which may change its containers and arrays.
            inputs: list[Symbol] = []
            fill = split(self.gradient and _differentiated(self.gradient, args), inputs)
            names = [inner.name_of(x) for x in inputs]
            result = enter(self.function, *args, **kwargs)
        if not self.gradient:
            return self._inline(outer, inner, result)

        if self.gradient.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DTypeError("with has_aux=True, the function must return a pair: the value, and anything else")
        value, aux = result if self.gradient.has_aux else (result, None)
        if not is_input(value):
            hint = "; has_aux=True allows a second result" if isinstance(value, tuple) else ""
            raise DTypeError(f"a gradient needs a function that returns one array, not a {type(value).__name__}{hint}")
        program = inner.finish([inner.lift(value)]).stabilize(self.stability)
        program = program.value_and_grad(names)
        value, *gradients = outer.inline(program, inner.sources)
        return (value, self._inline(outer, inner, aux)) if self.gradient.has_aux else value, fill(iter(gradients))

    def _inline(self, outer: Trace, inner: Trace, result: Any) -> Any:
        outputs: list[Any] = []
        fill = split(result, outputs)
        if not outputs:
            return result
        lifted = [inner.lift(output) for output in outputs]
        program = inner.finish(lifted).stabilize(self.stability)
        return fill(iter(outer.inline(program, inner.sources, [x._kind for x in lifted])))


def _differentiated(gradient: Gradient, args: Args) -> Any:
    """The arguments that `gradient` names, with None for whatever in them is not an input."""

    def argument(position: int) -> Any:
        if not -len(args) <= position < len(args):
            raise InputError(f"the gradient is for argument {position}, but {len(args)} were passed by position")
        tree = replace_leaves(args[position], lambda leaf, _: leaf if isinstance(leaf, Symbol) else None)
        if tree is None:
            raise DTypeError(f"argument {position} is static, so it has no gradient; pass an array or a float")
        return tree

    return argument(gradient.argnums) if isinstance(gradient.argnums, int) else tuple(map(argument, gradient.argnums))
