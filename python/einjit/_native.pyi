import builtins
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._progress import Progress

__all__ = [
    "Builder",
    "Compiled",
    "ContractExpression",
    "Function",
    "Location",
    "Program",
    "Schedule",
    "Slices",
    "Value",
    "__version__",
    "check_backend",
    "compile",
    "compile_for_types",
    "compiled_recipe",
    "contract",
    "digest",
    "einsum",
    "einsum_function",
    "explain",
    "explicit_subscripts",
    "expression",
    "expression_recipe",
    "find_openmp",
    "find_path",
    "main",
    "may_fall_back",
    "offer_to_xla",
    "xla_handler",
]
__version__: str

_Stage: TypeAlias = Literal["ir", "plan", "json", "svg", "clif", "asm", "cuda", "ptx"]
_Types: TypeAlias = Sequence[tuple[str, Sequence[int]]]

@final
class Program:
    @staticmethod
    def parse(text: str) -> Program: ...
    def stabilize(self, mode: str) -> Program: ...
    def value_and_grad(self, names: Sequence[str]) -> Program: ...
    def forward_backward(
        self, names: Sequence[str], inputs: Sequence[ArrayLike] | None = None
    ) -> tuple[Program, Program]: ...
    @property
    def input_names(self) -> list[str]: ...
    @property
    def output_names(self) -> list[str]: ...
    def __eq__(self, other: object, /) -> bool: ...
    __hash__: ClassVar[None]  # type: ignore[assignment]

@final
class Compiled:
    def __call__(self, inputs: Sequence[ArrayLike], *, progress: Progress = None) -> Any: ...
    @property
    def report(self) -> dict[str, Any]: ...
    def explain(self, emit: _Stage = "plan") -> str: ...

@final
class ContractExpression:
    def __call__(self, *arrays: ArrayLike, out: NDArray[Any] | None = None, progress: Progress = None) -> Any: ...
    @property
    def path(self) -> list[list[int]]: ...
    def slices(self, dtype: DTypeLike) -> Slices: ...
    def run_slice(
        self, slice: Mapping[str, Sequence[int]], *arrays: ArrayLike, progress: Progress = None
    ) -> tuple[tuple[builtins.slice, ...], NDArray[Any]]: ...
    def explain(self, dtype: DTypeLike, emit: _Stage = "plan") -> str: ...
    @property
    def _held(self) -> dict[int, Any] | None: ...
    def _constant_dtypes(self) -> list[str]: ...
    def _contraction(self) -> tuple[str, list[list[int]], str]: ...
    def _function(self, types: _Types, dtype: str | None = None) -> Function: ...

@final
class Slices:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> dict[str, list[int]]: ...
    def __iter__(self) -> Iterator[dict[str, list[int]]]: ...

def einsum(
    *operands: Any,
    out: NDArray[Any] | None = None,
    dtype: Any = None,
    order: Literal["C", "F", "A", "K"] | None = "K",
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "safe",
    optimize: Any = False,
    semiring: Literal["sum", "log", "max"] = "sum",
) -> Any: ...
def compile(
    program: Program,
    inputs: Sequence[ArrayLike],
    backend: str | None = None,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    fallback: bool = True,
    threads: int | None = None,
    memory_limit: int | None = None,
) -> Compiled: ...
def explain(
    program: Program,
    inputs: Sequence[ArrayLike] | None,
    emit: str,
    threads: int | None,
    memory_limit: int | None,
) -> str: ...

# For the package's own modules.
def digest(elements: Any) -> int: ...

@final
class Location:
    def __new__(cls, file: str, first_line: int, lines: str, start: int, end: int) -> Location: ...
    def locate(self, message: str) -> str: ...

@final
class Value:
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

