"""Many threads, many programs, little memory and a strict system. benches/load.py measures the same at full size."""

import os
import platform
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_identical, integers

import einjit

LAYERS = einjit.Program.parse("""
input x: f64[rows, 64]
input w: f64[64, 64]
h = maximum(einsum("ri,io->ro", x, w), 0)
y = einsum("ri,ro->io", x, h - max(h, axis=1, keepdims=True))
output y
""")

on_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it uses Linux's /proc, limits and system calls"
)

# Makes mmap and mprotect fail if they ask for all the protections in `bits`.
FORBID = """
import ctypes, struct

def forbid(bits):
    load, equal, mask, give = 0x20, 0x15, 0x54, 0x06
    rules = [(load, 0, 0, 0), (equal, 1, 0, 9), (equal, 0, 4, 10), (load, 0, 0, 32), (mask, 0, 0, bits)]
    rules += [(equal, 0, 1, bits), (give, 0, 0, 0x0005000D), (give, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0  # PR_SET_NO_NEW_PRIVS
    assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0  # PR_SET_SECCOMP
"""


def expected(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    h = np.maximum(x @ w, 0)
    return x.T @ (h - h.max(axis=1, keepdims=True))


def run_alone(script: str, prelude: str = "") -> None:
    script = "import einjit, numpy as np, pytest\n" + prelude + textwrap.dedent(script)
    environment = {name: value for name, value in os.environ.items() if name != "EINJIT_FALLBACK"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@on_linux
@pytest.mark.parametrize("backend", ["jit", "numpy"])
def test_loading_a_pickle_takes_no_memory_for_its_inputs(backend: str) -> None:
    run_alone(f"""
        import pickle
        program = einjit.Program.parse("input x: f64[n]\\ny = sum(x)\\noutput y")
        x = np.zeros(1 << 27)
        saved = pickle.dumps(einjit.compile(program, [x], backend="{backend}"))
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
        before = peak()
        run = pickle.loads(saved)
        assert peak() - before < x.nbytes / 8
        assert run([x]) == 0
    """)


def test_sixteen_threads_share_a_callable_while_others_compile() -> None:
    w = integers(64, 64)
    shared = einjit.compile(LAYERS, [integers(700, 64), w], threads=32)

    def work(number: int) -> None:
        x = integers(700, 64) + number % 7
        assert_identical(shared([np.asfortranarray(x) if number % 5 == 0 else x, w]), expected(x, w))
        if number % 4 == 0:
            assert_identical(
                einjit.compile(LAYERS, [x[: number + 1], w])([x[: number + 1], w]), expected(x[: number + 1], w)
            )

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(160)))


@on_linux
def test_dropped_programs_give_back_their_mappings_and_memory() -> None:
    run_alone("""
        def churn(first, count):
            x = np.ones(5, np.float32)
            for number in range(first, first + count):
                program = einjit.Program.parse(f"input x: f32[5]\\ny = x * {number}\\noutput y")
                assert einjit.compile(program, [x], fallback=False)([x])[0] == number
                einjit.clear_cache()  # of the parts that programs share, which has a bound of its own
            regions = [line.split()[:2] for line in open("/proc/self/maps")]
            code = sum(int(span.split("-")[1], 16) - int(span.split("-")[0], 16) for span, how in regions if "x" in how)
            return np.array([len(regions), code / 4096, int(open("/proc/self/statm").read().split()[1])])

        before, after = churn(0, 200), churn(200, 1000)
        # A leak would be at least a page per program.
        assert (after - before < [20, 20, 500]).all(), (before, after)
    """)


@on_linux
def test_code_is_never_writable_and_executable_at_once() -> None:
    script = """
        import mmap
        forbid(mmap.PROT_WRITE | mmap.PROT_EXEC)
        with pytest.raises(PermissionError):
            mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)
        program, x = einjit.Program.parse("input x: f64[3]\\ny = sum(x * x)\\noutput y"), np.arange(3.0)
        assert einjit.compile(program, [x], fallback=False)([x]) == 5
    """
    run_alone(script, FORBID)


