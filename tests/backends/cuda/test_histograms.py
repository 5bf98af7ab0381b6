"""The histogram sweep's variants, and its host code on emulated devices."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations, product
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaBackend, CudaShares, CudaSums, histogram_plan, histograms
from gpuodt.backends.cuda.histogram_plan import Form
from gpuodt.backends.cuda.histograms import CudaHistograms
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.cuda.signatures import LEAF_NAMES
from gpuodt.backends.histograms import MAX_AXIS, Grid, HistogramSweep
from gpuodt.backends.numpy.histograms import NumpyHistograms
from gpuodt.backends.protocol import BackendError, Cancelled, Stop
from gpuodt.data.nesting import find_axes
from gpuodt.objectives.impurity import IMPURITIES
from gpuodt.objectives.leaves import LEAST_SUM, Leaf
from gpuodt.objectives.sums import ROWS, Sums
from tests.emulator import cuda_for_tests, emulated
from tests.emulator.histogram_cases import HISTOGRAM_CASES, check_histogram_case
from tests.support import naive
from tests.support.histograms import check_histograms
from tests.support.objectives import packed, twins
from tests.support.problems import bitsets


def table_of(n_rows, lengths, nested, depth, pack=bitsets):
    """Bitsets of evenly filled bins, as cuts or as levels, and the sweep of their whole grid."""
    rng, tests = np.random.default_rng(0), []
    for length, is_nested in zip(lengths, nested, strict=True):
        bins = rng.integers(length + 1, size=(n_rows, 1))
        tests.append(bins <= np.arange(length) if is_nested else bins == np.arange(length))
    X = np.hstack(tests)
    data = pack(X, rng.integers(2, size=n_rows))
    by_rows = {
        (column == answer).tobytes(): 2 * test + answer
        for test, column in enumerate(naive.columns(X, data))
        for answer in (0, 1)
    }
    literals = (1, *(by_rows[column.tobytes()] for column in X.T))
    starts = tuple(np.cumsum([0, 1, *lengths]).tolist())
    grid = Grid((), n_rows, literals, starts, (True, *nested), depth, 1, False)
    return data, HistogramSweep(grid, grid.patterns, 0, len(grid.patterns), 0)


def cuts_of(n_rows, n_axes, n_tests, depth, pack=bitsets):
    return table_of(n_rows, [n_tests] * n_axes, [True] * n_axes, depth, pack)


DATA, JOB = cuts_of(300, 4, 4, 4)


def sweeper_of(data=DATA, devices=None, **tuning):
    return CudaHistograms(CudaBackend(data, 1, devices, Tuning(**tuning)), data, None)


def check_sweep(sweeper, data=DATA, job=JOB, sums=None):
    grid = job.grid
    tuples = list(combinations(range(1, grid.width), max(grid.depth - 2, 1)))
    numbers = sum(
        grid.offsets[at][[each[at] for each in tuples]] for at in range(-len(tuples[0]), 0)
    )
    cells = np.s_[numbers, ..., :: 1 if grid.depth >= 4 else -2]
    expected = NumpyHistograms(data, sums).sweep(job, Stop())
    assert_array_equal(sweeper.sweep(job, Stop())[cells], expected[cells], strict=True)


@pytest.fixture
def gpu():
    with emulated() as driver:
        yield driver.gpus[0]


@pytest.mark.parametrize("name", HISTOGRAM_CASES)
def test_variant_equals_the_definition(name):
    with cuda_for_tests():
        check_histogram_case(name)


@pytest.mark.parametrize("min_leaf", [1, 40])
@pytest.mark.parametrize("kind", IMPURITIES)
def test_a_loss_whose_rows_are_on_the_device_by_class(gpu, kind, min_leaf):
    labels = np.random.default_rng(1).integers(3, size=4000).astype(np.uint8)
    objective = IMPURITIES[kind](labels, 3, np.array([0.3, 1, 1.7])[labels])
    data, job = cuts_of(len(labels), 3, 3, 4, lambda X, _: packed(X, objective))
    sums = objective.loss(data, min_leaf)
    assert sums.counted.data.segment_weight.max() > 1
    job = job._replace(grid=replace(job.grid, min_leaf=min_leaf))
    check_sweep(CudaHistograms(CudaShares(sums, 1), data, sums), data, job, sums)


@pytest.mark.parametrize("nested", [*product([True, False], repeat=4)], ids=str)
def test_running_sums_along_each_kind_of_axis_in_each_place(gpu, nested):
    data, job = table_of(600, (3, 2, 4, 3), nested, 5)
    patterns = np.random.default_rng(0).permutation(job.patterns)
    check_sweep(sweeper_of(data), data, job._replace(patterns=patterns))


@pytest.mark.parametrize("length", [1, 6, 14, 32, MAX_AXIS])
@pytest.mark.parametrize("depth", [4, 5])
@pytest.mark.parametrize("min_leaf", [1, 9])
def test_a_last_axis_of_any_length_in_slices(gpu, monkeypatch, length, depth, min_leaf):
    monkeypatch.setattr(histogram_plan, "_SLICE_ROWS", 200)
    data, job = table_of(1500, (2, 2, 5, length), (True, False, True, length != 14), depth)
    grid = replace(job.grid, min_leaf=min_leaf, sized=True)
    patterns = np.array([[1, 2, 3, 4], [1, 1, 4, 4], [0, 2, 4, 4]], np.int32)
    patterns[:, 0] *= depth == 5
    check_sweep(sweeper_of(data), data, job._replace(grid=grid, patterns=patterns))


@pytest.mark.parametrize("min_leaf", [1, 5])
def test_sums_near_the_limit_in_more_channels_than_a_block_keeps(min_leaf):
    rng = np.random.default_rng(0)
    objective = twins("policy", rng, np.arange(300) % 2).objective
    axes = (2, 3, 2, 9), (True, True, False, True)
    data, job = table_of(300, *axes, 5, lambda X, _: packed(X, objective))
    rows = np.bincount(data.slots, minlength=64 * data.n_words)[:, None]
    statistics = rows * rng.choice([-(2.0**43), -1, 1, 2.0**43], (len(rows), ROWS + 12))
    statistics[:, ROWS : ROWS + 1] = rows
    sums = Sums(data, statistics, ROWS + 1, Leaf(LEAST_SUM), 1.0)
    job = job._replace(grid=replace(job.grid, min_leaf=min_leaf), patterns=job.patterns[::5])
    with emulated(capability=75):
        check_sweep(on_cuda(data, sums), data, job, sums)


def on_cuda(data, sums):
    return CudaHistograms(CudaSums(data, sums, 1) if sums else CudaBackend(data, 1), data, sums)


@pytest.mark.parametrize("kind", [None, "policy", "outputs", "survival"])
@pytest.mark.parametrize("depth", [2, 3, 4, 5])
@pytest.mark.parametrize("build", [NumpyHistograms, on_cuda])
def test_subsets_of_categories(build, depth, kind):
    with cuda_for_tests():
        for seed, lengths in enumerate([(4, 3, 2, 2), (6, 4)]):
            shape = 200, lengths, depth, 2 + seed, 1 + 3 * seed
            check_histograms(build, depth + 10 * seed, *shape, kind, atoms=63 - 58 * seed)


def subsets_of(depth, pack=bitsets):
    """One axis with the most atoms and tests."""
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(MAX_AXIS, MAX_AXIS))[rng.integers(MAX_AXIS, size=2000)] > 0
    data = pack(X, rng.integers(2, size=len(X)))
    (axis,) = find_axes(replace(data, categories=np.zeros(MAX_AXIS, int)), MAX_AXIS)
    assert len(axis.atoms) == len(axis.literals) == MAX_AXIS
    axes = (1, *axis.literals), (0, 1, MAX_AXIS + 1), (True, False)
    grid = Grid((), len(X), *axes, depth, 1, False, ((), axis.atoms))
    return data, HistogramSweep(grid, grid.patterns, 0, len(grid.patterns), 0)


@pytest.mark.parametrize("capability", [75, 90])
def test_the_most_atoms_are_swept_where_a_block_has_room(capability):
    objective = twins("policy", np.random.default_rng(0), np.arange(2000) % 2).objective
    data, job = subsets_of(3, lambda X, _: packed(X, objective))
    sums = objective.loss(data, 1)
    with emulated(capability=capability):
        sweeper = on_cuda(data, sums)
        assert (sweeper.rates(job.grid) is None) == (capability == 75)
        if capability > 75:
            check_sweep(sweeper, data, job, sums)
        data, job = subsets_of(3)
        assert sweeper_of(data).rates(job.grid)
        check_sweep(sweeper_of(data), data, job)


def test_the_longest_axes_on_the_smallest_card():
    data, job = cuts_of(2000, 4, MAX_AXIS, 3)
    with emulated(capability=75) as driver:
        grids = {}
        driver.gpus[0].on_launch = grids.__setitem__
        sweeper, patterns = sweeper_of(data), job.patterns[:2]
        check_sweep(sweeper, data, job._replace(patterns=patterns))
        n_tiles = len(Form(sweeper._residents[0], data, None, job.grid).tiles) - 1
    assert n_tiles > 1
    assert grids["histogram_count_4"] == (len(patterns) * (MAX_AXIS + 1) * n_tiles, 1, 1)


def test_rows_are_binned_once_and_a_part_takes_two_launches(gpu):
    sweeper = sweeper_of()
    before = gpu.used_bytes
    check_sweep(sweeper)
    gpu.launches.clear()
    check_sweep(sweeper)
    assert gpu.launches == {"histogram_count_4": 1, "histogram_signed": 1}
    one_grid = gpu.used_bytes - before
    for literal in (2, 3, 12, 13):
        check_sweep(sweeper, job=JOB._replace(grid=replace(JOB.grid, itemset=(literal,))))
    assert gpu.used_bytes <= before + 2 * one_grid
    sweeper.close()
    assert gpu.used_bytes == before


def test_an_empty_cover_and_an_empty_part(gpu):
    check_sweep(sweeper_of(), job=JOB._replace(grid=replace(JOB.grid, itemset=(2, 3), n_rows=0)))
    check_sweep(sweeper_of(), job=JOB._replace(patterns=JOB.patterns[:0]))


def test_threads_use_every_device():
    with emulated(n_devices=2) as driver:
        sweeper = sweeper_of(devices=(0, 1))
        with ThreadPoolExecutor(sweeper.streams) as pool:
            list(pool.map(check_sweep, [sweeper] * 4))
    # One grid of each is the check's.
    assert [gpu.launches["histogram_bin"] for gpu in driver.gpus] == [2, 2]


def test_batches_shrink_to_the_memory_that_is_left(gpu):
    sweeper = sweeper_of()
    check_sweep(sweeper)
    form = Form(sweeper._residents[0], DATA, None, JOB.grid)
    gpu.memory_bytes = gpu.used_bytes + 2 * form.least_bytes
    check_sweep(sweeper)
    assert gpu.refusals
    gpu.memory_bytes = gpu.used_bytes + form.least_bytes // 2
    with pytest.raises(BackendError, match="smallest batch"):
        check_sweep(sweeper)


def test_slices_give_way_to_the_memory_that_is_left(gpu, monkeypatch):
    monkeypatch.setattr(histogram_plan, "_SLICE_ROWS", 30)
    form = Form(CudaBackend(DATA, 1).residents[0], DATA, None, JOB.grid)
    assert form.batches(JOB.patterns, 1 << 30).slices > 3
    budget = 3 * form.least_bytes - 2 * form.answer_bytes
    tight = form.batches(JOB.patterns, budget)
    assert (tight.slices, tight.nbytes) == (3, budget)


def test_no_rates_without_room(gpu):
    assert sweeper_of().rates(JOB.grid)
    assert sweeper_of(batch_bytes=4000).rates(JOB.grid) is None
    backend = CudaBackend(DATA, 1)
    gpu.memory_bytes = gpu.used_bytes + 20_000
    assert CudaHistograms(backend, DATA, None).rates(JOB.grid) is None


def test_no_rates_for_too_long_a_block(gpu, monkeypatch):
    monkeypatch.setattr(histogram_plan, "_LONGEST_BLOCK_SECONDS", 1e-9)
    assert sweeper_of().rates(JOB.grid) is None


def test_a_launch_may_begin_at_any_block(gpu, monkeypatch):
    monkeypatch.setattr(histogram_plan, "_SLICE_ROWS", 100)
    monkeypatch.setattr(histogram_plan, "_block_bytes", lambda _: 2048 + 250)
    sizes = []
    gpu.on_launch = lambda kernel, grid: kernel == "histogram_count_4" and sizes.append(grid)
    check_sweep(sweeper_of(launch_seconds=1e-12))
    assert sizes.count((1, 1, 1)) == 14 * 5 * 3 * 2  # tables, bins, slices and tiles


@pytest.mark.parametrize("last", ["histogram_count_4", "histogram_signed"])
def test_a_stop_is_seen_between_launches(gpu, last):
    sweeper, stop = sweeper_of(launch_seconds=1e-12), Stop()
    sweeper.sweep(JOB._replace(patterns=JOB.patterns[:1]), stop)
    gpu.launches.clear()
    gpu.on_launch = lambda kernel, _: kernel == last and stop.set()
    with pytest.raises(Cancelled):
        sweeper.sweep(JOB, stop)
    # One batch has all 14 tables of five bins, and each bin is a wave.
    assert gpu.launches == {"histogram_count_4": 14 * 5, last: 1}


def test_a_fault_is_a_backend_error(gpu):
    sweeper = sweeper_of()
    check_sweep(sweeper)
    gpu.fail_after = 1
    with pytest.raises(BackendError, match="illegal memory access"):
        check_sweep(sweeper)


@pytest.mark.parametrize("kind", ["signed", "classes", *LEAF_NAMES.values()])
def test_the_check_at_first_use_has_slices_tiles_and_refills(gpu, kind):
    device = CudaBackend(DATA, 1).residents[0].device
    with mock.patch.object(Form, "batches", autospec=True, side_effect=Form.batches) as planned:
        histograms._check(device, kind)
    form, *arguments = planned.call_args.args
    assert form.batches(*arguments).slices > 1
    assert len(form.tiles) > 2
    assert kind == "signed" or 0 < form.whole_rows < form.channels


def test_kernels_that_differ_from_numpy_are_refused(gpu):
    *sample, expected = histograms._sample("signed")
    wrong = expected.copy()
    wrong[sample[-1].grid.offsets[[0, 1, 2], [4, 5, 6]].sum(), 0, 0, 0] -= 1
    with (
        mock.patch.object(histograms, "_sample", return_value=(*sample, wrong)),
        pytest.raises(BackendError, match="otherwise than NumPy"),
    ):
        check_sweep(sweeper_of())
