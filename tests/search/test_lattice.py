"""The lattice: its axes, every back end's fill against exhaustive search, and the tie rule."""

import tracemalloc
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from gpuodt.backends.protocol import Cancelled, Stop
from gpuodt.search import Problem, SearchOptions, plan, ties
from gpuodt.search.budget import Budget
from gpuodt.search.frames.binary import lattice
from gpuodt.search.frames.binary.axes import group_tests
from gpuodt.search.frames.binary.stages import BinaryStages
from gpuodt.search.frames.binary.strategies import needful_passes
from gpuodt.search.incumbent import Incumbent
from gpuodt.search.node import UNLIMITED, extend
from gpuodt.search.solver import open_driver
from tests.emulator import emulated
from tests.emulator.lattice_cases import LATTICE_CASES, check_lattice_case
from tests.support import naive
from tests.support.objectives import IN_KERNELS, packed, twins
from tests.support.problems import bitsets, random_table

ROOM = 1 << 30


def column_tests(values, levels, kind):
    if kind == "cuts":
        return values[:, None] <= np.arange(levels - 1)
    return values[:, None] == np.arange(levels - (kind == "dummies"))


def columns_table(rng, n_rows, n_tests, n_classes):
    """Shuffled cuts and levels, some negated, with labels that follow a parity of the columns."""
    parts, total = [], np.zeros(n_rows, int)
    while sum(part.shape[1] for part in parts) < n_tests:
        values = rng.integers(levels := rng.choice([2, 2, 3, 4, 5]), size=n_rows)
        parts.append(column_tests(values, levels, rng.choice(["cuts", "one-hot", "dummies"])))
        total += values * (rng.random() < 0.8)
    X = np.hstack(parts)[:, rng.permutation(n_tests)] ^ (rng.random(n_tests) < 0.3)
    noisy = rng.random(n_rows) < rng.choice([0, 0.1, 0.3])
    return X, np.where(noisy, rng.integers(n_classes, size=n_rows), total % n_classes)


