"""Which of a call's arguments are inputs of the program, and which are part of it."""

import inspect
from collections.abc import Callable, Collection, Hashable
from typing import Any

from .._errors import InputError
from .trees import describe, describe_static, fixed_parts, is_input, replace_leaves

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Signature:
    def __init__(self, function: Callable[..., Any], static: Collection[str], params: Collection[str]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
        self._static, self._params = frozenset(static), frozenset(params)
        unknown = (self._static | self._params) - {p.name for p in parameters if p.kind != p.VAR_KEYWORD}
        if unknown and not any(p.kind == p.VAR_KEYWORD for p in parameters):
            raise InputError(f"{getattr(function, '__name__', 'the function')} has no argument {min(unknown)!r}")

    def describe(self, args: Args, kwargs: Kwargs, inputs: list[Any]) -> Hashable:
        """Appends the inputs of a call, and returns a key for all such calls, whatever their extents."""
        key: list[Any] = []
        if not (kwargs or self._static):
            describe(args, inputs, key)
            return tuple(key)
        for name, arg in self._named(args, kwargs):
            if name in self._static:
                key.append(describe_static(arg))
            else:
                describe([arg], inputs, key)
        return Signature, tuple(kwargs), *key

    def replace_inputs(
        self, args: Args, kwargs: Kwargs, replace: Callable[[Any, str, bool], Any]
    ) -> tuple[Args, Kwargs]:
        """The arguments with `replace(input, name, is_param)` for each input, in the order of `describe`."""

        def argument(name: str, tree: Any) -> Any:
            def leaf(value: Any, path: str) -> Any:
                return replace(value, path, name in self._params) if is_input(value) else value

            return tree if name in self._static else replace_leaves(tree, leaf, name)

        replaced = tuple(argument(self.name(at), arg) for at, arg in enumerate(args))
        return replaced, {name: argument(name, arg) for name, arg in kwargs.items()}

    def static_leaves(self, args: Args, kwargs: Kwargs) -> list[Any]:
        """What in the arguments is no input, and so belongs to the state that the function can read."""
        return [part for name, arg in self._named(args, kwargs) for part in fixed_parts(arg, name in self._static)]

    def _named(self, args: Args, kwargs: Kwargs) -> list[tuple[str, Any]]:
        return [*[(self.name(at), arg) for at, arg in enumerate(args)], *kwargs.items()]

    def is_static(self, name: str) -> bool:
        return name in self._static

    def name(self, position: int) -> str:
        return self._positional[position] if position < len(self._positional) else self._rest
