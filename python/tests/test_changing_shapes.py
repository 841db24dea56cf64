"""Traces that serve new extents, and the cache that the process shares."""

import itertools
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import assert_identical, integers

import einjit

REUSED = "new extents, for which the trace was reused"
# With extents of 1 and 0, and with equal ones, for which a builder may do something else.
SHAPES = [(5, 4), (1, 4), (4, 4), (0, 4), (9, 4), (2, 4), (33, 4)]


def updates(x):
    y = x * 2
    y += x.sum(axis=0)
    return y


GENERAL = [
    lambda x: x @ x.T,
    lambda x: x[:, None] - x,
    lambda x: x[1:-1] * 2 + x[:-2, -1:],
    lambda x: x.reshape(-1, 2).sum(axis=0),
    lambda x: (x * x).sum(axis=1) * x.shape[-1],
    lambda x: einjit.einsum("ij,kj->ik", x, x)[..., None].squeeze(2),
    lambda x: einjit.tensordot(x, x, axes=([1], [1])) + einjit.matmul(x, x.T),
    lambda x: einjit.concat([x, -x], axis=0),
    lambda x: x[::2],
    updates,
]
SPECIFIC = [
    lambda x: x * len(x),
    lambda x: x * x.shape[0],
    lambda x: x * x.shape[:1][0],
    lambda x: x * sum(x.shape),
    lambda x: x * np.zeros(x.shape).size,
    lambda x: x * (x @ x.T).shape[1],
    lambda x: sum(x, x.sum(axis=0)),
    lambda x: x + 1 if x.shape[0] > 4 else x - 1,
    lambda x: x * len(repr(tuple(x.shape))),
]


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, jnp.asarray])
@pytest.mark.parametrize("function", GENERAL + SPECIFIC)
def test_each_shape_gives_what_the_plain_function_gives(function, convert):
    jitted = einjit.jit(function)
    for number, shape in enumerate(SHAPES):
        x = integers(*shape, dtype=np.float32)
        np.testing.assert_array_equal(np.asarray(jitted(convert(x))), function(x))
        if number > 1:
            assert (jitted.compiled(convert(x)).report["cause"] == REUSED) == (function in GENERAL)


@pytest.mark.parametrize("stability", [None, "logspace_max", "scaled_max"])
def test_gradients_and_means_follow_the_new_extents(stability):
    def loss(w, x):
        return einjit.log(einjit.exp(x) @ einjit.softmax(w, axis=0)).mean()

    gradient, w = einjit.value_and_grad(loss, stability=stability), integers(4)
    for rows in 5, 1, 12:
        x = integers(rows, 4)
        got, fresh = gradient(w, x), einjit.value_and_grad(loss, stability=stability)(w, x)
        assert_identical(got[1], fresh[1])
        assert np.isclose(got[0], np.log(np.exp(x) @ np.exp(w) / np.exp(w).sum()).mean())
    assert gradient.compiled(w, x).report["cause"] == REUSED


def test_an_error_for_new_extents_points_at_its_expression():
    product = einjit.jit(lambda a, b: einjit.einsum("ij,jk->ik", a, b))
    for rows in 2, 3, 4:
        product(integers(rows, 3), integers(3, 4))
    with pytest.raises(einjit.InputError, match=r"label `j` is 5(.|\n)*test_changing_shapes.py"):
        product(integers(2, 5), integers(3, 4))


def test_an_index_error_for_new_extents_points_at_its_expression():
    pick = einjit.jit(lambda x, indices: einjit.take(x, indices, axis=0))
    for rows in range(2, 20):
        assert_identical(pick(x := integers(rows, 3), np.array([1, 0])), x[[1, 0]])
    with pytest.raises(IndexError, match=r"25(.|\n)*einjit.take\(x, indices"):
        pick(integers(21, 3), np.array([25, 0]))


@pytest.mark.parametrize("options", [{}, {"backend": "interpreter"}, {"threads": 1}, {"memory_limit": 1 << 20}])
def test_new_extents_and_strides_give_the_bits_of_what_compiled_returns(options):
    def function(x):
        return einjit.softmax(x @ x.T, axis=1), x.sum(axis=0)

    jitted, rng = einjit.jit(function, **options), np.random.default_rng(0)
    for rows in [*range(2, 30), 3, 29]:
        for x in rng.random((rows, 19)), rng.random((19, rows)).T, rng.random((rows, 40))[::-1, :38:2]:
            results, compiled = jitted(x), jitted.compiled(x)
            assert compiled.report["backend"] == options.get("backend", "jit")
            np.testing.assert_allclose(results[1], x.sum(axis=0))
            for got, expected in zip(results, compiled([x]), strict=True):
                assert_identical(got, expected)


def test_a_function_that_went_on_after_an_error_runs_again():
    def forgiving(a, b):
        try:
            return a + b
        except ValueError:
            return -a

    jitted = einjit.jit(forgiving)
    for left, right in (3, 2), (5, 3), (6, 2), (4, 4), (7, 7), (2, 2), (5, 2):
        a, b = integers(left), integers(right)
        assert_identical(jitted(a, b), forgiving(a, b))