@final
class Builder:
    def __new__(cls) -> Builder: ...
    def set_location(self, location: Location | None) -> None: ...
    def declare(self, name: str, dtype: str, shape: Sequence[int], is_param: bool) -> Value: ...
    def constant(self, dtype: str, shape: Sequence[int], elements: bytes) -> Value: ...
    def apply(self, name: str, *arguments: Any) -> Value: ...
    def inline(self, program: Program, inputs: Sequence[Value]) -> list[Value]: ...
    def finish(self, outputs: Sequence[Value]) -> Program: ...

@final
class Function:
    def run(self, capsules: list[Any], progress: Progress, openmp: bool, stream: int | None) -> list[Any]: ...
    def output_types(self, inputs: _Types) -> list[tuple[str, list[int]]]: ...
    def pullback(self, wanted: Sequence[bool]) -> tuple[Function, int, list[int], list[int]]: ...
    def backward(self, wanted: Sequence[bool], seeded: Sequence[bool]) -> tuple[Function | None, list[bool]]: ...
    def sources(self) -> list[list[int]]: ...
    def part(self, chosen: Sequence[bool]) -> Function: ...
    def program(self) -> Program: ...
    def identity(self) -> str: ...

def einsum_function(
    subscripts: str, types: _Types, semiring: str, dtype: str | None, path: Sequence[Sequence[int]] | None
) -> Function: ...
def find_openmp(path: str) -> None: ...
def offer_to_xla(key: str, function: Function) -> None: ...
def xla_handler() -> Any: ...
def contract(
    subscripts: str,
    arrays: list[NDArray[Any]],
    semiring: str,
    dtype: np.dtype[Any] | None,
    column_major: bool,
    path: list[list[int]] | None,
    out: NDArray[Any] | None,
) -> Any: ...
def expression(
    subscripts: str,
    shapes: list[list[int]],
    constants: dict[int, tuple[NDArray[Any], str]],
    held: dict[int, Any] | None,
    semiring: str,
    path: list[list[int]] | None,
    memory_limit: int | None,
    threads: int | None,
) -> ContractExpression: ...
def find_path(
    subscripts: str,
    shapes: list[list[int]],
    given: list[list[int]] | None,
    search: tuple[float, int, int | None, str] | None,
    max_elements: int | None,
    constants: list[int],
    progress: Progress,
) -> tuple[list[list[int]], dict[str, Any]]: ...
def main(arguments: list[str]) -> int: ...
def explicit_subscripts(subscripts: str, ranks: list[int]) -> tuple[list[str], str]: ...
def compile_for_types(
    program: Program,
    types: list[tuple[str, list[int]]],
    backend: str | None,
    device: str,
    fallback: bool,
    threads: int | None,
    memory_limit: int | None,
) -> Compiled: ...
def compiled_recipe(run: Compiled) -> tuple[Program, list[tuple[str, list[int]]], dict[str, Any]]: ...
def expression_recipe(
    expression: ContractExpression,
) -> tuple[str, list[list[int]], dict[int, tuple[NDArray[Any], str]], dict[str, Any]]: ...
def may_fall_back(
    backend: str | None, device: str, fallback: bool, threads: int | None, memory_limit: int | None
) -> bool: ...
def check_backend(
    name: str,
    compile: Callable[..., Any] | None,
    tolerances: tuple[float, float],
    dtypes: list[str],
    modes: list[str] | None,
    gradients: bool,
) -> tuple[int, list[str]]: ...

@final
class Schedule:
    def __new__(cls, program: Program, types: Sequence[tuple[str, list[int]]]) -> Schedule: ...
    @property
    def program(self) -> Program: ...
    @property
    def outputs(self) -> list[int]: ...
    @property
    def costs(self) -> tuple[int, int]: ...
    @property
    def unprotected(self) -> list[str]: ...
    def plain(self) -> Schedule: ...
    def steps(self) -> list[tuple[int, str, list[int], tuple[Any, ...], tuple[str, list[int]], list[int]]]: ...
    def locate(self, number: int, message: str) -> str: ...
