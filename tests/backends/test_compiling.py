"""Waits for a compiler: how they are timed, and how they end."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import pytest

from gpuodt.backends import compiling
from gpuodt.backends.protocol import Cancelled, Stop

PATIENCE = 60  # seconds after which a test that would hang fails instead


class Compiler:
    """Runs until it is told to finish."""

    def __init__(self):
        self.started, self.finish = threading.Event(), threading.Event()

    def __call__(self):
        self.thread = threading.current_thread()
        self.started.set()
        return self.finish.wait(PATIENCE)

    def end(self):
        self.finish.set()
        self.thread.join()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(compiling, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def test_results_and_errors_reach_the_caller():
    assert compiling.run(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        compiling.run(lambda: 1 / 0)
    assert not compiling.in_progress()


def test_overlapping_waits_count_once_and_while_they_last(clock):
    before, first, second = compiling.compile_seconds(), Compiler(), Compiler()
    with ThreadPoolExecutor(2) as pool:
        clock.now = 10
        early = pool.submit(compiling.run, first)
        first.started.wait()
        clock.now = 12
        late = pool.submit(compiling.run, second)
        second.started.wait()
        clock.now = 13
        during = compiling.compile_seconds() - before
        first.end()
        early.result()
        clock.now = 17
        second.end()
        late.result()
    clock.now = 100
    assert (during, compiling.compile_seconds() - before) == pytest.approx((3, 7))


def test_ctrl_c_ends_the_wait_and_its_timing_while_the_compiler_runs_on(clock):
    compiler = Compiler()

    def interrupted():
        compiler.thread = threading.current_thread()
        signal.raise_signal(signal.SIGINT)
        return compiler()

    with pytest.raises(KeyboardInterrupt):
        compiling.run(interrupted)
    before, running = compiling.compile_seconds(), compiling.in_progress()
    clock.now = 5
    compiler.end()
    assert running
    assert not compiling.in_progress()
    assert compiling.compile_seconds() == before


def test_a_worker_thread_gives_up_when_it_is_stopped():
    compiler, stop = Compiler(), Stop()

    def worker():
        with compiling.heeding(stop.check):
            compiling.run(compiler)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(worker)
        compiler.started.wait()
        stop.set()
        error = future.exception()
    compiler.end()
    assert isinstance(error, Cancelled)


def test_numba_compiles_on_the_compilers_thread_even_for_a_kernel_within_a_kernel():
    inner = compiling.supervise(numba.njit(lambda x: x + 1))
    outer = compiling.supervise(numba.njit(lambda x: 2 * inner(x)))
    threads = []

    class Listener(numba.core.event.Listener):
        def on_start(self, event):
            threads.append(threading.current_thread().name)

        def on_end(self, event):
            pass

    before = compiling.compile_seconds()
    with numba.core.event.install_listener("numba:compile", Listener()):
        assert outer(3) == 8
    after = compiling.compile_seconds()
    assert threads == ["gpuodt-compiler"] * 2
    assert outer(4) == 10
    assert compiling.compile_seconds() == after > before


def python(code):
    prelude = "import os, signal, threading\nfrom gpuodt.backends import compiling\n"
    line = [sys.executable, "-c", prelude + code]
    return subprocess.run(line, capture_output=True, text=True, timeout=10 * PATIENCE)


def test_a_fit_takes_no_cpu_kernel_from_the_disk_or_the_compiler_on_its_own_thread():
    done = python("""
import numba, numpy as np, gpuodt
import gpuodt.backends.cpu
threads = set()

class Listener(numba.core.event.Listener):
    def on_start(self, event):
        threads.add(threading.current_thread().name)
    on_end = on_start

numba.core.event.register("numba:compiler_lock", Listener())
X = np.random.default_rng(0).random((40, 3))
for cuts in (4, None):
    gpuodt.OptimalTreeClassifier(2, backend="cpu", max_thresholds=cuts).fit(X, X[:, 0] > X[:, 1])
print(*threads)
""")
    assert done.stdout == "gpuodt-compiler\n", done.stderr


ABANDON = """
go_on = threading.Event()

def compiler():
    signal.raise_signal(signal.SIGINT)
    go_on.wait()
    threading.Event().wait(0.2)
    print("compiled", flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, and death by a signal")


@posix
def test_a_script_that_dies_of_ctrl_c_does_not_wait_for_the_compiler():
    done = python(ABANDON + "compiling.run(compiler)")
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "")


@posix
@pytest.mark.parametrize(
    ("ending", "printed"),
    [("", "compiled\n"), ("os.wait() if os.fork() else print('child')", "compiled\nchild\n")],
)
def test_a_normal_exit_and_a_fork_wait_for_the_compiler(ending, printed):
    caught = "try:\n    compiling.run(compiler)\nexcept KeyboardInterrupt:\n    go_on.set()\n"
    done = python(ABANDON + caught + ending)
    assert (done.returncode, done.stdout) == (0, printed), done.stderr
