"""PyTorch's meaning: its promotion, and the methods that its tensors spell or mean differently from NumPy's arrays."""

import functools
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import torch

from .._arguments import read_axes, read_integer
from .._arrays import dtype_name
from .._errors import DTypeError, UnsupportedError
from .._native import Value
from . import assignment, indexing
from . import operations as ops
from .array import TracedArray
from .bytecode import shape_seen_by
from .dialects import FrameworkDialect, category, is_within
from .locations import is_augmenting
from .spellings import dispatch
from .symbols import Kind, Symbol
from .trace import Trace, Typing

_HALVES = ("float16", "bfloat16")
_AS_IN_NUMPY = {"clip", "conj", "imag", "ravel", "real", "reshape", "swapaxes"}


class TorchDialect(FrameworkDialect):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._records_gradients = torch.is_grad_enabled()

    def wrap(self, trace: Trace, value: Value, kind: Kind) -> Symbol:
        return (TracedTensor if kind is Kind.FRAMEWORK else TracedArray)(trace, value, kind)

    def kind_of(self, array: Any) -> Kind:
        return Kind.FRAMEWORK if isinstance(array, torch.Tensor) else Kind.NUMPY

    def is_detaching(self) -> bool:
        """Within a `no_grad` of the function's own."""
        return self._records_gradients and not torch.is_grad_enabled()

    def can_update(self, x: Symbol, dtype: str) -> bool:
        return is_within(dtype, x._held.dtype) if x._kind is Kind.FRAMEWORK else super().can_update(x, dtype)

    def sample(self, x: Symbol) -> Hashable | None:
        if x._kind is Kind.FRAMEWORK:
            return x._held.dtype, bool(x._held.ndim)
        return None if x._held.ndim else category(x._held.dtype)

    def ask(self, model: str, samples: tuple[Hashable, ...]) -> tuple[str, Kind] | None:
        dtype = _ask(model, samples, torch.get_default_dtype())
        return None if dtype is None else (dtype, Kind.FRAMEWORK)

    def typing(self, function: str, operands: Sequence[Any], kind: Kind) -> Typing:
        # torch refuses to contract different types.
        if function in ("einsum", "matmul"):
            return Typing([None] * len(operands), None, kind)
        typing = super().typing(function, operands, kind)
        # A number keeps its digits in a product with a half type.
        if function in ("*", "/") and typing.result in _HALVES and not all(getattr(x, "ndim", 0) for x in operands):
            return typing._replace(operands=["float32"] * len(operands))
        return typing


@functools.cache
def _ask(model: str, samples: tuple[Any, ...], _default: torch.dtype) -> str | None:
    def operand(sample: Any) -> Any:
        if isinstance(sample, type):
            return sample(1)
        return torch.ones([1] * sample[1], dtype=getattr(torch, sample[0]), device="cpu")

    # No tracer, transform or autocast of the caller's should see this.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        try:
            operands = [operand(sample) for sample in samples]
            with torch.autocast("cpu", enabled=False):
                if model == "add":
                    return dtype_name(functools.reduce(torch.add, operands[1:] or operands, operands[0]).dtype)
                return dtype_name(getattr(torch, model)(*operands, *[0] * (model == "cumsum")).dtype)
        except (RuntimeError, TypeError):
            return None


def _reduction(dim: Any, keepdim: Any, axis: Any, keepdims: Any) -> tuple[Any, bool]:
    """torch takes NumPy's keywords too. To it, no axes mean all of them."""
    if not isinstance(keepdim or keepdims, bool):
        raise DTypeError(f"keepdim must be True or False, not {keepdim or keepdims!r}")
    dim = axis if dim is None else dim
    return None if isinstance(dim, Sequence) and not dim else dim, keepdim or keepdims


