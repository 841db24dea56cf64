"""Prints the manual's list of what works on traced arrays."""

from . import dispatch
from .table import SECTIONS, rows


def markdown() -> str:
    lines = ["| Kind | Names |", "|---|---|"]
    for module, heading in SECTIONS.items():
        keys = [key for key, row in rows().items() if row.section == module.lstrip(".")]
        lines.append(_line(heading, [key for key in keys if not key.startswith("ndarray.")]))
    lines.append(_line("Methods", list(dispatch.METHODS)))
    lines.append(_line("Attributes", [*dispatch.ATTRIBUTES, "T", "device", "dtype", "mT", "ndim", "shape", "size"]))
    return "\n".join(lines) + "\n"


def _line(heading: str, keys: list[str]) -> str:
    names = sorted(key.rpartition(".")[2] for key in keys)
    return f"| {heading} | `{'`, `'.join(names)}` |"


if __name__ == "__main__":
    print(markdown(), end="")
