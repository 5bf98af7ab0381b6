"""Waits for a compiler: how they are timed, and how they end."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpuodt.backends import compiling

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
    compiler, stop = Compiler(), threading.Event()

    def worker():
        with compiling.abandon_when(stop.is_set):
            compiling.run(compiler)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(worker)
        compiler.started.wait()
        stop.set()
        error = future.exception()
    compiler.end()
    assert isinstance(error, compiling.Abandoned)
