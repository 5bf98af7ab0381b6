"""Slices of the long checks, and what only many fits or a failing machine can show."""

import gc
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, load
from gpuodt.constraints import DemographicParity
from tests import faults, soak

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


@pytest.mark.parametrize("kind", soak.KINDS, ids=lambda kind: kind.__name__)
def test_a_slice_of_the_soak(kind):
    for seed in range(10**6, 10**6 + 20):
        soak.check(seed, kind, soak.draw(seed)[1])


@on_linux
def test_a_slice_of_the_fuzz():
    command = [sys.executable, "-m", "tests.fuzz", "--count", "300"]
    run = subprocess.run(command, cwd=faults.ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "loaded" in run.stdout
    assert "refused" in run.stdout


def test_every_fault_still_has_its_place():
    for (file, _), planted in faults.FAULTS.items():
        source = (faults.ROOT / "gpuodt" / file).read_text(encoding="utf-8")
        assert [name for name, (right, _) in planted.items() if source.count(right) != 1] == []


def fit(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(2, size=(200, 7)), rng.integers(2, size=200)
    options = {"backend": "cpu", "n_jobs": 2}
    if seed % 20 == 0:
        model = OptimalTreeClassifier(2, constraints=[DemographicParity(0, 0.1)], **options)
    elif seed % 20 == 1:
        X, model = rng.random((200, 2)), OptimalTreeClassifier(2, max_thresholds=None, **options)
    else:
        kind = OptimalTreeRegressor if seed % 4 == 0 else OptimalTreeClassifier
        model = kind(5 if seed % 20 == 2 else 2, **options)
    return model.fit(X, y).export_text()


def test_a_thousand_fits_leak_nothing(monkeypatch):
    from gpuodt.backends.cpu import backend

    monkeypatch.setattr(backend, "_SHARE_SECONDS", 1e-9)  # so that even these start threads

    def after(seeds):
        for seed in seeds:
            fit(seed)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sys.getallocatedblocks()

    threads = set(threading.enumerate())
    _, blocks = after(range(100))
    assert after(range(100, 900))[1] - blocks < 800
    # Arrays are not among Python's blocks, and tracing them is slow.
    tracemalloc.start()
    try:
        before, _ = after(range(20))
        assert after(range(900, 1000))[0] - before < 100_000
    finally:
        tracemalloc.stop()
    assert set(threading.enumerate()) <= threads


def test_fits_from_several_threads_agree_with_serial_ones():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(60))) == list(map(fit, range(60)))


@on_linux
def test_a_write_that_the_system_cuts_short_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "model.json"
    OptimalTreeClassifier(1, backend="numpy").fit([[0], [1]], ["a", "b"]).save(path)
    old = path.read_bytes()
    program = """
import resource, sys, gpuodt
model = gpuodt.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
model.save(sys.argv[1])
"""
    run = subprocess.run([sys.executable, "-B", "-c", program, path], capture_output=True)
    assert b"File too large" in run.stderr
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [old]
    assert load(path).predict([[1]]) == ["b"]
