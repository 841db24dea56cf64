"""What PyTorch computes during a trace with no traced operand, such as `self.w.softmax(0)`, is done again at each call.

So it follows its parameters, sends them gradients and draws new random numbers, as it does when run plainly.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from .._native import Guards
from .symbols import Symbol
from .trees import leaves, replace_leaves

# What these give follows from the types and shapes of the tensors from outside.
_METADATA = frozenset(
    [
        *("shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "layout", "requires_grad", "_version"),
        *("is_floating_point", "is_complex", "is_cuda", "is_cpu", "is_meta", "is_sparse", "is_inference", "__hash__"),
        *("__repr__", "__format__"),
    ]
)


class _Position(int):
    """Stands for a tensor that an earlier step has made."""


class Replay(TorchFunctionMode):
    def __init__(self, guards: Guards) -> None:
        super().__init__()
        self._guards = guards
        self._records_gradients = torch.is_grad_enabled()
        self._steps: list[tuple[Callable[..., Any], Any]] = []
        self._made: list[torch.Tensor] = []
        self._positions: dict[int, int] = {}
        self._watched: dict[int, tuple[Any, ...]] = {}
        self._outside: dict[int, torch.Tensor] = {}

    def __torch_function__(self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if any(isinstance(x, Symbol) for _, x in leaves([args, kwargs or {}], "")):
            return function(*args, **(kwargs or {}))
        arguments = replace_leaves([args, kwargs or {}], self._refer)
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        name = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        if (made := _tensors(result)) or name in ("__setitem__", "__set__"):
            self._steps.append((function, arguments))
            self._positions |= {id(x): len(self._made) + at for at, x in enumerate(made)}
            self._made += made
            # A custom `autograd.Function` or a `no_grad` block would not be repeated, and `grad` may become None.
            self._guards.is_volatile |= torch.is_grad_enabled() != self._records_gradients or name == "grad"
        elif name in _METADATA:
            # A shape may follow from values, as that of `x[mask]` does.
            if args and id(args[0]) in self._positions:
                self._watched[self._positions[id(args[0])]] = _describe(args[0])
        elif _tensors([args, kwargs or {}]):
            self._guards.is_volatile = True
        return result

    def finish(self, captured: list[Any], reached: Mapping[int, Any]) -> "Steps | None":
        """A function that gives `captured` anew, or None if their types have changed. None if they stay as they are."""
        wanted = [self._refer(x, "") for x in captured]
        if self._outside or self._steps:
            self._guards.same(torch.is_grad_enabled)
        self._guards.is_volatile |= not self._outside.keys() <= reached.keys()
        if not self._steps:
            return None
        self._guards.same(torch.get_default_dtype)
        self._watched |= {at: _describe(self._made[at]) for at in wanted if type(at) is _Position}
        arrays = [x for x in captured if not isinstance(x, torch.Tensor)]
        return Steps(self._steps, wanted, self._watched, [*self._outside.values(), *arrays])

    def _refer(self, value: Any, _: str) -> Any:
        if id(value) in self._positions:
            return _Position(self._positions[id(value)])
        if isinstance(value, torch.Tensor) and id(value) not in self._outside:
            self._outside[id(value)] = value
            self._guards.equal(lambda: (_describe(value), value.requires_grad))
        return value


class Steps(NamedTuple):
    calls: list[tuple[Callable[..., Any], Any]]
    wanted: list[Any]
    types: dict[int, Any]
    outside: list[Any]
    """The tensors that the calls start from, and the arrays that are wanted as they are."""

    def __call__(self, stand_ins: Sequence[Any] = ()) -> list[Any] | None:
        """`stand_ins` take the place of `outside`."""
        made: list[torch.Tensor] = []
        others = dict(zip(map(id, self.outside), stand_ins, strict=False)) if stand_ins else {}

        def find(value: Any, _: str = "") -> Any:
            return made[value] if type(value) is _Position else others.get(id(value), value)

        for function, arguments in self.calls:
            args, kwargs = replace_leaves(arguments, find)
            made += _tensors(function(*args, **kwargs))
        is_alike = all(at < len(made) and _describe(made[at]) == ty for at, ty in self.types.items())
        return [find(x) for x in self.wanted] if is_alike else None


def _describe(x: torch.Tensor) -> tuple[Any, ...]:
    return x.shape, x.dtype, x.device


def _tensors(tree: Any) -> list[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        return [tree]
    children = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list | tuple) else ()
    return [x for child in children for x in _tensors(child)]
