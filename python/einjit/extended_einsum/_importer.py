"""Expressions and rich programs as einjit programs, without extended-einsum's lowering."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from extended_einsum.interface.tensor_expression import Parameter, TensorExpression

import einjit

from .._tracing.dialects import NumPyDialect
from .._tracing.locations import enter
from .._tracing.trace import Trace

# Each takes the operands, and then the operator's `raw_extra_arguments`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "1/": lambda x: 1 / x,
    "concat": lambda *arguments: einjit.concat(arguments[:-1], arguments[-1]),
    "cos": einjit.cos,
    "einsum": lambda *arguments: einjit.einsum(arguments[-1], *arguments[:-1]),
    "exp": einjit.exp,
    "log": einjit.log,
    "select": einjit.select,
    "sin": einjit.sin,
    "slice": einjit.slice,
    "softmax": einjit.softmax,
    "sqrt": einjit.sqrt,
    "stack": lambda *arguments: einjit.stack(arguments[:-1], arguments[-1]),
    "take": einjit.take,
    "tan": einjit.tan,
}

# An operator, and the positions of its operands among the inputs and the results before it.
_Step = tuple[Any, Sequence[int]]


def import_expression(expression: Any, *, stability: str = "unstable") -> tuple[einjit.Program, list[Any]]:
    """Returns the program that computes `expression`, and the arrays in it, which are that program's inputs.

    The inputs are named `x0`, `x1` and so on, in the order of `extract_program`. Each `Parameter` is a `param`.
    """
    leaves, nodes = _flatten(expression)
    positions = {id(node): at for at, node in enumerate(leaves + nodes)}
    steps = [(node.operator, [positions[id(argument)] for argument in node.arguments]) for node in nodes]
    params = {at for at, leaf in enumerate(leaves) if isinstance(leaf, Parameter)}
    inputs = [_unwrap(leaf) for leaf in leaves]
    return _build(steps, inputs, params).stabilize(stability), inputs


def import_program(program: Any, inputs: Sequence[Any], *, stability: str | None = None) -> einjit.Program:
    """Returns the einjit program for a `RichProgram`, with the types and shapes of `inputs`, wrapped or not.

    `stability` is the rich program's own mode by default.
    """
    if len(inputs) != program.n_inputs:
        raise einjit.InputError(f"the program takes {program.n_inputs} inputs, but got {len(inputs)}")
    steps = [(instruction.operator, instruction.argument_ssa_ids) for instruction in program.instructions]
    imported = _build(steps, [_unwrap(x) for x in inputs], program.parameter_indices)
    return imported.stabilize(stability or program.stability_mode)


def _flatten(root: Any) -> tuple[list[Any], list[Any]]:
    """The leaves and the operations, each after its arguments. `extract_program` would recurse on a long chain."""
    leaves, nodes, seen, pending = [], [], set(), [(root, False)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            nodes.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, TensorExpression):
                pending += [(node, True), *((argument, False) for argument in reversed(node.arguments))]
            else:
                leaves.append(node)
    return leaves, nodes


def _unwrap(leaf: Any) -> Any:
    leaf = leaf.array if isinstance(leaf, Parameter) else leaf
    array = getattr(leaf, "backend_array", leaf)
    if not hasattr(array, "dtype"):
        raise einjit.DTypeError(f"expected an expression or an array, not a {type(array).__name__}")
    return array


def _build(steps: Sequence[_Step], inputs: list[Any], params: Collection[int]) -> einjit.Program:
    with Trace(NumPyDialect()) as trace:
        values = [trace.declare(x, f"x{at}", at in params) for at, x in enumerate(inputs)]
        for rich, operands in steps:
            if rich.name not in _OPERATIONS:
                raise einjit.UnsupportedError(f"einjit cannot import the operator {rich.name!r}")
            values.append(enter(_OPERATIONS[rich.name], *(values[at] for at in operands), *rich.raw_extra_arguments))
    return trace.finish(values[-1:]).program
