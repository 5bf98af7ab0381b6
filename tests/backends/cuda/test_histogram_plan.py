"""The histogram sweep's launches for large tables, by the planner's own model of their times."""

from itertools import pairwise
from math import ceil
from types import SimpleNamespace

import numpy as np
import pytest

from gpuodt.backends.cuda.histogram_plan import Form
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.cuda.seam import Card
from gpuodt.backends.histograms import MAX_AXIS, Grid
from gpuodt.objectives.leaves import SQUARED, Leaf
from gpuodt.objectives.sums import ROWS

T4 = Card(0, "T4", 75, 40, 64 << 10, 15 << 30)
WAVE, BUDGET, LAUNCH = T4.multiprocessors, Tuning.batch_bytes, Tuning.launch_seconds


def form_of(n_rows, lengths, depth, classes=2, outputs=0, budget=BUDGET):
    """Of cuts, and classes of equal size. Only the sizes of the data exist."""
    n_words, width = n_rows // 64, sum(lengths) + 1
    data = SimpleNamespace(
        n_classes=classes,
        n_tests=width - 1,
        n_words=n_words,
        n_stored=n_rows,
        columns=np.empty(0),
        segment_class=np.arange(classes),
        segment_start=np.arange(classes + 1) * n_words // classes,
    )
    sums = SimpleNamespace(
        leaf=Leaf(SQUARED),
        first_input=ROWS,
        channels=ROWS + outputs,
        statistics=np.empty(0),
    )
    axes = tuple(np.cumsum([0, 1, *lengths]).tolist()), (True,) * (len(lengths) + 1)
    grid = Grid((), n_rows, tuple(range(1, 2 * width, 2)), *axes, depth, 1, False)
    resident = SimpleNamespace(device=SimpleNamespace(card=T4), tuning=Tuning(), budget=budget)
    return Form(resident, data, sums if outputs else None, grid)


def batches_of(form):
    return form.batches(form.grid.patterns, form.resident.budget)


LARGE = {
    "two classes": (10**7, [31] * 16, 4),
    "many classes": (10**7, [8] * 64, 3, 255),
    "many outputs": (10**6, [7] * 16, 3, 2, 1024),
    "few tables to a batch": (10**6, [7] * 16, 3, 2, 1024, BUDGET // 8),
    "depth 5": (10**6, [7] * 10, 5, 10),
}


@pytest.mark.parametrize("kernel", ["counting", "selecting"])
@pytest.mark.parametrize("name", LARGE)
def test_launches_are_whole_waves_and_all_but_their_last_wave_ends_in_time(name, kernel):
    form = form_of(*LARGE[name])
    for batch in batches_of(form).each:
        work = getattr(batch, kernel)
        pieces = [piece for piece, _ in form.launches(work)]
        assert (pieces[0].start, pieces[-1].stop) == (0, work.firsts[-1])
        assert all(x.stop == y.start and len(x) % WAVE == 0 for x, y in pairwise(pieces))
        slowest = (np.diff(work.seconds) / np.diff(work.firsts)).max()
        assert max(seconds for _, seconds in form.launches(work)) <= LAUNCH + WAVE * slowest


def test_one_table_is_counted_in_several_launches():
    form = form_of(*LARGE["many outputs"])
    (batch,) = form.batches(form.grid.patterns[:1], BUDGET).each
    seconds = [seconds for _, seconds in form.launches(batch.counting)]
    assert max(seconds) < 1.1 * LAUNCH < sum(seconds) / 5


def test_a_batch_grows_until_memory_limits_it():
    *full, _ = batches_of(form_of(*LARGE["many outputs"])).each
    assert 0.9 * BUDGET < min(batch.nbytes for batch in full) <= BUDGET


@pytest.mark.parametrize("name", LARGE)
def test_rates_charge_what_is_launched(name):
    form = form_of(*LARGE[name])
    launched = sum(
        seconds / len(piece) * ceil(len(piece) / WAVE) * WAVE
        for batch in batches_of(form).each
        for work in (batch.counting, batch.selecting)
        for piece, seconds in form.launches(work)
    )
    assert form.rates().seconds(form.grid) == pytest.approx(launched, rel=0.25)


def test_a_block_that_loads_position_0_for_each_split_is_charged_for_it():
    form = form_of(*LARGE["many classes"])
    assert form.whole_rows < form.channels
    refilled, form.whole_rows = form.block_seconds(1), form.channels
    assert refilled > 1.5 * form.block_seconds(1)


@pytest.mark.parametrize(("classes", "slices"), [(2, 10), (3, 4), (255, 1)])
def test_slices_go_by_the_rows_of_a_channel(classes, slices):
    assert batches_of(form_of(10**7, [8] * 64, 3, classes)).slices == slices


def test_no_rates_where_a_block_would_outlast_a_watchdog():
    form = form_of(10**6, [7] * 64, 3, outputs=1024)
    assert form.fits
    assert form.least_bytes < BUDGET
    assert form.rates() is None
    # Without room for slices, one counting block may get all the rows.
    long = 2**28, [7] * 32, 3
    form = form_of(*long)
    assert form.rates()
    assert form_of(*long, budget=form.least_bytes).rates() is None


@pytest.mark.parametrize("n_levels", [0xFFFF, 0x10000])
def test_levels_must_fit_16_bits(n_levels):
    n_full, rest = divmod(n_levels - 1, MAX_AXIS)
    assert form_of(640, [MAX_AXIS] * n_full + [rest], 2).fits == (n_levels == 0xFFFF)
