"""The command's array files, against the libraries that define their formats."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import safetensors.numpy
from helpers import assert_identical, integers

from einjit import _native

DTYPES = [np.dtype(code) for code in "?bhiqBHIQefdFD"]


def copy(source: Path, target: Path) -> None:
    assert _native.main(["einjit", "einsum", "...", str(source), "-o", str(target)]) == 0


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_what_numpy_writes_is_read_and_what_is_written_numpy_reads(dtype: np.dtype[Any], tmp_path: Path) -> None:
    block, source, target = integers(2, 3, 4, dtype=dtype), tmp_path / "x.npy", tmp_path / "y.npy"
    forms = [block, np.asfortranarray(block), block.astype(dtype.newbyteorder()), block[0, 0, 0, ...], block[:, :0]]
    for number, array in enumerate(forms):
        with source.open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + number % 3, 0))
        copy(source, target)
        assert_identical(np.load(target), array.astype(dtype))
        assert (target.stat().st_size - array.nbytes) % 64 == 0
    for descr in [dtype.name, dtype.char]:
        with source.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": block.shape})
            file.write(block.tobytes())
        copy(source, target)
        assert_identical(np.load(target), np.load(source))
    np.savez_compressed(tmp_path / "x.npz", block)
    copy(tmp_path / "x.npz", tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as archive:
        assert_identical(archive["result"], block)


@pytest.mark.parametrize("dtype", DTYPES[:-1], ids=str)
def test_safetensors_agree_with_their_library(dtype: np.dtype[Any], tmp_path: Path) -> None:
    source, target = tmp_path / "x.safetensors", tmp_path / "y.safetensors"
    for shape in [(2, 3), (), (0, 3)]:
        array = integers(*shape, dtype=dtype)
        safetensors.numpy.save_file({"x": array}, source, metadata={"format": "np"})
        copy(source, target)
        assert_identical(safetensors.numpy.load_file(target)["result"], array)
