"""Compares the table of PyTorch's operators with eager mode, on PyTorch's own samples.

`python python/tests/operator_samples.py [pattern]` runs every sample of every claimed operator in all of `DTYPES`.
With `--all` it tries the operators that are not claimed too, and says what each leaves to PyTorch.
With `--sizes` it compiles some samples with symbolic sizes, and runs each graph on longer tensors too.
"""

import copy
import functools
import re
import sys
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import einjit
from einjit._dynamo.backend import CompiledGraph, name_of
from einjit._dynamo.part import Options

_LINES = (Path(__file__).parent / "fixtures" / "torch_operators.txt").read_text().splitlines()
CLAIMED = {line.split()[0]: line.endswith("in part") for line in _LINES}
"""Says of each operator whether some of its forms, such as a random one, may be left to PyTorch."""
DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.complex128, torch.int64, torch.bool]
# Relative to the largest entry of a result.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.bfloat16: 3e-2, torch.float16: 4e-3}
DIFFERENT = {
    # PyTorch multiplies the gradient by a sixth that is rounded to float32.
    "nn.functional.hardsigmoid": [torch.float64],
    # PyTorch's gradient has a part that no Hermitian change of the matrix sees.
    "linalg.cholesky": [torch.complex128],
    "linalg.cholesky_ex": [torch.complex128],
    # The samples reach 10,000, where neither library has the gradient to three digits.
    "logcumsumexp": [torch.float32],
    # PyTorch's kernels are further from the exact result than einjit is, by more than the tolerance.
    "nn.functional.nll_loss": [torch.bfloat16],
    "native_layer_norm": [torch.float32],
    # PyTorch's kernel and its own decomposition round the coordinates differently.
    "grid_sampler_2d": [torch.bfloat16],
    "nn.functional.grid_sample": [torch.bfloat16],
}
# Repeated entries would make a matrix singular, or offsets fall.
NOT_RESIZED = ("linalg.cholesky_ex", "nn.functional.embedding_bag")


class LeftToPyTorchError(Exception):
    pass


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    # The import forbids every later change of PyTorch's global flags.
    torch.backends.__allow_nonbracketed_mutation_flag = True
    return {op.full_name: op for op in op_db}


def _compiled(function, examples):
    """Without Dynamo, which would take most of the time, and cannot follow all of the samples' wrappers."""
    graph = torch.fx.Graph()
    call = graph.call_function(function, tuple(graph.placeholder(f"x{at}") for at in range(len(examples))))
    graph.output(call)
    compiled = CompiledGraph(torch.fx.GraphModule(torch.nn.Module(), graph), examples, Options(), False)
    if compiled.refusal or compiled.left:
        raise LeftToPyTorchError(compiled.refusal or " ".join(dict.fromkeys(map(name_of, compiled.left))))
    return compiled


def through_backend(function, *tensors):
    return _compiled(function, tensors).run(*tensors)


def through_jit(function, *tensors):
    return einjit.jit(function)(*tensors)


