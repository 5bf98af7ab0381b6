"""Grids that between them reach each histogram kernel, its tiles, its slices and its batches."""

from contextlib import nullcontext
from unittest import mock

from gpuodt.backends.cuda import CudaBackend, CudaSums, histogram_plan, histograms
from gpuodt.backends.cuda.histogram_plan import Form
from gpuodt.backends.cuda.histograms import CudaHistograms
from gpuodt.backends.cuda.plan import Tuning
from tests.support.histograms import check_histograms

# name: (rows, the axes' lengths, depth, classes, minimum leaf size, objective, what it must reach)
HISTOGRAM_CASES = {
    "histograms_signed": (400, (3, 2, 3, 2, 1), 5, 2, 1, None, None),
    "histograms_classes": (400, (7, 6, 1, 2), 4, 5, 3, None, None),
    "histograms_many_classes": (500, (4, 3, 3), 4, 16, 2, None, "wholes"),
    "histograms_one_class": (40, (2, 3), 3, 1, 2, None, None),
    "histograms_long_lines": (3000, (9, 8, 9, 8, 7, 9), 2, 2, 1, None, None),
    "histograms_sliced": (400, (9, 8, 9, 8), 2, 3, 1, None, "slices"),
    "histograms_sliced_lines": (300, (5, 3, 4), 3, 2, 1, "policy", "slices"),
    "histograms_sliced_planes": (200, (3, 3, 2, 3, 2, 2), 5, 2, 2, "squared", "slices"),
    "histograms_tiled": (200, (4, 3, 1, 1, 2, 4, 3), 3, 2, 2, "squared", "tiles"),
    "histograms_atoms": (200, (5, 4, 2), 5, 2, 1, None, "atoms"),
    "histograms_batches": (200, (3, 2, 4), 4, 2, 1, "survival", "batches"),
}
_SHRUNK = {
    "slices": mock.patch.object(histogram_plan, "_SLICE_ROWS", 30),
    "tiles": mock.patch.object(histogram_plan, "_block_bytes", return_value=2048 + 250),
}


def check_histogram_case(name):
    *problem, wanted = HISTOGRAM_CASES[name]
    tuning = Tuning(launch_seconds=1e-12) if wanted == "batches" else Tuning()
    reached, plan = {None}, Form.batches

    def build(data, sums):
        on = CudaSums(data, sums, 1, None, tuning) if sums else CudaBackend(data, 1, None, tuning)
        return CudaHistograms(on, data, sums)

    def watch(form, patterns, budget):
        found = plan(form, patterns, form.least_bytes if wanted == "batches" else budget)
        counts = {"slices": found.slices, "tiles": len(form.tiles) - 1, "batches": len(found.each)}
        counts["atoms"] = form.atoms.max()
        counts["wholes"] = form.channels / max(form.whole_rows, 1)
        if form.data is not histograms._sample(form.kind)[0]:  # of the check at first use
            reached.update(key for key, count in counts.items() if count > 1)
        return found

    with mock.patch.object(Form, "batches", watch), _SHRUNK.get(wanted, nullcontext()):
        check_histograms(build, 1, *problem, atoms=63 * (wanted == "atoms"))
    assert wanted in reached