class TracedTensor(TracedArray):
    """Stands for a PyTorch tensor."""

    __slots__ = ()
    _plain_class = torch.Tensor

    @property
    def shape(self) -> Any:
        return torch.Size(shape_seen_by(sys._getframe(1), self._held))

    @property
    def dtype(self) -> Any:
        return getattr(torch, self._held.dtype)

    @property
    def device(self) -> Any:
        return self._trace.dialect.device

    def _reflect(self, left: Any) -> None:
        # torch has declined `left += self`, and Python would quietly bind the name to a new array.
        if isinstance(left, torch.Tensor) and is_augmenting() and self._trace.is_state(left):
            raise UnsupportedError("a traced result cannot be written into a tensor from outside; return it instead")

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def clone(self) -> Any:
        return self._copy()

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> Any:
        return indexing.index(self, key, as_torch=True)

    def __setitem__(self, key: Any, value: Any) -> None:
        assignment.assign(self, key, value, as_torch=True)

    def sum(
        self, dim: Any = None, keepdim: Any = False, *, dtype: Any = None, axis: Any = None, keepdims: bool = False
    ) -> Any:
        dim, keepdim = _reduction(dim, keepdim, axis, keepdims)
        return ops.total(self, dim, dtype, keepdims=keepdim)

    def mean(
        self, dim: Any = None, keepdim: Any = False, *, dtype: Any = None, axis: Any = None, keepdims: bool = False
    ) -> Any:
        dim, keepdim = _reduction(dim, keepdim, axis, keepdims)
        return ops.reduce("mean", self if dtype is None else ops.cast(self, dtype_name(dtype)), dim, keepdims=keepdim)

    def max(self, dim: Any = None, keepdim: Any = False, *, axis: Any = None, keepdims: bool = False) -> Any:
        return self._extreme("max", *_reduction(dim, keepdim, axis, keepdims))

    def min(self, dim: Any = None, keepdim: Any = False, *, axis: Any = None, keepdims: bool = False) -> Any:
        return self._extreme("min", *_reduction(dim, keepdim, axis, keepdims))

    def _extreme(self, name: str, dim: Any, keepdim: bool) -> Any:
        """Along an axis it gives values and indices, and the gradient goes to the first of equal entries."""
        if dim is None:
            return ops.reduce(name, self, keepdims=keepdim)
        if isinstance(dim, Symbol | torch.Tensor):
            return ops.elementwise(f"{name}imum", self, dim)
        dim = read_integer(dim, "dim")
        indices = ops.position(f"arg{name}", self, dim, keepdims=True)
        pair = ops.rearrange("take_along_axis", [self, indices], dim), indices
        return getattr(torch.return_types, name)([x if keepdim else ops.rearrange("select", [x], dim, 0) for x in pair])

    def argmax(self, dim: Any = None, keepdim: Any = False, *, axis: Any = None, keepdims: bool = False) -> Any:
        dim, keepdim = _reduction(dim, keepdim, axis, keepdims)
        return ops.position("argmax", self, dim, keepdims=keepdim)

    def argmin(self, dim: Any = None, keepdim: Any = False, *, axis: Any = None, keepdims: bool = False) -> Any:
        dim, keepdim = _reduction(dim, keepdim, axis, keepdims)
        return ops.position("argmin", self, dim, keepdims=keepdim)

    def cumsum(self, dim: Any = None, *, dtype: Any = None, axis: Any = None) -> Any:
        return self._accumulate("cumsum", axis if dim is None else dim, dtype)

    def cumprod(self, dim: Any = None, *, dtype: Any = None, axis: Any = None) -> Any:
        return self._accumulate("cumprod", axis if dim is None else dim, dtype)

    def logcumsumexp(self, dim: int) -> Any:
        return self._accumulate("logcumsumexp", dim)

    def cummax(self, dim: int) -> Any:
        return self._running_extreme("cummax", dim)

    def cummin(self, dim: int) -> Any:
        return self._running_extreme("cummin", dim)

    def _accumulate(self, name: str, dim: Any, dtype: Any = None) -> Any:
        """To torch, a tensor without axes has the axis 0."""
        dim = read_integer(dim, "dim")
        if self.ndim:
            return ops.accumulate(name, self, dim, dtype)
        return ops.reshape(ops.accumulate(name, ops.reshape(self, 1), dim, dtype), ())

    def _running_extreme(self, name: str, dim: int) -> Any:
        """It gives values and indices, and the gradient goes to the last of equal entries."""
        is_record = (self == self._accumulate(name, dim)) | (self != self)
        positions = ops.full_like(self, 1, torch.int64).cumsum(dim) - 1
        indices = ops.where(is_record, positions, 0)._accumulate("cummax", dim)
        values = ops.rearrange("take_along_axis", [self, indices], dim) if self.ndim else +self
        return getattr(torch.return_types, name)([values, indices])

    def sigmoid(self) -> Any:
        return ops.elementwise("sigmoid", self)

    def squeeze(self, dim: Any = None, *, axis: Any = None) -> Any:
        dim = axis if dim is None else dim
        return ops.squeeze(
            self, None if dim is None else [at for at in read_axes(dim, self.ndim) if self.shape[at] == 1]
        )

    def take(self, index: Any) -> Any:
        return ops.take(self, index)

    def transpose(self, dim0: int, dim1: int) -> Any:
        return ops.swapaxes(self, dim0, dim1)


def _absent(_: TracedTensor) -> NoReturn:
    raise AttributeError


# A tensor lacks the rest of NumPy's members, or means something else by them, as by `var` and `repeat`.
for _name in {"__array_namespace__", *dispatch.METHODS, *dispatch.ATTRIBUTES} - _AS_IN_NUMPY - {*vars(TracedTensor)}:
    setattr(TracedTensor, _name, property(_absent))
