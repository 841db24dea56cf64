"""CuPy: arrays through DLPack, on its current stream and in its memory."""

from collections.abc import Sequence
from typing import Any

import cupy

from . import _native
from ._adapter import Adapter, Types, as_numpy
from ._errors import DTypeError, OutOfMemoryError
from ._progress import Progress

# DLPack's name for a consumer that keeps the order of the work itself.
_NO_STREAM = -1


class CupyAdapter(Adapter):
    array_classes = (cupy.ndarray,)

    def lend_from_gpu(self, inputs: Sequence[Any]) -> tuple[list[Any], int]:
        return _lend(self._arrays(inputs))

    def _run(self, function: _native.Function, arrays: list[Any], progress: Progress) -> Sequence[Any]:
        capsules, stream = _lend(arrays)
        with arrays[0].device:
            if (results := function.run_on_gpu(capsules, stream, _allocate)) is not None:
                return results
            # CuPy may destroy the stream, so nothing that is freed in its order may stay.
            return [cupy.from_dlpack(capsule).copy() for capsule in function.run(capsules, progress, False, stream)]

    def _convert(self, operands: Sequence[Any], position: int) -> Any:
        array = as_numpy(operands, position)
        if array.ndim:
            raise DTypeError(f"operand {position} is on the CPU, beside CuPy's arrays; pass `cupy.asarray` of it")
        with next(x for x in operands if isinstance(x, cupy.ndarray)).device:
            return cupy.asarray(array)

    def _types(self, arrays: Sequence[Any]) -> Types:
        return tuple((x.dtype.name, x.shape) for x in arrays)


_ADAPTER = CupyAdapter()


def _lend(arrays: Sequence[Any]) -> tuple[list[Any], int]:
    with arrays[0].device:
        capsules = [(x if _is_exportable(x) else x.copy()).__dlpack__(stream=_NO_STREAM) for x in arrays]
        return capsules, cupy.cuda.get_current_stream().ptr


def _is_exportable(x: Any) -> bool:
    """CuPy turns strides into elements by an unsigned division, and drops the remainder."""
    return all(stride >= 0 and stride % x.itemsize == 0 for stride in x.strides)


def _allocate(shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
    try:
        array = cupy.empty(shape, dtype)
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from error
    return array, array.data.ptr