def assert_close(got, want, tolerance):
    if isinstance(want, torch.Tensor) and (want.is_floating_point() or want.is_complex()):
        tolerance = max(tolerance, TOLERANCES[want.dtype.to_real()])
        scale = max(1.0, float(want.detach().abs().nan_to_num(0, 0, 0).max())) if want.numel() else 1.0
        torch.testing.assert_close(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        torch.testing.assert_close(got, want)


def check(op, sample, dtype, run=through_backend):
    """Values, types, what is written into the arguments, and gradients."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(at, x) for at, x in enumerate(leaves)], structure)
        return tree_leaves(op(first, *args, **kwargs))

    def copies():
        return [leaves[at].detach().clone().requires_grad_(leaves[at].requires_grad) for at in places]

    ours, theirs, tolerance = copies(), copies(), TOLERANCES.get(dtype.to_real(), 0)
    want = function(*theirs)
    got = run(function, *ours)
    for pair in [*zip(got, want, strict=True), *zip(ours, theirs, strict=True)]:
        assert_close(*pair, tolerance)
    outputs = [at for at, y in enumerate(want) if isinstance(y, torch.Tensor) and y.requires_grad]
    # Half types round differently along the way, and the gradient of what is not finite is not defined.
    if not outputs or dtype == torch.bfloat16 or not all(want[at].isfinite().all() for at in outputs):
        return
    cotangents = [torch.randn_like(want[at]) for at in outputs]

    def gradients(results, inputs):
        pairs = [(results[at], g) for at, g in zip(outputs, cotangents, strict=True) if results[at].requires_grad]
        inputs = [x for x in inputs if x.requires_grad]
        if not pairs:
            return [torch.zeros_like(x) for x in inputs]
        ys, gs = zip(*pairs, strict=True)
        return torch.autograd.grad(ys, inputs, gs, materialize_grads=True)

    for mine, right in zip(gradients(got, ours), gradients(want, theirs), strict=True):
        assert_close(torch.where(right.isfinite(), mine, right), right, tolerance)


def check_other_sizes(op, sample, dtype):
    """Compiles with symbolic sizes, and checks each longer sample that PyTorch would give to the same graph.

    Returns how many those were.
    """
    if op.full_name in NOT_RESIZED:
        return 0
    tensors = [x for x in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(x, torch.Tensor)]
    mode, graphs = FakeTensorMode(shape_env=ShapeEnv()), []
    fakes = [mode.from_tensor(x.detach().clone().requires_grad_(x.requires_grad), static_shapes=False) for x in tensors]

    def run(function, *tensors):
        graphs.extend([] if graphs else [_compiled(function, fakes)])
        return graphs[0].run(*tensors)

    check(op, sample, dtype, run)
    count = 0
    for size in {size for x in tensors for size in x.shape if size > 1}:
        longer = copy.copy(sample)
        parts = tree_map_only(
            torch.Tensor, functools.partial(_longer, size), (sample.input, sample.args, sample.kwargs)
        )
        longer.input, longer.args, longer.kwargs = parts
        try:
            given = [x for x in tree_leaves(parts) if isinstance(x, torch.Tensor)]
            assert mode.shape_env.evaluate_guards_for_args(fakes, given, ignore_static=False)
            op(longer.input, *longer.args, **longer.kwargs)
        except (AssertionError, IndexError, RuntimeError, ValueError):
            continue
        check(op, longer, dtype, run)
        count += 1
    return count


def _longer(size, x):
    """Each axis of this size is repeated, and gets one more entry."""
    y = x.detach()
    for axis in (axis for axis, extent in enumerate(x.shape) if extent == size):
        y = y.index_select(axis, torch.arange(2 * size + 1) % size)
    y = y * (1 - torch.rand(y.shape, dtype=y.dtype) / 10) if y.is_floating_point() else y.clone()
    return y.requires_grad_(x.requires_grad)


def cases(name, dtypes=DTYPES, limit=None):
    """The operator with each type that it has, and at most `limit` samples of that, which are spread out."""
    op = operators()[name]
    for dtype in dtypes:
        if dtype in op.supported_dtypes("cpu") and dtype not in DIFFERENT.get(name, ()):
            torch.manual_seed(0)
            wants_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
            # `sample_inputs` would also read the whole call stack, which takes longer than the tests.
            samples = list(islice(op.sample_inputs_func(op, "cpu", dtype, wants_gradients), limit and 10 * limit))
            for sample in samples[::-1][:: -(-len(samples) // limit) or 1] if limit else samples:
                yield op, sample, dtype


def main(pattern, is_everything, is_resized):
    warnings.simplefilter("ignore")
    counts = Counter()
    for name in filter(re.compile(pattern).search, operators() if is_everything else CLAIMED):
        faults = {}
        for op, sample, dtype in cases(name, DTYPES[:1], 6) if is_resized else cases(name):
            try:
                counts["right"] += check_other_sizes(op, sample, dtype) if is_resized else check(op, sample, dtype) or 1
            except LeftToPyTorchError as error:
                faults.setdefault(f"left {name} {dtype}", error)
                counts["left"] += 1
            except Exception as error:
                faults.setdefault(f"WRONG {name} {dtype}", f"{error!r:.200} {sample.summary():.300}")
                counts["wrong"] += 1
        for fault, first in faults.items():
            print(fault, first, flush=True)
    print(dict(counts))
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(next((x for x in sys.argv[1:] if x[:2] != "--"), ""), "--all" in sys.argv, "--sizes" in sys.argv))