def test_the_report_says_why_a_call_was_compiled():
    factor = 2
    jitted = einjit.jit(lambda x: x * factor * x.shape[1])

    def cause(*shape, dtype=np.float64):
        return jitted.compiled(integers(*shape, dtype=dtype)).report["cause"]

    assert cause(2, 3) == "the first call"
    assert "once more as a check" in cause(4, 3)
    assert cause(5, 3) == REUSED
    assert "read an extent of 3 that is now 4" in cause(2, 4)
    assert "new types" in cause(2, 3, dtype=np.float32)
    factor = 3
    assert "reads has changed" in cause(7, 3)


def test_a_call_that_is_nearly_like_the_last_gets_its_own_program():
    factor, offset = 2, np.array(1.0)

    def function(*arrays, power=1):
        return sum(x.sum(axis=0) ** power for x in arrays) * factor + offset

    jitted, x, y = einjit.jit(function), integers(3, 3), integers(3)

    def check(*arrays, **keywords):
        for _ in range(3):
            assert_identical(jitted(x, y), function(x, y))
        assert_identical(jitted(*arrays, **keywords), function(*arrays, **keywords))

    check(y, x)
    check(x.T, y)
    check(x.astype(np.int64), y.astype(np.int64))
    check(x, y, power=2)
    check(x)
    check(x, y[None])
    with pytest.raises(einjit.DTypeError, match="MaskedArray"):
        check(np.ma.array(x), y)
    factor = 3
    assert_identical(jitted(x, y), function(x, y))
    offset[...] = 5
    check(x, y)


def test_a_new_shape_that_is_not_quite_like_the_last_is_traced_again():
    factor, offset, lengths = 2, np.array(1.0), itertools.count(2)

    def function(*arrays):
        return sum(x.sum(axis=0) * x.shape[-1] for x in arrays) * factor + offset

    jitted = einjit.jit(function)

    def check(*arrays):
        for length in itertools.islice(lengths, 4):
            usual = integers(length, 3), integers(length, 3)
            assert_identical(jitted(*usual), function(*usual))
        assert jitted.compiled(*usual).report["cause"] == REUSED
        assert_identical(jitted(*arrays), function(*arrays))

    check(integers(100, 3, dtype=np.float32), integers(100, 3))
    check(integers(101, 3, 3), integers(3))
    check(integers(102, 3))
    check(integers(3, 103).T, integers(103, 3))
    check(integers(104, 5), integers(104, 5))
    factor, x = 3, integers(105, 3)
    assert_identical(jitted(x, x), function(x, x))


def test_the_program_of_a_reused_trace_can_be_pickled():
    jitted = einjit.value_and_grad(lambda x: np.log1p(x * x).sum())
    for length in 3, 4, 5, 6, 7:
        value, gradient = jitted(x := integers(length))
    assert jitted.compiled(x).report["cause"] == REUSED
    again = pickle.loads(pickle.dumps(jitted.compiled(x)))([x])
    assert again[0] == value
    assert_identical(again[1], gradient)


def run_alone(script, *arguments, **variables):
    script = "import sys, einjit, numpy as np\n" + textwrap.dedent(script)
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_call_gives_the_same_bits_whatever_ran_before():
    script = """
        import hashlib, random
        layer = einjit.jit(lambda x, w: einjit.softmax(einjit.tanh(x @ w), axis=1).sum(axis=0))
        calls = [(rows, depth, kind) for rows in (1, 7, 32, 45, 300) for depth in (3, 64, 700) for kind in "fdD"]
        random.Random(sys.argv[1]).shuffle(calls)
        digests = {}
        for rows, depth, kind in calls:
            x, w = (np.sin(np.arange(n * depth) * 1.1).reshape(n, depth).astype(kind) for n in (rows, 19))
            results = [einjit.einsum("ik,jk->ij", x, w), einjit.einsum("ik,ik->k", x, x), layer(x.real, w.real.T)]
            digests[rows, depth, kind] = hashlib.sha1(b"".join(y.tobytes() for y in results)).hexdigest()
        print(sorted(digests.items()))
    """
    small = {"EINJIT_MEMORY_CACHE_BYTES": "100000"}
    assert run_alone(script, "1") == run_alone(script, "2") == run_alone(script, "3", **small)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's /proc")
@pytest.mark.parametrize("call", ['einjit.einsum("ij,j->i", x, x[0])', "jitted(x)"])
def test_memory_stays_flat_over_many_shapes(call):
    script = f"""
        jitted, ones = einjit.jit(lambda x: x @ x[0]), np.ones((80, 80))
        def churn(columns):
            for x in (ones[:rows, :width] for width in columns for rows in range(1, 81)):
                assert ({call} == x.shape[1]).all()
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        before, after, info = churn(range(1, 21)), churn(range(21, 81)), einjit.cache_info()
        assert info.bytes <= info.limit == 2_000_000 and info.evictions > 4800, info
        # A leak would be at least a page for each of 4,800 shapes.
        assert after - before < 4_000_000, (before, after)
    """
    run_alone(script, EINJIT_MEMORY_CACHE_BYTES="2000000")


