"""Guards whatever a function can read while it is traced.

Python says which code starts to run, and that code says which names it loads. Before it runs, those names are followed
from its globals and cells and from every object that has been reached so far, and each step on the way gets a guard.
"""

import array
import contextlib
import gc
import random
import sys
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from itertools import chain
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType, TracebackType
from typing import Any, Self

import numpy as np

from .._native import Guards
from . import watch
from .bytecode import Names, names_in, reflected_by
from .contents import Contents
from .locations import Span
from .trees import is_library

_ABSENT = object()
_ATOMS = frozenset([bool, int, float, complex, str, bytes, type(None), range, CodeType, FrameType, TracebackType])
# These give something new each time.
_VOLATILE_MODULES = ("numpy.random", "random", "secrets", "time", "uuid", "os.environ", "os.getenv", "os.urandom")


class State:
    """Watches the code that runs inside a `with` block."""

    def __init__(self, guards: Guards, roots: list[Any]) -> None:
        self._guards = guards
        self._contents = Contents(guards)
        self.reached: dict[int, Any] = {}
        """By `id`."""
        self._pending: list[tuple[Any, str | None]] = [(root, None) for root in roots]
        self._visited: set[tuple[int, str | None]] = set()
        self._followed: set[tuple[int, str]] = set()
        self._owners: list[tuple[Any, Mapping[str, Any]]] = []
        self._attributes: set[str] = set()
        self._is_reflective = False
        """Whether any attribute of any object may have been read."""
        self._opened: dict[int, Any] = {}
        """The objects of which any attribute may have been read."""
        self._reflected: dict[int, list[str]] = {}
        self._started: dict[int, CodeType] = {}
        self._scripts: list[tuple[Names, dict[str, Any]]] = []
        """Of the user's code that has run."""
        self._closures: set[int] = set()
        """The code whose cells are guarded, or are made during the trace."""
        self._needed_closures: set[int] = set()
        self._walk()

    def __enter__(self) -> Self:
        self._outer = watch.replace((*watch.thread.watchers, self._on_call))
        self._gaps = watch.thread.gaps
        return self

    def __exit__(self, *_: object) -> None:
        watch.replace(self._outer)
        self._guards.is_volatile |= watch.thread.gaps != self._gaps

    def use(self, operand: Any, site: Span | None) -> None:
        if isinstance(operand, np.ndarray | np.generic):
            self._contents.use(operand, site)

    def finish(self) -> None:
        for names, namespace in self._scripts:
            package = str(namespace.get("__package__"))
            for name in names.modules:
                self._pending += [(sys.modules.get(each), None) for each in (name, f"{package}.{name}".rstrip("."))]
        self._walk()
        scripts = [names for names, _ in self._scripts]
        read = {name for _, name in self._followed}
        is_self_changing = any(not read.isdisjoint(names.updated) for names in scripts)
        self._guards.is_volatile |= is_self_changing or not self._needed_closures <= self._closures
        is_open = any(id(owner) in self._opened and not _is_library_module(owner) for owner, _ in self._owners)
        self._contents.finish(scripts, self._is_reflective or is_open)

    def _on_call(self, frame: FrameType) -> None:
        if id(frame.f_code) not in self._started:
            self._start(frame)
        for variable in self._reflected.get(id(frame.f_code), ()):
            self._open(frame.f_locals.get(variable, frame.f_globals.get(variable)))

    def _start(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if not is_library(module):
            names = names_in(code)
            self._scripts.append((names, frame.f_globals))
            self._closures |= names.inner - {id(code)}
            self._needed_closures.update([id(code)] if code.co_freevars else [])
            every = {"globals", "eval"} & names.globals
            for name in list(frame.f_globals) if every else names.globals:
                self._follow(frame.f_globals, frame.f_globals, name)
            reflected = reflected_by(code)
            self._reflected[id(code)] = reflected or []
            # Python itself looks up `__call__` and its like.
            self._learn(names.attributes | {code.co_name}, reflected is None)
        else:
            # A library's method counts once it runs on the user's state, as those of `torch.nn.Module` do.
            if id(frame.f_locals.get("self")) not in self.reached:
                return
            self._learn(names_in(code).attributes | names_in(code).strings, False)
        self._started[id(code)] = code

    def _learn(self, attributes: set[str], is_reflective: bool) -> None:
        new = attributes - self._attributes
        self._attributes |= new
        is_now_reflective = is_reflective and not self._is_reflective
        self._is_reflective |= is_reflective
        for owner, namespace in self._owners if new or is_now_reflective else ():
            self._search(owner, namespace, new)
        self._walk()

    def _open(self, value: Any) -> None:
        if id(value) in self._opened:
            return
        self._guards.is_volatile |= isinstance(value, ModuleType) and value.__name__ in _VOLATILE_MODULES
        classes = (value if isinstance(value, type) else type(value)).__mro__
        holders = {id(each): each for each in (value, *classes)}
        self._opened |= holders
        for owner, namespace in list(self._owners):
            if id(owner) in holders:
                self._search(owner, namespace, set())
        self._walk()

    def _search(self, owner: Any, namespace: Mapping[str, Any], names: set[str]) -> None:
        if _is_library_module(owner):
            is_used = owner.__name__ in _VOLATILE_MODULES and not names.isdisjoint(namespace)
            self._guards.is_volatile |= is_used or any(
                f"{owner.__name__}.{name}" in _VOLATILE_MODULES for name in names
            )
            return
        is_open = id(owner) in self._opened or (self._is_reflective and not isinstance(owner, FunctionType))
        every = [name for name in namespace if not str(name).startswith("__")] if is_open else []
        for name in chain(namespace.keys() & names, every):
            self._follow(owner, namespace, name)

    def _follow(self, owner: Any, namespace: Mapping[str, Any], name: str) -> None:
        if (id(owner), name) in self._followed:
            return
        self._followed.add((id(owner), name))
        if isinstance(namespace.get(name), MemberDescriptorType) and not isinstance(owner, type):
            value = self._guards.same(partial(getattr, owner, name, _ABSENT))
        elif type(namespace) is dict:
            value = self._guards.item(namespace, name)
        else:
            value = self._guards.same(partial(namespace.get, name, _ABSENT))
        self._pending.append((value, name))

    def _walk(self) -> None:
        while self._pending:
            value, name = self._pending.pop()
            if type(value) in _ATOMS or value is _ABSENT or (id(value), name) in self._visited:
                continue
            self._visited.add((id(value), name))
            is_new = id(value) not in self.reached
            self.reached[id(value)] = value
            if isinstance(value, np.ndarray | np.generic):
                self._contents.reach(value, name)
            elif isinstance(value, dict | list | tuple | set | frozenset | deque):
                self._visit_items(value, name, is_new)
            if is_new and not isinstance(value, np.ndarray | np.generic):
                self._visit(value)

    def _visit_items(self, container: Any, name: str | None, is_new: bool) -> None:
        """An item goes by the name of its container."""
        views = (dict.keys(container), dict.values(container)) if isinstance(container, dict) else (container,)
        items = list(chain(*views))
        self._pending += [(item, name) for item in items if type(item) not in _ATOMS]
        if is_new and not isinstance(container, tuple | frozenset):
            if items:
                self._guards.equal(partial(_identities, views, items))
            else:
                self._guards.length(container)

    def _visit(self, value: Any) -> None:
        kind, guards = type(value), self._guards
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            self._add_owner(value, vars(value))
        elif isinstance(value, type):
            self._pending += [(base, None) for base in value.__bases__]
            if not is_library(value.__module__):
                guards.length(vars(value))
                self._add_owner(value, vars(value))
        elif isinstance(value, Iterator | random.Random) or kind.__module__.startswith("numpy.random"):
            guards.is_volatile = True
        elif isinstance(value, bytearray | array.array | memoryview):
            guards.equal(partial(bytes, value))
        elif isinstance(value, ContextVar | weakref.ref):
            read = partial(value.get, None) if isinstance(value, ContextVar) else value
            self._pending.append((guards.same(read), None))
        elif kind.__module__.startswith("einjit") or (is_library(kind.__module__) and hasattr(kind, "dtype")):
            self._pending.append((getattr(value, "__dict__", {}).get("__wrapped__"), None))
        else:
            self._visit_instance(value)

    def _visit_function(self, function: FunctionType) -> None:
        code, is_users = function.__code__, not is_library(function.__globals__.get("__name__"))
        self._closures.add(id(code))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            # A cell may be empty.
            with contextlib.suppress(ValueError):
                if is_users and name in names_in(code).cells:
                    self._followed.add((id(cell), name))
                    self._pending.append((self._guards.attribute(cell, "cell_contents"), name))
                elif not is_users and callable(cell.cell_contents):
                    # A library's decorator.
                    self._pending.append((cell.cell_contents, None))
        if is_users:
            for name in "__code__", "__defaults__", "__kwdefaults__":
                if getattr(function, name) is not None:
                    self._pending.append((self._guards.attribute(function, name), None))
            self._add_owner(function, vars(function))

    def _visit_instance(self, instance: Any) -> None:
        kind = type(instance)
        self._pending.append((kind, None))
        if kind.__module__ in ("builtins", "functools") and not isinstance(instance, dict | list | tuple | set):
            # What a method, a property, a partial or a cache holds.
            self._pending += [(part, None) for part in gc.get_referents(instance)]
        slots = {
            name: member
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        }
        if slots:
            self._add_owner(instance, slots)
        if kind.__dictoffset__ or kind.__module__ == "_thread":
            with contextlib.suppress(AttributeError):
                namespace = self._guards.attribute(instance, "__dict__")
                self._guards.same(partial(type, instance))
                # A new attribute may hide one of the class.
                self._guards.length(namespace)
                self._add_owner(instance, namespace)

    def _add_owner(self, owner: Any, namespace: Mapping[str, Any]) -> None:
        self._owners.append((owner, namespace))
        self._search(owner, namespace, self._attributes)


def _is_library_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and is_library(value.__name__)


def _identities(views: tuple[Any, ...], _held: list[Any]) -> list[int]:
    """While the items that were there are `_held`, no other object can take the `id` of one."""
    return [*map(id, chain(*views))]
