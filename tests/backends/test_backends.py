"""The choice of back end, and many fits at once."""

import multiprocessing
import os
import subprocess
import sys
import threading
import warnings

import joblib
import pytest

from gpuodt.data.threads import thread_count
from gpuodt.search import Problem, SearchOptions, solve
from tests.support import naive
from tests.support.problems import bitsets, hard_problem


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


FIT = """
import sys
import numpy as np
from gpuodt import OptimalTreeClassifier
X = np.arange(64)[:, None] >> np.arange(6) & 1
def fit(backend):
    result = OptimalTreeClassifier(backend=backend).fit(X, X[:, 0] ^ X[:, 1] ^ X[:, 2]).result_
    print(result.backend, result.objective)
"""


def test_the_numpy_back_end_imports_neither_numba_nor_cupy():
    done = python(FIT + "fit('numpy'); print({'numba', 'llvmlite', 'cupy'} & set(sys.modules))")
    assert done.stdout.splitlines() == ["numpy 0.0", "set()"]


def test_without_numba_auto_warns_once_and_cpu_is_an_error():
    script = "sys.modules['numba'] = None\nfit('auto'); fit('auto')\n"
    done = python(FIT + script + "try: fit('cpu')\nexcept RuntimeError as error: print(error)")
    assert done.stdout.splitlines()[:2] == ["numpy 0.0"] * 2
    assert "needs a working Numba" in done.stdout
    assert done.stderr.count("slower NumPy kernels") == 1


def test_a_cold_and_then_a_warm_process(tmp_path):
    script = FIT + "fit('cpu')\nfrom gpuodt.backends.cpu.sweep import sweep\n"
    script += "print(sum(sweep.stats.cache_hits.values()))"
    runs = [python(script, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split() for _ in range(2)]
    assert runs == [["cpu", "0.0", "0"], ["cpu", "0.0", "1"]]


def test_an_install_with_no_writable_folder():
    """Numba probes a folder with a temporary file. Permissions would not stop a root user."""
    script = """
import tempfile
def refuse(*args, **kwargs): raise PermissionError
tempfile.TemporaryFile = refuse
fit('cpu')
from gpuodt.backends.cpu.sweep import sweep
print(sweep.stats.cache_path)
"""
    assert python(FIT + script).stdout.split() == ["cpu", "0.0", "None"]


def fit(seed, n_jobs=2):
    X, y, _ = hard_problem(seed, [5], n_tests=(30, 31), row_counts=[2000])
    nodes, _ = solve(bitsets(X, y % 2), Problem(5), SearchOptions(backend="cpu", n_jobs=n_jobs))
    return naive.as_tuples(nodes)


@pytest.mark.parametrize("kind", ["threading", "loky"])
def test_fits_under_joblib_agree_with_serial_ones(kind):
    serial = [fit(seed, 1) for seed in range(6)]
    parallel = joblib.Parallel(2, backend=kind)
    assert parallel(joblib.delayed(fit)(seed) for seed in range(6)) == serial


@pytest.mark.parametrize("kind", ["threading", "loky"])
def test_joblib_workers_share_the_cores(kind):
    cores = joblib.cpu_count()
    assert thread_count(None) == thread_count(-1) == cores
    counts = joblib.Parallel(2, backend=kind)(joblib.delayed(thread_count)(None) for _ in range(2))
    assert sum(counts) <= max(cores, 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fits_after_a_fork():
    serial = [fit(seed) for seed in range(2)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the test runner has threads
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(fit, range(2)) == serial


def test_a_fit_leaves_no_thread_behind():
    fit(0, n_jobs=3)
    assert [t.name for t in threading.enumerate() if t.name.startswith("gpuodt")] == []