def test_shapes_of_many_sizes_share_one_piece_of_scratch_memory():
    run_alone("""
        layer, w = einjit.jit(lambda x, w: einjit.tanh(x @ w).T @ x[:, 0]), np.ones((64, 256))
        sizes = {layer.compiled(np.ones((rows, 64)), w).report["peak_bytes"] for rows in range(50, 500, 30)}
        assert max(sizes) > 4 * min(sizes) > 256 << 10, sizes
        kept = set()
        for rows in range(50, 500, 30):
            assert np.allclose(layer(np.ones((rows, 64)), w), rows)
            kept.add(einjit.cache_info().freed_bytes)
        assert len(kept - {0}) == 1, kept
    """)


def test_what_a_module_does_as_it_loads_is_no_part_of_the_function_that_imports_it(tmp_path):
    (tmp_path / "late.py").write_text("import time\nloaded = time.time()\nfactor = 2")
    script = """
        sys.path.append(sys.argv[1])

        @einjit.jit
        def scaled(x):
            print("tracing")
            import late
            return x * late.factor

        print(scaled(np.ones(1)), scaled(np.ones(1)))
        sys.modules["late"].factor = 3
        print(scaled(np.ones(1)))
    """
    assert run_alone(script, str(tmp_path)).split() == ["tracing", "[2.]", "[2.]", "tracing", "[3.]"]


@pytest.mark.parametrize("are_places_taken", [False, True])
def test_threads_that_trace_at_once_each_see_their_own_state_and_keep_their_hooks(are_places_taken):
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor

        for tool in (3, 4) if sys.argv[1] == "True" and hasattr(sys, "monitoring") else ():
            sys.monitoring.use_tool_id(tool, "another")
        factor, inside, done, started = 2, threading.Lock(), threading.Lock(), []
        inside.acquire(), done.acquire()

        def scale(x):
            return x * factor

        def slow(x):
            if inside.locked():
                inside.release()
                done.acquire()
            return scale(x)

        def hook(frame, event, argument):
            started.append(frame.f_code.co_name)

        slow, quick, x = einjit.jit(slow), einjit.jit(lambda x: scale(x)), np.ones(1)
        with ThreadPoolExecutor() as pool:
            first = pool.submit(slow, x)
            while inside.locked():
                pass
            sys.settrace(hook)
            print(quick(x), sys.gettrace() is hook, "scale" in started)
            sys.settrace(None)
            done.release()
            print(first.result())
        print(slow.compiled(x).report["cause"] == quick.compiled(x).report["cause"] == "the first call")
        factor = 3
        print(slow(x), quick(x))
    """
    assert run_alone(script, str(are_places_taken)).split() == ["[2.]", "True", "True", "[2.]", "True", "[3.]", "[3.]"]


def test_a_function_that_switches_the_watch_off_is_traced_for_each_call():
    script = """
        factor = 2

        def scale(x):
            return x * factor

        @einjit.jit
        def blind(x):
            sys.monitoring.set_events(4, 0) if hasattr(sys, "monitoring") else sys.settrace(None)
            return scale(x)

        print(blind(np.ones(1)), blind.compiled(np.ones(1)).report["cause"])
    """
    assert run_alone(script) == "[2.] the function does something that no guard can follow\n"


def test_a_bad_limit_is_named():
    script = """
        import pytest
        with pytest.raises(einjit.InputError, match="EINJIT_MEMORY_CACHE_BYTES is `lots`"):
            einjit.einsum("i->", np.ones(2))
    """
    run_alone(script, EINJIT_MEMORY_CACHE_BYTES="lots")


def test_clearing_the_cache_leaves_running_code_alone():
    jitted = einjit.jit(lambda x: x @ x.T)

    def work(number):
        x = integers(100 + number % 20, 300)
        if number % 3 == 0:
            einjit.clear_cache()
        assert_identical(einjit.einsum("ik,jk->ij", x, x), x @ x.T)
        assert_identical(jitted(x), x @ x.T)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))


def test_a_dropped_function_leaves_the_cache():
    einjit.clear_cache()
    jitted = einjit.jit(lambda x: x + 1)
    for length in range(20):
        jitted(np.ones(length))
    # The first trace keeps its one program, and the second its first eight.
    assert einjit.cache_info().entries == 11
    jitted.clear_cache()
    assert einjit.cache_info()[3:5] == (0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in Linux's /proc")
def test_threadpoolctl_limits_the_threads():
    script = """
        import os, threadpoolctl
        x, threads = np.ones((300, 300)), lambda: len(os.listdir("/proc/self/task"))
        before = threads()
        einjit.matmul(x[:20, :20], x[:20, :20])
        assert threads() == before, "small work needs no thread, even to compile"
        with threadpoolctl.threadpool_limits(2, user_api="einjit"):
            einjit.matmul(x, x)
            assert threads() == before + 1
        einjit.matmul(x, x)
        assert threads() == before + 3
    """
    run_alone(script, EINJIT_NUM_THREADS="4")
