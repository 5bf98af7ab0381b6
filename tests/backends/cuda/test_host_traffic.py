"""What passes between the host and an emulated card. Each launch, copy and wait costs the host."""

from contextlib import contextmanager
from dataclasses import astuple

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier
from gpuodt.backends.cuda import CudaBackend, CudaCuts
from gpuodt.backends.protocol import Blocks, CutSweep, Stop
from gpuodt.search.frames.thresholds import depth3, frame
from gpuodt.search.node import INFINITE, as_array
from tests.backends.cuda.test_host import DATA, ITEMSETS, JOB
from tests.emulator import emulated
from tests.support.cuts import always_rank, ranked_table


@pytest.fixture
def gpu():
    with emulated() as driver:
        yield driver.gpus[0]


@contextmanager
def at_most(gpu, launches, copies, waits, fetched):
    gpu.launches.clear()
    gpu.calls.clear()
    yield
    assert 0 < gpu.launches.total() <= launches
    for name, most in {"copies": copies, "waits": waits, "fetched": fetched}.items():
        assert 0 < gpu.calls[name] <= most, name


def test_a_survey_is_one_round_trip(gpu):
    backend = CudaBackend(DATA, 1)
    with at_most(gpu, launches=3, copies=3, waits=1, fetched=2000):
        backend.survey(ITEMSETS)


def test_blocks_bring_back_their_trees_alone(gpu):
    backend, nothing = CudaBackend(DATA, 1), np.zeros(len(ITEMSETS), np.int64)
    job = Blocks(*astuple(JOB), 1, 0, nothing, nothing, nothing + INFINITE, False)
    with at_most(gpu, launches=12, copies=3, waits=1, fetched=96 * len(ITEMSETS)):
        backend.solve(job, Stop())


def test_a_whole_fit_of_depth_5_takes_no_call_for_each_child(gpu):
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 26)) < 0.5, rng.integers(2, size=300)
    with at_most(gpu, launches=110, copies=85, waits=26, fetched=60_000):
        OptimalTreeClassifier(5, backend="cuda").fit(X, y)
    assert gpu.launches["best_children"] <= 3


def test_a_round_of_probes_brings_back_no_probe(gpu, monkeypatch):
    always_rank(monkeypatch)
    table = ranked_table("errors", np.random.default_rng(0), 200, 3, 2)
    backend, ones = CudaCuts(table), np.ones(6, np.int64)
    axes = 0, len(table.data.ranks)
    job = CutSweep(as_array([()] * 6), ones, -ones, 0 * ones, INFINITE * ones, *axes, 1, 0, False)
    rounds = 5
    with at_most(gpu, 5 * rounds, 2 + rounds, rounds, fetched=rounds * (16 + 24 * len(ones))):
        backend.sweep(job, Stop())


def test_most_blocks_of_depth_4_over_every_threshold_need_no_frame(monkeypatch):
    """Frames cost Python for each block, and nodes in arrays only for each sweep."""
    always_rank(monkeypatch)
    rng, blocks = np.random.default_rng(0), {"frames": 0, "arrays": 0}
    meet, read = frame.ThresholdFrame._meet, depth3.Depth3Batch._read

    def counted(name, method, size):
        def call(self, *arguments):
            blocks[name] += size(*arguments)
            return method(self, *arguments)

        return call

    monkeypatch.setattr(frame.ThresholdFrame, "_meet", counted("frames", meet, lambda *_: 1))
    in_job = counted("arrays", read, lambda job, *_: len(job.itemsets))
    monkeypatch.setattr(depth3.Depth3Batch, "_read", in_job)
    model = OptimalTreeClassifier(4, max_thresholds=None, backend="cpu", n_jobs=1)
    model.fit(rng.random((150, 3)), rng.integers(2, size=150))
    assert blocks["arrays"] > 3 * blocks["frames"] > 0
