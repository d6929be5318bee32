"""Threads, worker processes, the cache of compiled kernels, and what an import loads."""

import errno
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numba
import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed
from numba.core import caching, dispatcher, registry
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from skmanifoldot import DiffusionMap, WassersteinTransport, _compiled
from skmanifoldot._parallel import single_threaded_blas, thread_count, thread_map

# Only threads share state, so one process of each kind is enough.
POOLS = {
    "threads": lambda: ThreadPoolExecutor(2),
    **{
        method: lambda method=method: ProcessPoolExecutor(1, multiprocessing.get_context(method))
        for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods())
    },
}


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("pool", sorted(POOLS))
def test_workers_give_the_same_answer(pool):
    X = np.random.default_rng(0).random((20_000, 2)) * [1.6, 1]
    jobs = [(DiffusionMap, X), (WassersteinTransport, X[:3000])]
    expected = [make(n_jobs=2).fit_transform(rows) for make, rows in jobs]
    with POOLS[pool]() as workers:
        futures = [workers.submit(make(n_jobs=2).fit_transform, rows) for make, rows in 2 * jobs]
        for future, answer in zip(futures, 2 * expected, strict=True):
            assert_allclose(future.result(timeout=300), answer, atol=1e-6)


def test_joblib_workers_take_their_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert thread_count(None) == thread_count(-1) == cpu_count()
    assert Parallel(2)(delayed(thread_count)(None) for _ in range(2)) == [max(1, cpu_count() // 2)] * 2


def test_an_error_in_one_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda x: 1 / x, [2, 1, 0, 3], n_threads=2)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(*args, **options):
        raise PermissionError

    monkeypatch.setattr(caching.tempfile, "TemporaryFile", refuse)
    doubled = _compiled.compiled()(lambda x: 2 * x)
    assert doubled(21) == 42
    assert doubled.stats.cache_path is None


def test_a_full_disk_only_leaves_a_kernel_uncached(monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "save", refuse)
    assert _compiled.compiled()(lambda x: 3 * x)(14) == 42


def changed(*args, **options):
    raise TypeError("This numba takes other arguments.")


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (caching.FunctionCache, "__init__", changed),
        (caching.FunctionCache, "load_overload", changed),
        (caching.FunctionCache, "save_overload", changed),
        (dispatcher, "FunctionCache", lambda function: object()),
        (registry.CPUDispatcher, "__init_subclass__", changed),
        (caching, "FunctionCache", None),
        (registry, "CPUDispatcher", None),
    ],
)
def test_a_numba_with_other_internals_still_gives_the_result(monkeypatch, owner, name, replacement):
    numba.njit(lambda: 0)()  # numba finishes its own imports at the first call.
    if replacement:
        monkeypatch.setattr(owner, name, replacement)
    else:
        monkeypatch.delattr(owner, name)
    kernel = runpy.run_path(_compiled.__file__)["compiled"]()(lambda x: 7 * x)
    assert kernel(6) == 42
    assert kernel.signatures


def test_a_kernel_is_loaded_from_the_cache_unless_that_is_damaged(monkeypatch, tmp_path):
    def hits():
        kernel = _compiled.compiled()(lambda x: x + 1)
        assert kernel(41) == 42
        return kernel.stats.cache_hits.total()

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert (hits(), hits()) == (0, 1)
    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    assert (hits(), hits()) == (0, 1)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no interval timer.")
def test_an_interrupt_in_a_kernel_is_raised_as_itself(request):
    @_compiled.compiled()
    def slow(n):
        total = 0.0
        for k in range(n):
            total += np.sin(k)
        return np.full(2, total), np.zeros(2)

    slow(1)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGALRM, before))
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    with pytest.raises(KeyboardInterrupt):
        slow(10_000_000)


def test_overlapping_calls_give_blas_its_threads_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def outlast():
        with single_threaded_blas():
            entered.set()
            release.wait()

    entered, release, second = threading.Event(), threading.Event(), threading.Thread(target=outlast)
    with threadpool_limits(2, "blas"):
        with single_threaded_blas():
            second.start()
            entered.wait()
            during = threads()
        release.set()
        second.join()
        assert (during, threads()) == ({1}, {2})


def test_a_cached_kernel_is_recompiled_when_one_that_it_calls_changes(tmp_path):
    # The one file is loaded by its path, because importing the package takes seconds.
    header = f"import runpy\ncompiled = runpy.run_path({_compiled.__file__!r})['compiled']\n"
    (tmp_path / "caller.py").write_text(
        header + "from callee import inner\n@compiled()\ndef outer():\n    return inner()\nprint(outer())"
    )
    for version in ("1", "20"):
        (tmp_path / "callee.py").write_text(header + f"@compiled()\ndef inner():\n    return {version}\n")
        assert subprocess.check_output([sys.executable, tmp_path / "caller.py"], text=True).strip() == version


def test_importing_loads_no_heavy_library_and_a_progress_bar_leaves_no_trace():
    code = """
import multiprocessing, sys, threading, skmanifoldot
assert not {'ot', 'matplotlib', 'dask', 'polars'} & set(sys.modules)
skmanifoldot._parallel.thread_map(abs, range(3), 2, progress="Work")
assert multiprocessing.get_start_method(allow_none=True) is None and threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
