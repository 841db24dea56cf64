"""The package's modules import each other in one direction only."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import einjit


def import_graph(package: Path) -> dict[str, set[str]]:
    """Each module, and the modules that its import statements name, wherever in the file they stand."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts): file
        for file in (*package.rglob("*.py"), *package.rglob("*.pyi"))
    }
    graph = {name.removesuffix(".__init__"): set() for name in files}
    for name, file in files.items():
        imported = graph[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names} & graph.keys()
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                # `from a import b` names the module `a.b` if there is one, and otherwise `a`.
                members = [f"{source}.{alias.name}" for alias in node.names]
                imported |= {member if member in graph else source for member in members} & graph.keys()
    return graph


def test_no_imports_form_a_circle() -> None:
    graph = import_graph(Path(einjit.__file__).parent)
    assert {"einjit._native", "einjit._frameworks"} <= graph["einjit._tracing.trace"]
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "closing",
    [
        "if TYPE_CHECKING:\n    from ..first import name",
        "def late():\n    from .. import first",
        "from .. import name",
        "import package",
    ],
)
def test_each_kind_of_import_can_close_a_circle(closing: str, tmp_path: Path) -> None:
    package = tmp_path / "package"
    (package / "inner").mkdir(parents=True)
    (package / "__init__.py").write_text("from .first import name")
    (package / "first.py").write_text("from .inner.second import name")
    TopologicalSorter(import_graph(package)).prepare()
    (package / "inner/second.py").write_text(closing)
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(package)).prepare()
