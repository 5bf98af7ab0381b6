"""The back ends for every cut, against their definition."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cpu.cuts import compiled_survey
from gpuodt.backends.cpu.target import FLAVOUR
from gpuodt.backends.cuts import refine
from gpuodt.backends.numpy import cuts as numpy_cuts
from tests import ROOT
from tests.support.cuts import always_rank, check_cut_backend, ranked_table
from tests.support.objectives import IN_KERNELS

TWIN = """
import numpy as np, pytest
from tests.support.cuts import always_rank, check_cut_backend, ranked_table
always_rank(pytest.MonkeyPatch())
for seed in range(6):
    rng = np.random.default_rng(seed)
    check_cut_backend("cpu", ranked_table("errors", rng, 60, 3, 2 + seed % 3, 1 + seed // 3), rng)
"""


@pytest.fixture(autouse=True)
def _ranked(monkeypatch):
    always_rank(monkeypatch)


@pytest.mark.parametrize("kind", ["errors", *IN_KERNELS])
def test_kernels_equal_their_definition(backend, kind):
    for seed in range(6 if kind == "errors" else 2):
        rng = np.random.default_rng(seed)
        n_rows = 70 if seed < 2 else rng.integers(4, 40)
        ranked = ranked_table(kind, rng, n_rows, 2, 2 + seed % 3, 1 + 3 * (seed % 2))
        check_cut_backend(backend, ranked, rng)


@pytest.mark.parametrize("kind", ["errors", "weights", "policy", "squared", "outputs"])
def test_the_compiled_survey_equals_numpys(kind):
    for seed in range(5):
        rng, least = np.random.default_rng(seed), 1 + seed % 3
        ranked = ranked_table(kind, rng, 50, 4, 2 + seed)
        inside = rng.random(50) < 0.7
        found, expected = compiled_survey(ranked)(inside, least), ranked.survey(inside, least)
        assert_array_equal(found.gain, expected.gain)
        legal = expected.gain > -np.inf
        assert_array_equal(np.array(found)[:, legal], np.array(expected)[:, legal])


@pytest.mark.parametrize("width", [3, 50])
def test_rounds_of_any_width(width, monkeypatch):
    monkeypatch.setattr(numpy_cuts, "refine", lambda *given: refine.refine(*given[:-1], width))
    monkeypatch.setattr(refine, "_MOST_PROBES", 2)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        check_cut_backend("numpy", ranked_table("errors", rng, 50, 3, 3, 1 + seed % 2 * 4), rng)


@pytest.mark.other_targets
def test_the_kernels_of_the_other_vector_width():
    """Only 64-byte vectors take a mark as their mask. LLVM compiles them for any processor."""
    other = "portable" if FLAVOUR.vector_bytes == 64 else "avx512"
    environment = os.environ | {"GPUODT_CPU_KERNELS": other}
    subprocess.run([sys.executable, "-c", TWIN], cwd=ROOT, env=environment, check=True)
