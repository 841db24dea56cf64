"""A few of PyTorch's own samples for each operator that the table claims. `operator_samples.py` runs them all."""

import contextlib

import pytest
import torch
from operator_samples import (
    CLAIMED,
    DTYPES,
    LeftToPyTorchError,
    cases,
    check,
    check_other_sizes,
    operators,
    through_jit,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("number", "name"), list(enumerate(CLAIMED)), ids=list(CLAIMED))
def test_the_backend_agrees_with_eager_mode(number, name):
    if name not in operators():
        pytest.skip("this version of PyTorch has no samples for it")
    dtypes = [dtype for dtype in DTYPES if dtype in operators()[name].supported_dtypes("cpu")]
    # Two samples in the first type, and one in another.
    for case in [*cases(name, dtypes[:1], 2), *cases(name, [dtypes[number % len(dtypes)]], 1)]:
        with contextlib.suppress(*[LeftToPyTorchError] * CLAIMED[name]):
            check(*case)


@pytest.mark.parametrize(
    "name",
    [
        *("add", "amax", "cat", "clamp", "cummax", "diagonal", "einsum", "expand", "index_put", "logsumexp", "matmul"),
        *("max.reduction_with_dim", "scatter_add", "split", "squeeze", "unfold", "var", "view", "where"),
        *("nn.functional.conv2d", "nn.functional.cross_entropy", "nn.functional.layer_norm"),
    ],
)
def test_traced_tensors_agree_with_eager_mode(name):
    for case in cases(name, [torch.float64], 3):
        check(*case, through_jit)


@pytest.mark.parametrize(
    "name",
    [
        "cat",
        "diagonal",
        "flip",
        "gather",
        "matmul",
        "cumsum",
        "var",
        "nn.functional.conv1d",
        "nn.functional.pad.reflect",
    ],
)
def test_a_graph_with_symbolic_sizes_serves_longer_tensors(name):
    assert sum(check_other_sizes(*case) for case in cases(name, [torch.float64], 3)) > 0
