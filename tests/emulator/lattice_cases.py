"""Lattices that between them reach each cost type, each leaf function, and lines past a warp."""

from contextlib import ExitStack
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.numpy import lattice as numpy_lattice
from gpuodt.backends.protocol import Stop
from gpuodt.objectives.rewards import Rewards
from gpuodt.objectives.squared import SquaredError
from gpuodt.objectives.survival import Hazards
from gpuodt.search import Problem, SearchOptions
from gpuodt.search.frames.binary import lattice
from gpuodt.search.frames.binary.space import BinarySpace
from tests.support.objectives import packed
from tests.support.problems import bitsets

# name: (leaf function or classes, depth, minimum leaf size, penalty)
LATTICE_CASES = {
    "lattice_16_bits": (2, None, 1, 1),
    "lattice_32_bits": (4, 3, 4, 0.001),
    "lattice_64_bits": (3, None, 2, 1e-9),
    "lattice_least": ("least", 4, 1, 0),
    "lattice_squared": ("squared", None, 3, 0.5),
    "lattice_poisson": ("poisson", 2, 1, 0),
}


def check_lattice_case(name, backend="cuda"):
    """Every cell must be NumPy's. That kernel is itself held to exhaustive search."""
    kind, *limits = LATTICE_CASES[name]
    rng, objective = np.random.default_rng(0), None
    values = rng.integers(12, size=(4, 300, 1))
    X = np.hstack(
        [values[0] < [2, 5, 7, 9], values[1] % 3 == [0, 1, 2], values[2] < [4, 8], values[3] < 6]
    )
    y = (values.sum(axis=0) % 3 + rng.normal(size=(300, 3))).round(2)
    if kind == "least":
        objective = Rewards(y, rng.lognormal(size=300))
    elif kind == "squared":
        objective = SquaredError(y)
    elif kind == "poisson":
        objective = Hazards(y[:, 0] > 0.5, np.exp(y[:, 1]), None)
    data = packed(X, objective) if objective else bitsets(X, y[:, 0].astype(int) % kind)
    with ExitStack() as stack:
        options = SearchOptions(backend=backend)
        space = BinarySpace(data, Problem(*limits, None, objective), options, stack)
        if backend == "cuda":
            space.backend._residents[0].tuning = Tuning(launch_seconds=1e-6)
        layout = lattice.lay_out(space, root := space.root(), 1 << 30)
        assert layout.lattice.width > 32
        with mock.patch.object(space.backend, "fill", wraps=space.backend.fill) as fill:
            found = lattice.fill(space, root, layout, Stop())
        expected = numpy_lattice.fill(*fill.call_args.args)
        assert_array_equal(np.asarray(found._costs), expected.ravel(), strict=True)
