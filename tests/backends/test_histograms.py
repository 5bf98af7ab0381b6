from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends import choose_backend, open_histograms
from gpuodt.backends.cpu.histograms import backend as cpu
from gpuodt.backends.cpu.histograms import strands
from gpuodt.backends.histograms import Grid, HistogramSweep
from gpuodt.backends.numpy.histograms import NumpyHistograms
from gpuodt.backends.protocol import Cancelled, Stop
from gpuodt.data.nesting import find_axes
from tests.support.histograms import check_histograms, grouped_table
from tests.support.objectives import IN_KERNELS
from tests.support.problems import bitsets

DEPTHS = (2, 3, 4, 5)


@pytest.fixture
def build(backend):
    opened = []

    def sweeper(data, sums):
        opened.append(choose_backend(backend, data, 1, 4, 1, None, sums))
        return open_histograms(opened[-1], data, sums)

    yield sweeper
    for each in opened:
        each.close()


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize(("n_classes", "min_leaf"), [(2, 1), (2, 4), (4, 1), (3, 9)])
def test_counts(build, depth, n_classes, min_leaf):
    for seed, (n_rows, lengths) in enumerate([(70, (4, 3, 1, 2, 1)), (300, (3, 4, 3))]):
        check_histograms(build, 10 * depth + seed, n_rows, lengths, depth, n_classes, min_leaf)


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("kind", IN_KERNELS)
def test_sums(build, depth, kind):
    check_histograms(build, depth, 90, (3, 2, 1, 3), depth, 3, 1 + depth % 2 * 3, kind)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_that_merge_into_weights_past_16_bits(build, n_classes):
    check_histograms(build, 1, 70_000, (3, 3, 2), 4, n_classes)


def test_tests_in_several_words_and_strips(build):
    check_histograms(build, 2, 900, (60, 50, 20, 3), 2)
    check_histograms(build, 3, 200, (40, 30), 3)


@pytest.mark.parametrize(("n_classes", "min_leaf"), [(2, 1), (3, 1), (2, 5)])
@pytest.mark.parametrize("height", [16, 24, 64])
def test_nested_tests_that_are_packed_as_strands(height, n_classes, min_leaf, monkeypatch):
    def pack_most(grid):
        with monkeypatch.context() as patch:
            patch.setattr(strands, "_HEIGHTS", [height])
            patch.setattr(strands, "_n_bytes", lambda _, n_bits: 1000 * n_bits)
            packings.append(strands.pack(grid))
        return packings[-1]

    packings = []
    monkeypatch.setattr(cpu, "pack", pack_most)
    monkeypatch.setattr(cpu, "_OPEN_BYTES", height % 16 << 20)
    build, lengths = partial(cpu.CpuHistograms, streams=1), (31, 16, 40, 25, 3, 33, 15, 24) * 2
    check_histograms(build, height + n_classes, 1500, lengths, 2, n_classes, min_leaf)
    assert packings[0].strands
    assert packings[0].bits


@pytest.mark.parametrize("sizes", [(31,) * 8, (63,) * 8, (63, 32, 31, 16, 15, 47, 48, 63, 1)])
def test_strands_of_heavy_rows_count_as_numpy_does(sizes, monkeypatch):
    monkeypatch.setattr(strands, "_LANES_A_BYTE", 1000)
    rng = np.random.default_rng(0)
    values = rng.random((3000, len(sizes))).repeat(
        rng.choice([1, 3, 300], 3000, p=[0.9, 0.09, 0.01]), 0
    )
    X = np.hstack([values[:, [at]] < np.arange(1, n + 1) / (n + 1) for at, n in enumerate(sizes)])
    data = bitsets(X, values[:, 0] + values[:, 1] > 1)
    literals, starts = range(1, 2 * sum(sizes) + 2, 2), np.cumsum([0, 1, *sizes]).tolist()
    grid = Grid((), len(X), tuple(literals), tuple(starts), (True,) * (len(sizes) + 1), 3, 1, True)
    assert strands.pack(grid).strands
    job = HistogramSweep(grid, grid.patterns[:9], 0, 0, 0)
    found = cpu.CpuHistograms(data, None, 1).sweep(job, Stop())
    wanted = NumpyHistograms(data, None).sweep(job, Stop())
    assert_array_equal(found[1:, ..., 1::2], wanted[1:, ..., 1::2])


@pytest.mark.parametrize("kind", [None, "squared"])
@pytest.mark.parametrize("depth", DEPTHS)
def test_rows_that_are_sorted_into_lines(kind, depth, monkeypatch):
    monkeypatch.setattr(cpu, "_OPEN_BYTES", 0)
    build = partial(cpu.CpuHistograms, streams=1)
    check_histograms(build, depth, 1500, (3, 3, 2, 2), depth, 2 + depth % 2, kind=kind)


@pytest.mark.parametrize("kind", [None, "squared", "outputs"])
@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("open_bytes", [0, 1 << 20])
def test_subsets_of_categories(kind, depth, open_bytes, monkeypatch):
    monkeypatch.setattr(cpu, "_OPEN_BYTES", open_bytes)
    build = partial(cpu.CpuHistograms, streams=1)
    for seed, lengths in enumerate([(4, 3, 2, 2), (6, 4)]):
        shape = 200, lengths, depth, 2 + seed, 1 + 3 * seed
        check_histograms(build, depth + 10 * seed + open_bytes, *shape, kind, atoms=63 - 58 * seed)


def test_more_distinct_rows_in_a_cell_than_a_byte_holds(build):
    check_histograms(build, 0, 3000, (1,) * 16, 2)


def test_a_stop_is_heeded(build):
    data = bitsets(*grouped_table(np.random.default_rng(0), 50, 2, (3,)))
    literals = find_axes(data)[0].literals[:1]
    grid, stop = Grid((), 50, (1, *literals), (0, 1, 2), (True, True), 3, 1, False), Stop()
    stop.set()
    with pytest.raises(Cancelled):
        build(data, None).sweep(HistogramSweep(grid, grid.patterns, 0, 0, 0), stop)
