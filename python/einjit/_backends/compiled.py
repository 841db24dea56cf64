"""`compile`, which chooses a backend, `explain`, and the callable for a backend that is written in Python."""

import time
import warnings
from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np

from .. import _native
from .._arguments import read_count, read_flag, read_limit, read_text
from .._errors import DTypeError, InternalError, OutOfMemoryError, UnsupportedError
from .._progress import Progress
from . import registry
from .functions import BackendFunctions, from_host
from .interpret import DefaultCompiler, Specialized, Type, common_device, read_inputs


def compile(
    program: _native.Program,
    inputs: Sequence[Any],
    backend: str | None = None,
    device: Literal["auto", "cpu", "gpu"] = "auto",
    fallback: bool = True,
    threads: int | None = None,
    memory_limit: float | None = None,
) -> _native.Compiled:
    """Compiles `program` for inputs with the types and shapes of `inputs`, and returns a callable.

    `backend` is one of `registered_backends()`, or None to detect one. `device` is "auto", "cpu" or "gpu". With
    `fallback`, the interpreter runs what the compiler cannot take, with a warning. `memory_limit` bounds scratch
    memory, in bytes.
    """
    _check_program(program)
    name = registry.detect(inputs) if backend is None else backend
    found = registry.named(name)
    options: dict[str, Any] = {
        "backend": name,
        "device": read_text(device, "device"),
        "fallback": read_flag(fallback, "fallback"),
        "threads": read_count(threads, "threads"),
        "memory_limit": read_limit(memory_limit, "memory_limit", "bytes"),
    }
    if found is None:
        return _native.compile(program, inputs, **options)
    # It has every member of `Compiled`, and callers should not have to tell the two apart.
    return cast(_native.Compiled, BackendCompiled(program, inputs, found, options))


def explain(
    program: _native.Program,
    inputs: Sequence[Any] | None = None,
    emit: Literal["ir", "plan", "json", "svg", "clif", "asm", "cuda", "ptx"] = "plan",
    *,
    threads: int | None = None,
    memory_limit: float | None = None,
) -> str:
    """Shows one stage of compiling `program` for row-major inputs.

    `emit` is "ir", "plan", "json", "svg", "clif", "asm", "cuda" or "ptx". `inputs` are needed only to bind named
    extents.
    """
    _check_program(program)
    limits = read_count(threads, "threads"), read_limit(memory_limit, "memory_limit", "bytes")
    return _native.explain(program, inputs, read_text(emit, "emit"), *limits)


def _check_program(program: object) -> None:
    if not isinstance(program, _native.Program):
        hint = "; `Program.parse` reads text" if isinstance(program, str) else ""
        raise DTypeError(f"program must be an einjit.Program, not {type(program).__name__}{hint}")


def compile_for_types(program: _native.Program, types: list[Type], **options: Any) -> Any:
    """`compile` with all its keywords, for inputs of these types on the backend's usual device."""
    found = registry.named(options["backend"])
    if found is None:
        return _native.compile_for_types(program, types, **options)
    try:
        with found.functions.context([]):
            zeros = [_example(found.functions, dtype, tuple(shape)) for dtype, shape in types]
    except (MemoryError, ValueError) as error:
        raise OutOfMemoryError(f"the `{options['backend']}` backend has no room for example inputs: {error}") from error
    return BackendCompiled(program, zeros, found, options)


def _example(functions: BackendFunctions[Any], dtype: str, shape: tuple[int, ...]) -> Any:
    """Zeros, which take no memory if the backend has views."""
    # This touches no page, and refuses an impossible size before a library that might abort over it.
    np.empty(shape, np.int8)
    return functions.broadcast_to(from_host(functions, np.zeros((), np.int8), dtype), shape)


class BackendCompiled:
    """A program that a backend in Python made ready. Call it with a sequence of inputs."""

    def __init__(
        self, program: _native.Program, inputs: Sequence[Any], backend: registry.Backend, options: dict[str, Any]
    ) -> None:
        name, device, fallback = options["backend"], options["device"], _native.may_fall_back(**options)
        start = time.perf_counter()
        self._functions = backend.functions
        arrays = read_inputs(self._functions, inputs)
        self._specialized = Specialized(self._functions, program, arrays)
        self._recipe = program, self._specialized.types, options
        specialized, home, reason = self._specialized.native.program, common_device(self._functions, arrays), None
        try:
            if device not in ("auto", home):
                raise UnsupportedError(f"this backend runs where its inputs live, which is not the {device}")
            self._run = backend.compiler.compile(specialized, arrays)
        except NotImplementedError as error:
            if not fallback:
                raise
            name, reason = "interpreter", str(error)
            warnings.warn(f"einjit falls back to the interpreter: {reason}", RuntimeWarning, stacklevel=3)
            self._run = DefaultCompiler(self._functions).compile(specialized, arrays)
        self._outputs = len(specialized.output_names)
        kernels, peak_bytes = self._specialized.native.costs
        self._report: dict[str, Any] = {"backend": name, "device": home, "isa": None, "threads": 1, "kernels": kernels}
        self._report |= {"peak_bytes": peak_bytes, "slices": 1, "compile_seconds": time.perf_counter() - start}
        self._report |= {"fallback": reason, "unprotected": self._specialized.native.unprotected}

    def _set_cause(self, cause: str) -> None:
        self._report.setdefault("cause", cause)

    def _compile_alike(self, program: _native.Program, inputs: Sequence[Any]) -> _native.Compiled:
        return compile(program, inputs, **self._recipe[2])

    def __call__(self, inputs: Sequence[Any], *, progress: Progress = None) -> Any:
        if not (callable(progress) or isinstance(progress, bool | np.bool_ | None)):
            raise DTypeError(f"progress must be a function or a bool, not {type(progress).__name__}")
        arrays = read_inputs(self._functions, inputs)
        self._specialized.check(arrays)
        common_device(self._functions, arrays)
        outputs = self._run(arrays)
        if not isinstance(outputs, Sequence) or len(outputs) != self._outputs:
            raise InternalError(f"the backend must return a sequence of the program's outputs, {self._outputs} in all")
        if callable(progress):
            progress(1.0)
        return outputs[0] if self._outputs == 1 else tuple(outputs)

    @property
    def report(self) -> dict[str, Any]:
        """How it was compiled. `kernels` and `peak_bytes` are those of interpreting it."""
        return dict(self._report)

    def explain(self, emit: str = "plan") -> str:
        """Shows the specialized program, for the stage "ir". There is no other."""
        if read_text(emit, "emit") != "ir":
            raise UnsupportedError(f'the `{self._report["backend"]}` backend has only the stage "ir" to show')
        return str(self._specialized.native.program)

    def __repr__(self) -> str:
        return f"<einjit.Compiled backend={self._report['backend']} device={self._report['device']}>"
