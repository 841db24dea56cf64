"""Tells this thread's watchers of each frame that starts to run.

`sys.monitoring` can pass over the code that never matters, which makes tracing three times as fast. `sys.settrace`
serves on Python 3.11, and if other tools have taken the free places.
"""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .trees import is_library

Watchers = tuple[Callable[[FrameType], None], ...]

# The others are meant for debuggers, coverage tools, profilers and optimizers.
_FREE_TOOLS = (4, 3)
_monitoring: Any = getattr(sys, "monitoring", None)
_monitored_threads: set[int] = set()
_lock = threading.RLock()


class _Thread(threading.local):
    watchers: Watchers = ()
    other_hook: Any = None
    """A debugger's or a coverage tool's."""
    gaps = 0
    """How often another tool has been found to have switched the watch off."""


thread = _Thread()


def replace(watchers: Watchers) -> Watchers:
    """Gives those that were watching."""
    old, thread.watchers = thread.watchers, watchers
    with _lock:
        was_on = (_switch_hook if _tool() is None else _switch_monitoring)(bool(watchers))
    thread.gaps += bool(old) and not was_on
    return old


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _monitored_threads.intersection_update([threading.get_ident()])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


@functools.cache
def _tool() -> int | None:
    tool = next((each for each in _FREE_TOOLS if _monitoring and _monitoring.get_tool(each) is None), None)
    if tool is not None:
        _monitoring.use_tool_id(tool, "einjit")
        for event in _monitoring.events.PY_START, _monitoring.events.PY_RESUME:
            _monitoring.register_callback(tool, event, _on_start)
    return tool


def _switch_monitoring(is_on: bool) -> bool:
    events = _monitoring.events.PY_START | _monitoring.events.PY_RESUME
    was_on = bool(_monitoring.get_events(_tool()) == events)
    (_monitored_threads.add if is_on else _monitored_threads.discard)(threading.get_ident())
    _monitoring.set_events(_tool(), events if _monitored_threads else 0)
    return was_on


def _switch_hook(is_on: bool) -> bool:
    was_on = sys.gettrace() is _on_call
    if not was_on:
        thread.other_hook = sys.gettrace()
    sys.settrace(_on_call if is_on else thread.other_hook)
    return was_on


def _on_start(_code: CodeType, _offset: int) -> Any:
    return None if _tell(sys._getframe(1)) else _monitoring.DISABLE


def _on_call(frame: FrameType, event: Any, argument: Any) -> Any:
    _tell(frame)
    if thread.other_hook is None:
        return None
    local_hook = thread.other_hook(frame, event, argument)
    sys.settrace(_on_call)
    return local_hook


def _tell(frame: FrameType) -> bool:
    """Whether its code can ever matter: the user's does, and a library's method may run on the user's objects."""
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    if (module, code.co_name) == ("importlib._bootstrap", "_find_and_load"):
        # Nothing is watched in here. Loading a module is no part of the function, and can take long.
        with contextlib.suppress(Exception):
            _load(frame.f_locals["name"])
    elif (module, code.co_name) == ("einops._backends", "get_backend"):
        # Here, since the function may import einops while it is traced.
        _load(f"{__package__}.einops_backend")
    elif is_library(module) and (module.startswith("einjit") or code.co_varnames[:1] != ("self",)):
        return False
    else:
        for watcher in thread.watchers:
            watcher(frame)
    return True


def _load(module: str) -> None:
    # Monitoring reports the other threads too.
    if thread.watchers:
        importlib.import_module(module)
