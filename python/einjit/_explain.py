"""What `explain` returns: strings that a notebook shows as a reader wants them."""

from typing import Any


class Listing(str):
    """Lines of text, shown without quotes and escapes."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Picture(str):
    """An SVG document, shown as the picture."""

    __slots__ = ()

    def _repr_svg_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<an SVG picture of {len(self)} characters>")