def seeded(seed, n_tests=(1, 9), row_counts=(12, 40, 65, 130, 600)):
    """A table with a depth, a minimum leaf size and a penalty."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice(row_counts), rng.integers(*n_tests), rng.choice([2, 2, 3, 9])
    X, y = (random_table if seed % 3 == 0 else columns_table)(rng, *sizes)
    depth = [None, None, None, 1, 2, 3, 4, 5, 6][rng.integers(9)]
    penalty = rng.choice([0, 0, 0, 1, 1, 2, 0.5, 0.1, 0.001, 1 / 3, 1e-9, 1e12])
    return X, y, depth, int(rng.choice([1, 1, 2, 3, 5])), float(penalty)


@contextmanager
def opened(data, problem, backend="cpu", **options):
    options = SearchOptions(backend=backend, n_jobs=1, **options)
    with closing(Budget(options)) as budget, open_driver(data, problem, options, budget) as both:
        yield both


def filled(space, node):
    return lattice.fill(space, node, lattice.lay_out(space, node, ROOM), Stop())


def leaves_of(X, space, node, entry):
    """The rows in each leaf of an entry's plan, which must keep to the node's limits."""
    columns, top = naive.columns(X, space.data), node.cover.itemset
    ends = {at: code for at, code in plan.unfold(entry.plan, top).items() if code < 0}
    leaves = [np.flatnonzero(naive.cover(columns, itemset)) for itemset in ends]
    assert entry.lower == entry.upper
    assert set(ends.values()) == {plan.LEAF_CODE}
    assert max(map(len, ends)) - len(top) <= node.depth
    assert min(map(len, leaves)) >= space.min_leaf
    assert space.prices.cost(sum(space.leaf_errors(list(ends))), len(ends) - 1) == entry.upper
    return leaves


def check_counted(X, y, depth, min_leaf, penalty, backend, itemset=()):
    """Returns the cost type, or None if the cover has no test."""
    with opened(bitsets(X, y), Problem(depth, min_leaf, penalty), backend) as (driver, node):
        space = driver.space
        if itemset and len(node.cover.tests):
            (cover,) = space.survey([extend((), int(node.cover.tests[-1]), *itemset)])
            node = space.node(cover, UNLIMITED if depth is None else depth, 0)
        if not len(node.cover.tests):
            assert lattice.lay_out(space, node, ROOM) is None
            return None
        leaves = leaves_of(X, space, node, filled(space, node).entry)
        errors = sum(len(rows) - np.bincount(y[rows]).max() for rows in leaves)
        rows = np.concatenate(leaves)
        best = naive.optimum(X[rows], y[rows], depth, min_leaf, penalty)
        assert errors + Fraction(str(penalty)) * (len(leaves) - 1) == best
        return lattice.lay_out(space, node, ROOM).lattice.cost_type.itemsize


def test_counted_errors(backend):
    seeds = range({"cpu": 150, "numpy": 60, "cuda": 24}[backend])
    sizes = {
        check_counted(*seeded(seed), backend, [(), (), (0,), (1,)][seed % 4]) for seed in seeds
    }
    assert sizes >= {2, 4}


@pytest.mark.parametrize(("depth", "min_leaf"), [(None, 1), (None, 3), (5, 1), (6, 2)])
def test_parity_gains_nothing_until_the_last_test(backend, depth, min_leaf):
    X = np.array(list(product([False, True], repeat=7)))
    check_counted(X, X[:, 1:].sum(axis=1) % 2, depth, min_leaf, 0.5, backend)


@pytest.mark.parametrize("penalty", [15, 15.999, 16, 17])
def test_a_split_that_only_just_pays(backend, penalty):
    X = np.array(list(product([False, True], repeat=5)))
    check_counted(X, X[:, 0].astype(int), None, 1, penalty, backend)


@pytest.mark.parametrize(
    ("copies", "penalty", "size"), [(254, 1, 2), (256, 1, 4), (256, 1 / 3e6, 8), (3, 1e-9, 8)]
)
def test_costs_take_the_narrowest_type_that_holds_them(backend, copies, penalty, size):
    X = np.array(list(product([False, True], repeat=7))).repeat(copies, axis=0)
    y = X[:, :5].sum(axis=1) % 2
    assert check_counted(X, y, None, copies + 1, penalty, backend) == size


@pytest.mark.parametrize("kind", [*IN_KERNELS, "additive"])
def test_sums(backend, kind):
    if (backend, kind) == ("cuda", "additive"):
        pytest.skip("Objectives written in Python have no CUDA kernels.")
    for seed in range(4 if backend == "cuda" else 9):
        X, labels, depth, min_leaf, penalty = seeded(seed + len(kind), (3, 7), (40, 90))
        objective, cost = twins(kind, np.random.default_rng([seed, *kind.encode()]), labels)
        problem = Problem(depth, min_leaf, penalty, None, objective)
        with opened(packed(X, objective), problem, backend) as (driver, root):
            leaves = leaves_of(X, driver.space, root, filled(driver.space, root).entry)
        best = naive.least_cost(X, cost, depth, min_leaf, penalty)
        found = sum(map(cost, leaves)) + penalty * (len(leaves) - 1)
        assert found == pytest.approx(best, abs=1e-9 * (1 + abs(cost(np.arange(len(X))))))


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("name", LATTICE_CASES)
def test_every_cell_is_the_same_as_in_numpy(backend, name):
    check_lattice_case(name, backend)


def test_a_device_without_room_declines():
    X, y = columns_table(np.random.default_rng(0), 200, 8, 2)
    with emulated(), opened(bitsets(X, y), Problem(None), "cuda") as (driver, root):
        assert lattice.lay_out(driver.space, root, ROOM)
        driver.space.backend._residents[0].budget = 1000
        assert lattice.lay_out(driver.space, root, ROOM) is None


def test_a_loss_of_rows_has_no_lattice():
    X, labels = columns_table(np.random.default_rng(0), 40, 5, 2)
    objective, _ = twins("absolute", np.random.default_rng(0), labels)
    with opened(packed(X, objective), Problem(None, objective=objective), "numpy") as (
        driver,
        root,
    ):
        assert lattice.lay_out(driver.space, root, ROOM) is None


@pytest.mark.usefixtures("frames_only")
def test_the_tree_is_the_one_that_frames_pick():
    needed_discrepancies = 0
    for seed in range(70):
        X, y, depth, min_leaf, penalty = seeded(seed, (6, 9), (40, 65, 130))
        data, objective = bitsets(X, y), None
        if seed % 5 == 0:
            objective, _ = twins("squared", np.random.default_rng(seed), y)
            data = packed(X, objective)
        block_depth = [4, 2, 3, 2][seed % 4]
        problem = Problem(depth and depth + block_depth - 1, min_leaf, penalty, None, objective)
        with opened(data, problem, block_depth=block_depth) as (driver, root):
            space, full = driver.space, filled(driver.space, root)
            limits = list(needful_passes(root, block_depth))
            found = lattice.first_tree(space, full, limits)
            stages = BinaryStages(driver, Incumbent(driver, root), "auto")
            expected = stages._first_tree(full.entry.upper, limits)
            assert found == expected
            needed_discrepancies += (
                found.get((), 0) not in (0, root.cover.tests[0]) and found[()] > 0
            )
            whole = ties.fill_stubs(driver, found)
            leaves_of(X, space, root, full.entry._replace(plan=plan.fold(whole)))
    assert needed_discrepancies > 5


def states_by_axis(X, most_cells=ROOM):
    tests = {test: naive._as_set(column) for test, column in enumerate(X.T)}
    groups = group_tests((1 << len(X)) - 1, tests, most_cells)
    return groups and sorted(len(group.states) for group in groups)


@pytest.mark.parametrize(
    ("columns", "states"),
    [
        ([(3, "one-hot")] * 9, [7] * 9),
        ([(4, "dummies")] * 3 + [(3, "dummies")] * 3, [6, 6, 6, 11, 11, 11]),
        ([(2, "cuts"), (9, "cuts"), (20, "cuts"), (5, "one-hot")], [3, 31, 45, 210]),
    ],
)
def test_columns_become_axes_in_any_order(columns, states):
    for rng in map(np.random.default_rng, range(3)):
        X = np.hstack([column_tests(rng.integers(n, size=2000), n, kind) for n, kind in columns])
        X = X[:, rng.permutation(X.shape[1])] ^ (rng.random(X.shape[1]) < 0.5)
        assert states_by_axis(X) == states
        assert states_by_axis(X, np.prod(states) - 1) is None


def test_a_test_that_follows_from_others_joins_their_axis():
    a, b = np.random.default_rng(0).integers(3, size=(2, 500))
    X = np.column_stack([a == 0, a == 1, (a == 0) & (b == 0) | (a == 1), b == 0])
    assert np.prod(states_by_axis(X)) < 6 * 3 * 3


@pytest.mark.parametrize(("n_rows", "n_tests"), [(300, 50), (20_000, 50), (300, 4000)])
def test_wide_tables_are_refused(n_rows, n_tests):
    rng = np.random.default_rng(0)
    data = bitsets(rng.random((n_rows, n_tests)) < 0.5, rng.integers(2, size=n_rows))
    with opened(data, Problem(None), "numpy") as (driver, root):
        assert lattice.lay_out(driver.space, root, ROOM) is None


def test_a_long_table_is_added_up_in_parts(monkeypatch):
    monkeypatch.setattr(lattice, "_PART_WORDS", 2)
    monkeypatch.setattr(lattice, "_SAMPLE_WORDS", 1)
    monkeypatch.setattr("gpuodt.backends.numpy.lattice._PART_NUMBERS", 200)
    for seed in range(6):
        check_counted(*seeded(seed, (7, 9), [600]), "numpy", [(), (1,)][seed % 2])


@pytest.mark.parametrize("name", ["cpu", "numpy"])
@pytest.mark.parametrize("depth", [None, 6])
def test_a_fill_keeps_within_its_bytes(name, depth):
    rng = np.random.default_rng(0)
    data = bitsets(rng.random((900, 13)) < 0.5, rng.integers(3, size=900))
    with opened(data, Problem(depth, 1, 2.0), name) as (driver, root):
        layout = lattice.lay_out(driver.space, root, ROOM)
        assert layout.cells == 3**13
        assert lattice.lay_out(driver.space, root, layout.nbytes - 1) is None
        if name == "cpu":
            lattice.fill(driver.space, root, layout, Stop())  # the compiler's memory does not count
        tracemalloc.start()
        try:
            lattice.fill(driver.space, root, layout, Stop())
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert layout.nbytes / 4 < peak <= layout.nbytes


def test_a_stop_ends_the_kernel(backend, monkeypatch):
    X, y = columns_table(np.random.default_rng(0), 200, 8, 2)
    stop, add_up = Stop(), lattice._atom_sums
    monkeypatch.setattr(lattice, "_atom_sums", lambda *given: (add_up(*given), stop.set())[0])
    monkeypatch.setattr(lattice, "Filled", lambda *_: None)
    with opened(bitsets(X, y), Problem(None), backend) as (driver, root), pytest.raises(Cancelled):
        lattice.fill(driver.space, root, lattice.lay_out(driver.space, root, ROOM), stop)
