"""`torch.compile(model, backend="einjit")` keeps PyTorch's meaning."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torch_helpers import assert_as_eager, compiled, observe, real

import einjit
import einjit.torch
from einjit._dynamo.part import Part

torch.manual_seed(0)


@pytest.fixture
def may_fall_back(monkeypatch):
    monkeypatch.delenv("EINJIT_FALLBACK")


@pytest.fixture
def programs(monkeypatch):
    """Each part that makes a program, with that of its newest trace."""
    made, make = [], Part._launcher

    def noting(part, *arguments):
        result = make(part, *arguments)
        made.append((part, part._templates[0].template.program))
        return result

    monkeypatch.setattr(Part, "_launcher", noting)
    return made


def test_the_name_needs_no_import():
    script = "import torch; print(torch.compile(lambda x: x.exp().sum(), backend='einjit')(torch.zeros(3)).item())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == [b"3.0"]


def through_views(x, y):
    z = x * 2
    row, columns = z[0], z.T
    columns[1:] += y[:, 1:].T
    z.view(-1)[::5].mul_(3)
    z.diagonal().sub_(1)
    first, second = z.chunk(2, 1)
    return z, row * 1, first * second


def into_inputs(x, y):
    x[0] = y[1] + 1
    y.mul_(x.detach().cos())
    return x, x[1:], y.unsqueeze(0)


def unseen_by_autograd(x, y):
    z = x * y
    with torch.no_grad():
        z.clamp_(-0.5, 0.5)
        frozen = y.exp()
    w = x + y
    w.detach()[0] = 7
    fresh = (x * 3).detach()
    fresh[1:] += y[1:]
    return z * z * frozen, frozen, w * w, (x * x).detach(), fresh * 1


def by_index(x, y):
    z, rows = torch.zeros_like(x), torch.tensor([2, 0])
    z[rows] = y[:2]
    z[x > 0] = -1
    z.index_add_(0, rows, x[1:]).scatter_add_(1, x.argmax(1, keepdim=True), y[:, :1]).masked_fill_(y > 1, 0.5)
    return (
        z,
        torch.add(x.detach(), 1, out=torch.empty_like(z, requires_grad=False)),
        (x * y).unsqueeze_(1).transpose_(0, 2),
    )


def laid_out(x, y):
    return x.T * 2, (x * y).T, (x + y)[:, ::2], x.sum(0).expand(2, 4), y.T.contiguous(), x.T.clone(), x.shape[0]


def of_other_types(x, y):
    whole, small = (x * 9).int(), y.float()
    return (
        whole / 2,
        whole // -2,
        whole * small,
        whole.sum(),
        small * x.sum(),
        (x > 0) + (y > 0),
        torch.complex(x, y).abs(),
    )


def kinks(x, y):
    z = x.detach().round() + (x - x.detach())
    pooled = functional.max_pool2d(z[None], 2, 1)
    return (
        z.relu(),
        z.clamp(-1, 1),
        z.abs(),
        z.floor(),
        z.max(1).values,
        z.amax(0),
        functional.hardtanh(z),
        (z * 0).norm(),
        pooled,
    )


def checkpointed(x, y):
    return torch.utils.checkpoint.checkpoint(lambda z: z.sin() * y, x, use_reentrant=False)


def transformed(x, y):
    return torch.vmap(torch.dot)(x, y), torch.func.grad(lambda z: (z * y).tanh().sum())(x)


@pytest.mark.parametrize(
    "function",
    [through_views, into_inputs, unseen_by_autograd, by_index, laid_out, kinks, checkpointed, transformed],
)
def test_functions(function):
    assert_as_eager(function, (real(3, 4), real(3, 4)))


def test_promotion():
    assert_as_eager(of_other_types, (real(3, 4), real(3, 4)), tolerance=1e-6)


def test_results_share_memory_as_in_eager_mode():
    def function(x):
        y = x * 2
        return y, y[0], y.clone(), x.add_(1), x.T

    x = torch.ones(2, 2)
    y, row, copy, same, transposed = compiled(function)(x)
    row += 1
    transposed[1] = 5
    assert same is x and x.tolist() == [[2, 5], [2, 5]]
    assert (y.tolist(), copy.tolist()) == ([[3, 3], [2, 2]], [[2, 2], [2, 2]])


def test_inputs_that_overlap(may_fall_back):
    run, x = compiled(lambda x, y: x.add_(1) + y), torch.zeros(4)
    assert run(x[:2], x[2:]).tolist() == [1, 1]
    with pytest.warns(RuntimeWarning, match="shares its memory"):
        assert run(x[:2], x[1:3]).tolist() == [4, 2]


def test_an_optimizers_step():
    def step(w, g, average):
        with torch.no_grad():
            torch._foreach_lerp_([average], [g], 0.25)
            w.addcdiv_(average, g.abs().sqrt(), value=-2)

    w, average = nn.Parameter(torch.ones(2)), torch.zeros(2)
    compiled(step)(w, torch.tensor([4.0, -16.0]), average)
    assert (w.tolist(), average.tolist(), w.is_leaf) == ([0, 3], [1, -4], True)


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast(is_inside):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))

        def forward(self, x):
            with torch.autocast("cpu", enabled=is_inside or torch.is_autocast_enabled("cpu")):
                y = self.layers(x)
                return y, torch.einsum("bi,bj->ij", x, x), functional.mse_loss(y, x)

    with torch.autocast("cpu", enabled=not is_inside):
        assert_as_eager(Model(), [torch.randn(3, 4)], tolerance=3e-2)
    assert not torch.is_autocast_enabled("cpu")


def test_other_sizes_reuse_the_trace(programs):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.positions = nn.Embedding(9, 6), nn.Parameter(torch.randn(20, 6))
            self.encoder = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0, batch_first=True)

        def forward(self, tokens):
            batch, length = tokens.shape
            y = self.encoder(self.embedding(tokens) + self.positions[:length]) * torch.arange(length)[:, None]
            return functional.cross_entropy(y.view(batch * length, 6), tokens.flatten() % 6) / length**0.5 + batch

    shapes = [(3, 5), (4, 5), (2, 7), (7, 7), (3, 5)]
    assert_as_eager(Model().double(), *([torch.randint(9, shape)] for shape in shapes), dynamic=True)
    assert [len(part._templates) for part, _ in programs] == [1] * 4


def by_size(x):
    (batch, length, _), labels = x.shape, (x[..., :2] > 0).long()
    lookups = (
        x[torch.arange(batch), labels[:, 0, 0]],
        x.scatter(2, labels[..., :1], x[..., :1].cos()),
        x[:, length - 1] * 2,
    )
    joined = x[:1, :1].repeat(batch, length, 2), *(y * 2 for y in x.split([1, length - 3, 2], 1))
    padded = [functional.pad(x.mT, (2, 1), mode) for mode in ("reflect", "replicate")]
    written = x * 2
    written[:, length - 2] = x[:, 0]
    windows = functional.avg_pool1d(x.mT, 2), functional.pad(x, (0, 0, -1, 40 - length))
    return lookups, joined, padded, written, windows, (x @ x.mT).diagonal(0, 1, 2) * 2


def test_operators_that_take_a_size_reuse_the_trace(programs):
    assert_as_eager(by_size, *([real(*shape, 3)] for shape in [(4, 8), (5, 11), (7, 6)]), dynamic=True)
    assert [len(part._templates) for part, _ in programs] == [1] * 3


def counting(x, w, unused, frozen):
    return (x > 0).sum(0), ((x @ w).tanh() * frozen.detach()).square().mean(), (x * unused).detach()


@pytest.mark.parametrize("choose", [slice(None), 1])
def test_a_new_size_makes_one_program_for_a_loss_and_its_gradients(choose, monkeypatch):
    made, make = [], einjit._native.function_of
    monkeypatch.setattr(einjit._native, "function_of", lambda *arguments: made.append(0) or make(*arguments))
    function, others = lambda *inputs: counting(*inputs)[choose], (real(3, 2), real(3), real(2))
    run = compiled(function, dynamic=True)
    run(real(4, 3), *others)
    made.clear()
    inputs = real(5, 3), *others
    torch.testing.assert_close(observe(function, run, inputs), observe(function, function, inputs))
    assert len(made) == 1

    def loss(*inputs):
        return next(y for y in tree_leaves(run(*inputs)) if y.requires_grad)

    assert torch.autograd.grad(loss(*inputs), inputs, allow_unused=True)[2:] == (None, None)
    assert torch.autograd.gradgradcheck(lambda x, w: loss(x, w, *others[1:]), inputs[:2])


def filled(x, rows, flat):
    y, z = x * 2, x.sin()
    y[x[:, 0] > 0] = rows
    return y, z.index_put_((x > 0,), flat, accumulate=True)


def test_a_mask_takes_one_value_for_each_place():
    tables = [torch.arange(3.0 * rows).double().cos().view(rows, 3).requires_grad_() for rows in (2, 4, 6, 9)]
    assert_as_eager(filled, *((x, real(int((x[:, 0] > 0).sum()), 3), real(int((x > 0).sum()))) for x in tables))
    for rows in 2, 5:
        with pytest.raises(IndexError, match="out of range"):
            compiled(filled)(torch.ones(4, 3), torch.ones(rows, 3), torch.ones(12))


def test_whole_numbers_are_spaced_as_in_eager_mode(may_fall_back):
    with pytest.warns(RuntimeWarning, match="linspace"):
        assert_as_eager(lambda x: torch.linspace(x, 10, 50, dtype=torch.int64), [torch.tensor(-2.7)])


def test_a_float_that_changes_compiles_nothing(programs):
    x = real(3)
    assert_as_eager(lambda x, rate: (x / rate).softmax(0) * (1 - rate), *((x, rate) for rate in (0.5, 0.6, 0.7, 0.8)))
    assert len(programs) == 2


def test_what_einjit_is_good_at_arrives_whole(programs):
    def function(x, w):
        return torch.einsum("bi,oij,bj->bo", x, w.softmax(0), x).logsumexp(1)

    assert_as_eager(function, (real(5, 3), real(2, 3, 3)))
    lines = str(programs[0][1]).splitlines()
    assert [line.split("= ")[1].split("(")[0] for line in lines if "=" in line] == ["softmax", "einsum", "logsumexp"]


def test_axes_that_are_merged_for_a_product_are_not_copied(programs):
    def function(x, y):
        return torch.bmm(x.permute(1, 3, 0, 2).reshape(12, 2, 5), y.reshape(12, 6, 5).mT).view(3, 4, 2, 6)

    inputs = real(2, 3, 5, 4), real(3, 4, 6, 5)
    assert_as_eager(function, inputs)
    assert einjit.compile(programs[0][1], inputs).report["kernels"] == 1


@pytest.mark.parametrize("mode", ["logspace_max", "scaled_max"])
def test_stability_applies_before_the_gradient(mode):
    def likelihood(w, evidence):
        return (evidence.exp() @ w.softmax(0)).log().sum()

    w, evidence = torch.zeros(2, requires_grad=True), torch.tensor([[-500.0, -900], [-2, -2]])
    value = compiled(likelihood, options={"stability": mode})(w, evidence)
    torch.testing.assert_close(value, -502 - torch.tensor(2.0).log())
    torch.testing.assert_close(torch.autograd.grad(value, w)[0], torch.tensor([0.5, -0.5]))


@pytest.mark.parametrize("reduce", [torch.sum, torch.clone])
def test_backward_passes_of_every_kind(reduce):
    run, x, w = compiled(lambda x, w: reduce((x @ w).tanh())), real(2, 3), real(3, 2)
    assert torch.autograd.gradcheck(run, (x, w), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, (x, w))
    y = run(x, w).sum()
    y.backward(retain_graph=True)
    once = w.grad.clone()
    y.backward()
    torch.testing.assert_close(w.grad, 2 * once)
    with pytest.raises(RuntimeError, match="second"):
        y.backward()


def test_only_what_the_gradient_needs_must_stay_unchanged():
    run, w = compiled(lambda x, w: x @ w), torch.ones(2, 2)
    h = real(1, 2).float()
    h += run(h, w)
    y = run(h, w)
    h.sum().backward(retain_graph=True)
    w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_unused_result_leaves_no_gradient():
    x, y = real(2), real(2)
    compiled(lambda x, y: (x.exp(), y.exp()))(x, y)[0].sum().backward()
    assert x.grad is not None and y.grad is None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return -g


def mixed(x):
    y = functional.dropout(x.exp(), 0.5) + torch.randn_like(x)
    return Reversed.apply(y.T.sort(1).values.sin()) * y.T


def test_what_einjit_lacks_runs_in_pytorch(may_fall_back):
    with pytest.warns(RuntimeWarning, match="einjit leaves") as caught:
        assert_as_eager(mixed, [real(3, 4)], [real(3, 4)])
    names = "aten.bernoulli_, aten.randn_like, aten.sort, autograd_function_apply"
    assert [str(each.message) for each in caught if "einjit" in str(each.message)] == [
        f"einjit leaves to PyTorch: {names}"
    ]


def test_explain_shows_the_parts():
    line = mixed.__code__.co_firstlineno
    assert einjit.torch.explain(mixed, real(3, 4)).splitlines() == [
        "graph 1",
        f"  PyTorch   aten.bernoulli_ at {__file__}:{line + 1}",
        f"  PyTorch   aten.randn_like at {__file__}:{line + 1}",
        "  einjit    exp, div, mul, add",
        f"  PyTorch   aten.sort at {__file__}:{line + 2}",
        "  einjit    sin",
        f"  PyTorch   autograd_function_apply at {__file__}:{line + 2}",
        "  einjit    mul",
    ]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x.sort().values, {}, "fallback is off: aten.sort"),
        (lambda x: x[x > 0], {}, "fallback is off: a whole graph"),
        (lambda x: x * 2, {"speed": 11}, "there is no option 'speed'"),
        (lambda x: x * 2, {"stability": "firm"}, "firm"),
    ],
)
def test_errors_of_compiling(function, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message) as caught:
        compiled(function, options=options)(torch.ones(3))
    assert isinstance(caught.value.inner_exception, einjit.Error)


@pytest.mark.parametrize("index", [4, -1])
def test_a_bad_index_is_an_error_that_points_at_the_model(index):
    run = compiled(lambda table, tokens: functional.embedding(tokens, table))
    with pytest.raises(IndexError, match=r"(?s)out of range.*test_torch_backend\.py"):
        run(torch.ones(4, 2), torch.tensor([index]))


def test_a_failed_factorization_is_an_error():
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        compiled(torch.linalg.cholesky)(-torch.eye(2))
