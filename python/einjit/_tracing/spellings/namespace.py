"""What `__array_namespace__` gives: the table under the names of the array API standard."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..._errors import InputError
from .. import operations as ops
from ..locations import called
from ..trees import is_array
from . import dispatch
from .table import rows

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ("bool", *_INTEGERS, "float32", "float64", "complex64", "complex128")


class _Namespace(ModuleType):
    """Its functions give traced arrays even for plain arguments. Those of NumPy that have no row say why."""

    def __init__(self, prefix: str, plain: Any, **members: Any) -> None:
        super().__init__(f"einjit.array_api.{prefix}".rstrip("."))
        vars(self).update(members, _prefix=prefix, _plain=plain)

    def __getattr__(self, name: str) -> Any:
        key, plain = self._prefix + name, None if name.startswith("_") else getattr(self._plain, name, None)
        if key not in rows() and (not callable(plain) or isinstance(plain, type)):
            if plain is None or isinstance(plain, ModuleType):
                raise AttributeError(f"the namespace of traced arrays has no {key!r}")
            return plain
        function = _function(key, plain)
        function.__name__ = function.__qualname__ = name
        vars(self)[name] = function
        return function

    def __dir__(self) -> list[str]:
        own = (key.removeprefix(self._prefix) for key in rows() if key.startswith(self._prefix))
        ufuncs = (name for name in dir(self._plain) if isinstance(vars(self._plain).get(name), np.ufunc))
        return sorted({*vars(self), *(name for name in own if "." not in name), *ufuncs})


def _function(key: str, plain: Any) -> Callable[..., Any]:
    def name() -> str:
        spelled, found = called()
        return spelled if found is function else f"xp.{key}"

    def function(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(plain, np.ufunc):
            return dispatch.call(key, name, args, kwargs)
        outs = {"out": args[plain.nin :]} if args[plain.nin :] else {}
        return dispatch.call_ufunc(plain, "__call__", args[: plain.nin], kwargs | outs, name)

    if isinstance(plain, np.ufunc):
        vars(function).update({method: getattr(plain, method) for method in ("accumulate", "at", "outer", "reduce")})
    return function


class _Inspection:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu",)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        dtypes = self.dtypes(device=device)
        names = {"real floating": "float64", "complex floating": "complex128", "integral": "int64", "indexing": "int64"}
        return {kind: dtypes[name] for kind, name in names.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        if device not in (None, "cpu"):
            raise InputError(f"traced arrays have the one device 'cpu', not {device!r}")
        return {name: np.dtype(name) for name in _DTYPES if kind is None or np.isdtype(np.dtype(name), kind)}


def _limits(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def limits(type: Any, /) -> Any:
        return function(ops.dtype_of(type) if is_array(type) else type)

    return limits


ARRAY_API = _Namespace(
    "",
    np,
    __array_api_version__=VERSIONS[-1],
    __array_namespace_info__=_Inspection,
    linalg=_Namespace("linalg.", np.linalg),
    special=_Namespace("special.", None),
    fft=_Namespace("fft.", np.fft),
    newaxis=None,
    finfo=_limits(np.finfo),
    iinfo=_limits(np.iinfo),
    **{name: getattr(math, name) for name in ("e", "inf", "nan", "pi")},
    **{name: getattr(np, name) for name in (*_DTYPES, "isdtype", "issubdtype", "promote_types", "broadcast_shapes")},
)
