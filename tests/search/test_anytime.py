"""Searches stopped at seeded points: by the clock, by Ctrl-C, and by a failing device."""

import io
import sys
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure

from gpuodt.backends.cpu import CpuBackend
from gpuodt.backends.protocol import BackendError
from gpuodt.search import Interrupted, Problem, SearchOptions, solve
from gpuodt.search.frames.binary.strategies import STRATEGIES
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.problems import bitsets, check_tree, hard_problem, optimum

pytestmark = pytest.mark.usefixtures("frames_only")

TICK = 1e-4


def timed(clock=None, **options):
    return SearchOptions(
        **{"backend": "cpu", "n_jobs": 1, **options}, started=0, clock=clock or FakeClock(TICK)
    )


def check_gap(X, y, problem, solution):
    check_tree(X, y, problem, solution)
    result, best = solution.result, optimum(X, y, problem)
    assert result.lower_bound <= best <= result.objective
    assert result.gap == result.objective - result.lower_bound
    assert result.gap == 0 if result.optimal else result.status != "optimal"
    assert result.history[-1][1:] == (result.objective, result.lower_bound)
    assert all(step.lower_bound <= best + 1e-9 for step in result.history)
    for before, after in pairwise(result.history):
        assert before.seconds <= after.seconds
        assert before.objective >= after.objective - 1e-4
        assert before.lower_bound <= after.lower_bound


@pytest.mark.parametrize("seed", range(20))
def test_the_gap_is_true_wherever_the_clock_stops(seed, tiny_batches):
    strategy = list(STRATEGIES)[seed // 5]  # each meets each depth
    X, y, problem = hard_problem(seed, [4, 5, 6, 7, None], limit_leaves=0.25, n_tests=(7, 9))
    data = bitsets(X, y)
    whole = solve(data, problem, timed(strategy=strategy)).result.seconds
    for share in [0, *np.random.default_rng(seed).random(3) ** 2]:
        options = timed(strategy=strategy, time_limit=share * whole, n_jobs=1 + seed % 2)
        check_gap(X, y, problem, solve(data, problem, options))


def noise(n_rows=600, n_tests=30):
    rng = np.random.default_rng(0)
    return rng.random((n_rows, n_tests)) < 0.5, rng.integers(2, size=n_rows)


@pytest.mark.parametrize("min_leaf", [1, 7])
@pytest.mark.parametrize("depth", [4, 6, 9])
def test_no_time_at_all_still_gives_cart(backend, depth, min_leaf):
    X, y = noise(300, 12)
    _, result = solve(bitsets(X, y), Problem(depth, min_leaf), timed(backend=backend, time_limit=0))
    assert result.objective <= naive.cart_cost(X, y, depth, min_leaf)
    assert (result.status == "time_limit") == (result.gap > 0)


def test_the_start_improves_on_cart_before_the_proof_begins():
    X, y = noise()
    _, result = solve(bitsets(X, y), Problem(7), timed(time_limit=100 * TICK))
    greedy, two, three = (step.objective for step in result.history[:3])
    assert naive.cart_cost(X, y, 7) == greedy > two > three
    assert (result.status, result.optimal) == ("time_limit", False)


@pytest.mark.parametrize("seed", range(24))
def test_ctrl_c_keeps_the_best_tree(seed, tiny_batches):
    X, y, problem = hard_problem(seed, [4, 5, 6])
    data, clock = bitsets(X, y), FakeClock(1)
    solve(data, problem, timed(clock))
    moment = np.random.default_rng(seed).integers(2, clock.now)
    with pytest.raises(Interrupted) as caught:
        solve(data, problem, timed(FakeClock(1, interrupt_at=moment)))
    assert caught.value.solution.result.status == "interrupted"
    check_gap(X, y, problem, caught.value.solution)


@pytest.mark.parametrize("healthy_sweeps", [0, 3, 12])
def test_a_device_fault_keeps_the_best_tree(monkeypatch, healthy_sweeps):
    X, y = noise(300, 9)
    sweep, left = CpuBackend.sweep, iter(range(healthy_sweeps))

    def failing(self, job, stop):
        if next(left, None) is None:
            raise BackendError("The device failed.")
        return sweep(self, job, stop)

    monkeypatch.setattr(CpuBackend, "sweep", failing)
    with pytest.warns(RuntimeWarning, match="The device failed. The best tree so far is kept"):
        solution = solve(bitsets(X, y), Problem(6), timed())
    check_gap(X, y, Problem(6), solution)
    assert (solution.result.status, solution.result.backend) == ("error", "cpu")
    assert solution.result.objective <= naive.cart_cost(X, y, 6)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "verbose", "seconds", "shown"),
    [
        (Terminal, "auto", 3, True),
        (Terminal, "auto", 0.5, False),
        (Terminal, False, 3, False),
        (io.StringIO, "auto", 3, False),
        (io.StringIO, True, 3, True),
    ],
)
def test_progress(monkeypatch, capsys, stream, verbose, seconds, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setenv("TERM", "xterm")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    options = timed(FakeClock(0.01), time_limit=seconds, verbose=verbose)
    solve(bitsets(*noise()), Problem(7), options)
    text = sys.stderr.getvalue()
    if shown:
        assert all(word in text for word in ("best", "bound", "searched", "subtrees/s"))
    else:
        assert text == ""
    assert capsys.readouterr().out == ""


def test_progress_in_a_notebook(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    solve(bitsets(*noise()), Problem(7), timed(FakeClock(0.01), time_limit=2, verbose="auto"))
    text = capsys.readouterr().out
    assert text.count("\rbest ") > 1
    assert "\n" not in text


def test_the_history_plot():
    _, result = solve(bitsets(*noise()), Problem(6), timed(time_limit=100 * TICK))
    best, bound = result.plot_history(Figure().subplots()).get_lines()
    assert list(best.get_ydata()) == [step.objective for step in result.history]
    assert list(bound.get_ydata()) == [step.lower_bound for step in result.history]
