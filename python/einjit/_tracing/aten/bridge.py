"""Calls one of `torch`'s functions on traced tensors: on fake ones first, and then its steps through the table."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._errors import DTypeError, InputError, UnsupportedError
from .. import assignment, watch
from .. import operations as ops
from ..locations import spelling
from ..spellings import refusals
from ..symbols import Kind, Symbol
from ..trace import current
from .recorder import Recorder
from .steps import Lowering, Step, needed_by
from .table import DeclinedError

_BY_VALUE = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    trace: Any = current()
    given = {id(x): x for x in tree_leaves([args, kwargs]) if isinstance(x, Symbol | Tensor)}
    arrays = {key: trace.lift(x) for key, x in given.items()}
    device = getattr(trace.dialect, "device", torch.device("cpu"))
    recorder = Recorder(device)
    versions = recorder.versions
    with _on_fakes(function):
        fakes = {key: _fake(x, arrays.values(), device) for key, x in arrays.items()}
        inputs = {versions.declare(fake): arrays[key] for key, fake in fakes.items()}
        result = recorder.call(function, *tree_map_only((Symbol, Tensor), lambda x: fakes[id(x)], (args, kwargs)))
        written = [key for key, fake in fakes.items() if versions.slot(fake).is_written]
        tensors = [x for x in tree_leaves(result) if isinstance(x, Tensor)] + [fakes[key] for key in written]
        nodes = {id(x): versions.read(x) for x in tensors}
    # Nothing can raise an error while a program runs. A failed factorization gives NaN, as it does for NumPy's arrays.
    steps = needed_by([*nodes.values()], [x for x in recorder.steps if not (x.is_chore and x.has_effect)])
    for step in steps:
        if step.row is None and not step.is_chore:
            name = step.op.__name__.removeprefix("aten.").partition(".")[0]
            way = "draw outside the jitted function, and pass the numbers in" if step.has_effect else None
            raise _refusal(function, f"einjit lacks its `{name}`; {way or refusals.way_round(name)}")
    if not _is_for_any_shape(function, steps):
        for x in arrays.values():
            x._held.shape  # noqa: B018

    lowering = Lowering(inputs.__getitem__)
    for step in steps:
        lowering.add(step)
    for key in written:
        if isinstance(given[key], Tensor):
            raise UnsupportedError("a traced result cannot be written into a tensor from outside; return it instead")
        if arrays[key]._is_read_only() or given[key] is not arrays[key]:
            assignment.check_target(given[key])
        arrays[key]._overwrite(lowering.resolve(nodes[id(fakes[key])])._value)
    same = {id(fake): given[key] for key, fake in fakes.items()}

    def traced(fake: Tensor) -> Any:
        if id(fake) in same:
            return same[id(fake)]
        x = lowering.resolve(node := nodes[id(fake)])
        if x._kind is not Kind.FRAMEWORK or not versions.slot(fake).root.is_input:
            is_shuffled = x._is_shuffled or node.order != sorted(node.order)
            x = trace.dialect.wrap(trace, x._value, Kind.FRAMEWORK)
            x._is_shuffled = is_shuffled
        return x

    return tree_map_only(Tensor, traced, result)


@contextlib.contextmanager
def _on_fakes(function: Any) -> Iterator[None]:
    """No tracer, transform or autocast of the caller's should see this, and nothing in it is the user's state."""
    watchers = watch.replace(())
    # It would print each error that is raised here.
    was_silent, fake_tensor.log.disabled = fake_tensor.log.disabled, True
    try:
        with (
            torch._C.DisableTorchFunction(),
            _disable_current_modes(),
            torch._C._DisableFuncTorch(),
            torch._C._DisableAutocast(),
            fake_tensor.FakeTensorMode(),
            enable_python_dispatcher(),
        ):
            yield
    except _BY_VALUE:
        raise refusals.of_value() from None
    except DeclinedError as error:
        raise _refusal(function, str(error)) from None
    except (DTypeError, InputError):
        raise
    except TypeError as error:
        raise DTypeError(f"{_name(function)}: {error}") from None
    except (AssertionError, IndexError, RuntimeError, ValueError) as error:
        raise InputError(f"{_name(function)}: {error}") from None
    finally:
        watch.replace(watchers)
        fake_tensor.log.disabled = was_silent


def _fake(x: Any, beside: Any, device: torch.device) -> Tensor:
    dtype = getattr(torch, ops.dtype_of(x))
    if x._kind is Kind.NUMBER and dtype == torch.float64:
        # A number widens no tensor.
        has_doubles = any(y._kind is not Kind.NUMBER and ops.dtype_of(y) in ("float64", "complex128") for y in beside)
        dtype = dtype if has_doubles else torch.get_default_dtype()
    return torch.empty(x._held.shape_at(x.ndim), dtype=dtype, device=device)


def _is_for_any_shape(function: Any, steps: list[Step]) -> bool:
    """Whether the function is one operator, to which PyTorch has passed no extents of its own."""
    if len(steps) != 1 or (row := steps[0].row) is None or "shape" in row.asks_for:
        return False
    name = getattr(steps[0].op, "_opname", steps[0].op.__name__)
    return bool(name.strip("_") == function.__name__.strip("_"))


def _name(function: Any) -> str:
    is_method = getattr(Tensor, function.__name__, None) is function
    return f"`.{function.__name__}`" if is_method else spelling(function)


def _refusal(function: Any, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{_name(function)} does not take traced tensors here: {reason}")
