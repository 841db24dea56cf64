"""An argument of the wrong type gets an einjit error that names it."""

from typing import Any

import numpy as np
import pytest
import torch

import einjit

X = np.ones((2, 2))
PROGRAM = einjit.Program.parse("input x: f64[2, 2]\noutput sum(x)")
EXPRESSION = einjit.contract_expression("ij->", X.shape)
LIMITS = "threads memory_limit"

# Each function, the arguments of a good call, and its other keywords. An error must say the key.
CALLS = [
    (
        einjit.einsum,
        {"subscripts": "ij,jk", "operand 0": X, "operand 1": X},
        "out dtype order casting optimize semiring",
    ),
    (einjit.einsum, {"subscripts": "ij,jk", "operand 0": torch.ones(2, 2), "operand 1": X}, "dtype optimize semiring"),
    (einjit.tensordot, {"operand 0": X, "operand 1": X}, "axes"),
    (einjit.transpose, {"operand 0": X}, "axes"),
    (
        einjit.contract_path,
        {"subscripts": "ij", "operand 0": X},
        "optimize seconds seed threads objective max_elements constants progress",
    ),
    (einjit.contract_expression, {"subscripts": "ij", "operand 0": (2, 2)}, f"optimize constants semiring {LIMITS}"),
    (EXPRESSION, {"operand 0": X}, "out progress"),
    (EXPRESSION.slices, {"dtype": float}, ""),
    (EXPRESSION.slices(float).__getitem__, {"index": 0}, ""),
    (EXPRESSION.run_slice, {"slice": {}, "operand 0": X}, "progress"),
    (EXPRESSION.explain, {"dtype": float}, "emit"),
    (einjit.compile, {"program": PROGRAM, "inputs": [X]}, f"backend device fallback {LIMITS}"),
    (einjit.compile, {"program": PROGRAM, "inputs": [X], "backend": "numpy"}, f"device fallback {LIMITS}"),
    (einjit.compile(PROGRAM, [X]), {"inputs": [X]}, "progress"),
    (einjit.compile(PROGRAM, [X]).explain, {}, "emit"),
    (einjit.compile(PROGRAM, [X], "numpy").explain, {"emit": "ir"}, ""),
    (einjit.explain, {"program": PROGRAM}, f"inputs emit {LIMITS}"),
    (einjit.Program.parse, {"text": str(PROGRAM)}, ""),
    (PROGRAM.stabilize, {"mode": "unstable"}, ""),
    (PROGRAM.value_and_grad, {"names": ["x"]}, ""),
    (PROGRAM.forward_backward, {"names": ["x"]}, "inputs"),
    (einjit.check_backend, {"name": "numpy"}, "rtol atol dtypes modes gradients"),
    (einjit.array, {"operand 0": X}, ""),
]


@pytest.mark.parametrize("wrong", [object(), {2.5}, {"a": None}], ids=["object", "set", "dict"])
@pytest.mark.parametrize(("function", "good", "keywords"), CALLS)
def test_the_error_names_the_argument(function: Any, good: Any, keywords: Any, wrong: Any) -> None:
    for name in [*good, *keywords.split()]:
        if isinstance(wrong, dict) and name in ("dtype", "dtypes", "modes"):
            continue  # It is read as a structured dtype, or as a list of names.
        with pytest.raises(einjit.Error, match=name.replace("optimize", "optimize|path")):
            if name in good:
                function(*(good | {name: wrong}).values())
            else:
                function(*good.values(), **{name: wrong})


@pytest.mark.parametrize(
    "options", [{"memory_limit": "max_input"}, {"memory_limit": np.nan}, {"threads": 2.5}, {"semiring": None}]
)
def test_near_misses(options: Any) -> None:
    with pytest.raises(einjit.Error, match=next(iter(options))):
        einjit.contract_expression("ij", X.shape, **options)


def test_none_is_no_dtype() -> None:
    for method in EXPRESSION.slices, EXPRESSION.explain:
        with pytest.raises(einjit.DTypeError, match="dtype None"):
            method(None)
