"""What gets timed: einsums from JSON files, and programs from folders of `.ein` files."""

from __future__ import annotations

import ast
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

BUNDLED = Path(__file__).parent.parent
NUMPY_TYPES = {"bool": "bool", "c64": "complex64", "c128": "complex128"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind, widths in (("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)), ("float", (16, 32, 64)))
    for bits in widths
}
_DECLARATION = re.compile(r"\s*(?P<role>input|param|const)\s+(?P<name>\w+)\s*:\s*(?P<type>\w+)\[(?P<extents>.*?)\]")


@dataclass(frozen=True)
class Input:
    """One argument of a workload, with the method of `numpy.random.Generator` that fills it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    distribution: str = "normal"
    parameters: tuple[float, ...] = (0, 1)

    def draw(self, random: np.random.Generator) -> np.ndarray:
        def real() -> Any:
            return getattr(random, self.distribution)(*self.parameters, size=self.shape)

        return np.array(real() + 1j * real() if "complex" in self.dtype else real(), self.dtype)


@dataclass(frozen=True)
class Einsum:
    """One contraction. With a `path`, every engine follows it."""

    name: str
    inputs: list[Input]
    subscripts: str
    path: list[tuple[int, ...]] | None = None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [each.shape for each in self.inputs]


@dataclass(frozen=True)
class Program:
    """A `.ein` program, as text for einjit and as Python statements for the peers."""

    name: str
    inputs: list[Input]
    text: str
    constants: dict[str, np.ndarray]
    statements: list[str]
    gradients: list[str] = field(default_factory=list)


Workload = Einsum | Program


def bundled_suites() -> list[str]:
    return [*sorted(file.stem for file in BUNDLED.glob("suites/*.json")), "programs"]


def load(suite: str) -> list[Workload]:
    """Reads a bundled suite by name, or a JSON file, a `.ein` file or a folder of `.ein` files by path."""
    place = Path(suite)
    if suite in bundled_suites():
        place = BUNDLED / ("programs" if suite == "programs" else f"suites/{suite}.json")
    if place.is_dir():
        return [workload for file in sorted(place.glob("*.ein")) for workload in _read_program(file)]
    if place.suffix == ".ein":
        return list(_read_program(place))
    return [_read_einsum(entry) for entry in json.loads(place.read_text("utf-8"))]


def _read_einsum(entry: dict[str, Any]) -> Einsum:
    scale = entry.get("scale")
    fill: tuple[str, tuple[float, ...]] = ("uniform", (scale / 2, scale * 3 / 2)) if scale else ("normal", (0, 1))
    inputs = [Input(f"x{n}", entry["dtype"], tuple(shape), *fill) for n, shape in enumerate(entry["shapes"])]
    return Einsum(entry["id"], inputs, entry["subscripts"], [tuple(step) for step in entry.get("path", [])] or None)


def _read_program(file: Path) -> list[Program]:
    text = file.read_text("utf-8")
    inputs, constants, statements, gradients = [], {}, [], []
    for line in text.splitlines():
        code, _, comment = (part.strip() for part in line.partition("#"))
        declared = _DECLARATION.match(code)
        if comment.startswith("grad:"):
            gradients = comment.removeprefix("grad:").replace(",", " ").split()
        if not declared:
            statements.append(re.sub(r"^output\s+(.*)", r"return [\1]", code))
            continue
        dtype = NUMPY_TYPES[declared["type"]]
        shape = tuple(int(extent) for extent in declared["extents"].replace(",", " ").split())
        if declared["role"] == "const":
            values = ast.literal_eval(code.partition("=")[2].strip())
            constants[declared["name"]] = np.array(values, dtype).reshape(shape)
        elif drawn := re.fullmatch(r"~\s*(\w+)\((.*)\)", comment):
            inputs.append(Input(declared["name"], dtype, shape, drawn[1], tuple(ast.literal_eval(f"[{drawn[2]}]"))))
        else:
            inputs.append(Input(declared["name"], dtype, shape))
    variants = [(file.stem, []), (f"{file.stem}+grad", gradients)] if gradients else [(file.stem, [])]
    return [Program(name, inputs, text, constants, statements, wanted) for name, wanted in variants]
