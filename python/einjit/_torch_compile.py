"""Makes einjit's calls operators of `torch.compile`'s graphs. Importing it loads that compiler, which is slow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo import guards
from torch._dynamo.comptime import comptime
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.source import GlobalStateSource
from torch._guards import Guard
from torch.fx.experimental import symbolic_shapes

from . import _native
from ._dynamo.outlines import Outline, fixed, is_one_graph, joined, outline, remember, remembered
from ._dynamo.sites import SITES, Site, site_called
from ._errors import UnsupportedError
from ._native import Guards
from ._progress import Progress
from ._torch import TorchAdapter, is_watched
from ._tracing.signature import Args, Kwargs, Signature


class _UntracedAdapter(TorchAdapter):
    """After a graph break, `torch.compile` would go on to compile the adapter's own code."""

    call = torch.compiler.disable(TorchAdapter.call)
    contract = torch.compiler.disable(TorchAdapter.contract)
    _any_einsum = torch.compiler.disable(TorchAdapter._any_einsum)
    input_types = torch.compiler.disable(TorchAdapter.input_types)
    lend_from_gpu = torch.compiler.disable(TorchAdapter.lend_from_gpu)


_ADAPTER = _UntracedAdapter()

# Unlike `disable`, this costs a call nothing.
for _function in TorchAdapter.einsum, is_watched:
    skip_code(_function.__code__)


@torch.compiler.allow_in_graph
def _call(target: int, /, *args: Any, **kwargs: Any) -> Any:
    return remembered[target](*args, **kwargs)


@torch.compiler.substitute_in_graph(_native.Compiled.__call__, skip_signature_check=True)
def _call_compiled(self: _native.Compiled, inputs: Sequence[Any], *, progress: Progress = None) -> Any:
    return _call(remember(self), list(inputs))


@torch.compiler.substitute_in_graph(_native.ContractExpression.__call__, skip_signature_check=True)
def _call_expression(self: _native.ContractExpression, *arrays: Any, progress: Progress = None) -> Any:
    return _call(remember(self), *arrays)


# Older versions of PyTorch cannot say, and then compile again for each size.
_is_fixed = getattr(symbolic_shapes, "has_static_value", lambda _: True)


def _substitute(product: Callable[..., Any]) -> None:
    number = remember(product)

    def plainly(*args: Any, **kwargs: Any) -> Any:
        return remembered[number](*args, **kwargs)

    # `outline` takes a local function apart, and one of a module as it is.
    plainly.__qualname__ = product.__name__

    @torch.compiler.substitute_in_graph(product, skip_signature_check=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        if all([_is_fixed(extent) for x in args if isinstance(x, torch.Tensor) for extent in x.shape]):
            return _call(number, *args, **kwargs)
        return call_in_graph(plainly, args, kwargs, reads_state=False)


for _product in _native.einsum, _native.tensordot, _native.matmul, _native.dot:
    _substitute(_product)


def call_jitted(jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return call_in_graph(jitted, args, kwargs, jitted._traced.signature, jitted._options)


def call_in_graph(
    function: Any,
    args: Args,
    kwargs: Kwargs,
    signature: Signature | None = None,
    options: dict[str, Any] | None = None,
    *,
    reads_state: bool = True,
) -> Any:
    """Dynamo traces this. `function` can be called on traced arrays, and `signature` says what is static for it."""
    if not torch.compiler.is_dynamo_compiling():
        return _call_plainly(function, args, kwargs)
    tensors: list[torch.Tensor] = []
    positional = [
        outline(x, tensors, signature is not None and signature.is_static(signature.name(at)))
        for at, x in enumerate(args)
    ]
    named = [
        joined(tuple, [fixed(name), outline(x, tensors, signature is not None and signature.is_static(name))])
        for name, x in kwargs.items()
    ]
    call = joined(tuple, [fixed(function), joined(tuple, positional), joined(dict, named)])
    comptime(_look)
    key, refusal = _prepare(call, tuple((options or {}).items()), reads_state)
    if refusal:
        torch._dynamo.graph_break(msg=refusal)
        return _call_plainly(function, args, kwargs)
    site = getattr(SITES, key)
    for x in site.outside:
        torch._dynamo.mark_static(x)
    return site.fill(iter(_run(key, [*tensors, *site.outside])))


# Dynamo traces it as part of its caller. If that breaks the graph, it runs plainly from the start.
skip_code(call_in_graph.__code__)


@torch.compiler.disable
def _call_plainly(function: Any, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)


@torch.compiler.allow_in_graph
@torch.compiler.disable
def _run(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return site_called(key).run(tensors)


# From `_look` to `_prepare`. Dynamo compiles one function at a time.
_seen: list[tuple[Any, list[torch.Tensor]]] = []


def _look(context: Any) -> None:
    """Dynamo calls this while it traces `call_in_graph`. It notes the graph, and fakes of `tensors`."""
    graph = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    _seen[:] = [(graph, [x.node.meta["example_value"] for x in context.get_local("tensors").as_proxy()])]


@torch.compiler.assume_constant_result
def _prepare(call: Outline, options: tuple[tuple[str, Any], ...], reads_state: bool) -> tuple[str, str]:
    """Gives the key of a new site, or else why there is none."""
    graph, examples = _seen.pop()
    try:
        if reads_state and any(x.source is not None for x in graph.side_effects._get_modified_vars()):
            raise UnsupportedError("it might read a variable that the compiled function has changed")
        site = Site(call, examples, dict(options))
        if site.extents.fixed and not is_one_graph():
            raise UnsupportedError("it depends on a size that changes, which it follows faster by itself")
    except Exception as error:
        # After the break, the call is made on real tensors, and raises its own errors.
        return "", f"{remembered[call[2][1]]!r} cannot be part of a graph: {error}"
    for extent in (extent for x in examples for extent in x.shape if isinstance(extent, torch.SymInt)):
        if extent.node.expr.free_symbols & site.extents.fixed:
            int(extent)
    if site.extents.symbols:
        sources = [graph.shape_env.var_to_sources[symbol][0].name for symbol in site.extents.symbols]
        _guard(graph, site.extents.fits, sources, "the results of a jitted function have the expected shapes")
    if reads_state:
        holds = functools.partial(_holds, site.guards, torch.is_grad_enabled())
        _guard(graph, holds, [], "what a jitted function reads is unchanged")
    return site.key, ""


def _holds(guards: Guards, mode: bool) -> bool:
    if mode == torch.is_grad_enabled():
        return guards.hold()
    with torch.set_grad_enabled(mode):
        return guards.hold()


def _guard(graph: Any, holds: Callable[..., bool], arguments: list[str], meaning: str) -> None:
    """Has Dynamo compile again unless `holds` is true of these expressions."""

    def add(builder: Any, _: Guard) -> None:
        names = guards._get_closure_vars() | {"___holds": holds}
        builder.add_python_lambda_leaf_guard_to_root([f"___holds({', '.join(arguments)})"], [meaning], names)

    graph.guards.add(Guard(GlobalStateSource(), add))