@on_linux
def test_the_interpreter_takes_over_where_executable_memory_is_refused() -> None:
    script = """
        import mmap
        program, x = einjit.Program.parse("input x: f64[3]\\ny = sum(x * x)\\noutput y"), np.arange(3.0)
        forbid(mmap.PROT_EXEC)
        with pytest.warns(RuntimeWarning, match="executable memory was refused"):
            run = einjit.compile(program, [x])
        assert (run.report["backend"], run([x])) == ("interpreter", 5)
        with pytest.warns(RuntimeWarning, match="executable memory was refused"):
            assert einjit.einsum("i,i", x, x) == 5
        with pytest.raises(einjit.UnsupportedError, match="executable memory was refused"):
            einjit.compile(program, [x], fallback=False)
    """
    run_alone(script, FORBID)


@on_linux
@pytest.mark.parametrize("backend", ["jit", "interpreter"])
def test_memory_that_cannot_be_had_is_an_error(backend: str) -> None:
    run_alone(f"""
        import resource
        used = int(open("/proc/self/statm").read().split()[0]) * 4096
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        x = np.ones(40_000)
        for body in [
            'y = einsum("i,j->ij", x, x)',
            't = einsum("i,j->ij", x, x)\\ny = sum(einsum("ij,jk->ik", exp(t), tanh(t)) * t)',
            'y = broadcast_to(x, (40000, 40000, 40000, 40000, 40000))',
        ]:
            with pytest.raises(einjit.Error, match="cannot allocate|too big to address"):
                program = einjit.Program.parse(f"input x: f64[40000]\\n{{body}}\\noutput y")
                einjit.compile(program, [x], backend="{backend}", fallback=False)([x])
        assert einjit.einsum("i,i", x, x) == 40_000
    """)


def test_freed_results_are_kept_only_once_their_size_recurs() -> None:
    run_alone("""
        x = np.ones(1024)
        results = [einjit.einsum("i,j->ij", x, x) for _ in range(5)]
        del results
        assert einjit.cache_info().freed_bytes == 0
        addresses = [einjit.einsum("i,j->ij", x, x).ctypes.data for _ in range(5)]
        assert len(set(addresses)) == 1 and einjit.cache_info().freed_bytes == 8 << 20
        einjit.einsum("i,i", x, x)
        assert einjit.cache_info().parts_bytes > 0
        einjit.clear_cache()
        assert (einjit.cache_info().freed_bytes, einjit.cache_info().parts_bytes) == (0, 0)
    """)


@on_linux
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_freed_results_leave_room_for_numpy_under_a_limit(limit: str, field: int) -> None:
    run_alone(f"""
        import resource
        outer, x = einjit.jit(lambda x: x[:, None] * x, threads=1), np.ones(4000)
        outer.compiled(x)
        used = int(open("/proc/self/statm").read().split()[{field}]) * 4096
        resource.setrlimit(resource.{limit}, (used + 400_000_000,) * 2)
        for _ in range(4):
            result = outer(x)
        del result
        np.empty(300_000_000, np.uint8)
    """)


@on_linux
def test_constants_that_do_not_fit_are_an_error() -> None:
    run_alone("""
        import gc, resource
        x = np.arange(float(1 << 21))
        numbers, failures = x.tolist(), []
        function = lambda x: x * numbers
        expected, (soft, hard) = function(x), resource.getrlimit(resource.RLIMIT_AS)
        einjit.jit(lambda x: x * [1.0, 2.0], threads=1)(x[:2])
        # Each copy that tracing and compiling make is the first to fail at some limit.
        for halves in range(1, 40):
            # What the last attempt left would otherwise be freed during this one, and give it more room.
            gc.collect()
            used = int(open("/proc/self/statm").read().split()[0]) * 4096
            resource.setrlimit(resource.RLIMIT_AS, (used + halves * x.nbytes // 2 + x.nbytes // 4, hard))
            try:
                result = einjit.jit(function, threads=1)(x)
                break
            except MemoryError as error:
                failures.append(str(error))
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
        assert np.array_equal(result, expected)
        assert any("make the large ones inputs" in failure for failure in failures), failures
    """)
