"""Seeded random problems of every kind, each held to exhaustive search.

    python -m tests.soak --count 100000

A seed fixes the problem, the back end, the strategy, the cache, the threads and the moment of any
stop. Without a GPU, "cuda" is the emulator.
"""

import argparse
import faulthandler
import sys
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from gpuodt import InfeasibleError, NoTreeFoundError
from gpuodt.search import Interrupted, SearchOptions, solve
from gpuodt.search.frames.binary.strategies import STRATEGIES
from tests.conftest import shrink_batches
from tests.emulator import cuda_for_tests
from tests.methods import test_queries
from tests.objectives import test_extremes, test_objectives
from tests.search import test_anytime
from tests.search.test_thresholds import check_classifier, check_objective
from tests.support import cuts, naive, queries
from tests.support.clock import FakeClock
from tests.support.objectives import IN_KERNELS, ON_HOST
from tests.support.problems import bitsets, check_optimal, hard_problem, random_problem

_STUCK_SECONDS = 300


def errors(seed, rng, search_options):
    X, y, problem = random_problem(seed, [0, 1, 2, 3, 4, 4, 5, 6, None], 0.3, n_tests=(2, 8))
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, search_options))


def stops(seed, rng, search_options):
    depths = [search_options.block_depth + more for more in (0, 1, 1, 2)]
    X, y, problem = hard_problem(seed, depths, limit_leaves=0.2, n_tests=(5, 8))
    data, search_options = bitsets(X, y), replace(search_options, clock=FakeClock(1), started=0)
    moment = rng.random() * (solve(data, problem, search_options).result.seconds - 1)
    # With threads the search may end sooner this time, and Ctrl-C would then come after it.
    if search_options.n_jobs == 1 and moment > 1:
        search_options = replace(search_options, clock=FakeClock(1, interrupt_at=moment))
    else:
        search_options = replace(search_options, clock=FakeClock(1), time_limit=moment)
    try:
        solution = solve(data, problem, search_options)
    except Interrupted as stop:
        solution = stop.solution
    test_anytime.check_gap(X, y, problem, solution)


def objectives(seed, rng, search_options):
    kind = str(rng.choice(IN_KERNELS + ON_HOST * (search_options.backend != "cuda")))
    sizes = {"n_tests": (2, 7), "row_counts": [2, 12, 40, 65]}
    depths = [1, 2, 3, 4, 5, None]
    test_objectives.check_objective(kind, seed, search_options, depths, may_show_gap=True, **sizes)


def extremes(seed, rng, search_options):
    kinds = IN_KERNELS + ON_HOST * (search_options.backend != "cuda")
    if rng.random() < 0.3:
        clock = FakeClock(1e-3)
        search_options = replace(
            search_options, time_limit=2 ** rng.uniform(-9, -3), clock=clock, started=clock()
        )
    test_extremes.check_extremes(str(rng.choice(kinds)), seed, search_options)


def thresholds(seed, rng, search_options):
    depth, n_rows = [(1, 30), (2, 24), (3, 14), (4, 11)][rng.integers(4)]
    if rng.random() < 0.75:
        check_classifier(search_options.backend, seed, depth, n_rows)
    else:
        check_objective(
            search_options.backend, str(rng.choice(IN_KERNELS)), seed, min(depth, 3), 12
        )


def stopped_thresholds(seed, rng, search_options):
    X, y = cuts.table(rng, 14, 2, 3)
    depth, least = int(rng.integers(2, 5)), int(rng.choice([1, 1, 2, 3]))
    case = queries.Case(X, y, "classes", {"max_depth": depth, "min_samples_leaf": least})
    model = _on_a_clock(case, rng, search_options).set_params(max_thresholds=None).fit(X, y)
    best = naive.optimum(cuts.every_test(X), y, depth, least)
    assert model.result_.lower_bound <= best <= model.result_.objective
    assert model.result_.objective == (model.predict(X) != y).sum()
    assert not model.result_.optimal or model.result_.objective == best


def _query(seed, rng):
    if rng.random() < 0.3:
        metric = test_queries.METRICS[rng.integers(4)]
        return queries.random_case(seed, test_queries.KINDS * (seed % 3 == 0), (1, 2, 2, 3), metric)
    if rng.random() < 0.2:
        return queries.random_case(seed, test_queries.ON_PATHS, tasks=("values", "rewards"))
    return queries.random_case(seed, test_queries.KINDS)


def _on_a_clock(case, rng, search_options):
    model = case.model(time_limit=2 ** rng.uniform(-9, -3), **_parameters(search_options))
    model._clock = FakeClock(1e-3)
    return model


def _parameters(search_options):
    return {name: getattr(search_options, name) for name in ("backend", "n_jobs", "strategy")}


def constraints(seed, rng, search_options):
    queries.check_fit(_query(seed, rng), **_parameters(search_options))


def stopped_constraints(seed, rng, search_options):
    case = _query(seed, rng)
    best = queries.optimum(case)
    try:
        result = _on_a_clock(case, rng, search_options).fit(*case.data).result_
    except InfeasibleError:
        assert best == np.inf
    except NoTreeFoundError:
        assert case.constraints or case.score
    else:
        assert result.lower_bound - 1e-7 <= best <= result.objective + 1e-7
        assert not result.optimal or result.objective <= best + 1e-7


def several_trees(seed, rng, search_options):
    if (style := rng.integers(4)) < 2:
        k, within = [(5, None), (40, None), (60, 1.0)][rng.integers(3)]
        case = test_queries.listed_case(seed)
        test_queries.check_best_trees(case, k, within, **_parameters(search_options))
        return
    case = queries.random_case(seed, test_queries.ON_PATHS * (seed % 2), (2, 2, 3), coupled=True)
    check = test_queries.check_pareto_front if style == 2 else test_queries.check_fairness_front
    check(case, **_parameters(search_options))


# The shares favour the kinds that are quick to enumerate.
KINDS = {
    errors: 0.48,
    stops: 0.08,
    objectives: 0.2,
    extremes: 0.1,
    thresholds: 0.05,
    stopped_thresholds: 0.015,
    constraints: 0.05,
    stopped_constraints: 0.015,
    several_trees: 0.01,
}
BACK_ENDS = {"cpu": 0.7, "numpy": 0.285, "cuda": 0.015}


def draw(seed):
    rng = np.random.default_rng([seed, 13])
    kind, backend = (rng.choice(list(each), p=list(each.values())) for each in (KINDS, BACK_ENDS))
    return kind, str(backend)


def check(seed, kind, backend):
    rng = np.random.default_rng([seed, 14])
    block_depth = int(rng.choice([4, 4, 4, 4, 3, 2, 1]))
    search_options = SearchOptions(
        str(rng.choice(list(STRATEGIES))),
        backend=backend,
        n_jobs=int(rng.choice([1, 1, 2, 3])),
        # Shallow blocks with hardly any cache would take exponential time.
        cache_entries=rng.choice([None, None, 2, 40]) if block_depth == 4 else None,
        block_depth=block_depth,
    )
    with (
        pytest.MonkeyPatch.context() as patch,
        cuda_for_tests() if backend == "cuda" else nullcontext(),
        warnings.catch_warnings(action="error", category=RuntimeWarning),
    ):
        if kind in (thresholds, stopped_thresholds):
            cuts.always_rank(patch)
        if rng.random() < 0.15:
            shrink_batches(patch)
        kind(seed, rng, search_options)


def main():
    options = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options.add_argument("--first", type=int, default=0, help="the first seed")
    options.add_argument("--count", type=int, default=1000)
    options.add_argument("--only", choices=[kind.__name__ for kind in KINDS])
    arguments = options.parse_args()
    done, failed = Counter(), []
    for seed in range(arguments.first, arguments.first + arguments.count):
        kind, backend = draw(seed)
        kind = globals()[arguments.only] if arguments.only else kind
        faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)
        print(f"seed {seed}", end="\r", file=sys.stderr)
        try:
            check(seed, kind, backend)
        except (Exception, pytest.fail.Exception):
            failed.append(seed)
            print(f"Seed {seed}, {kind.__name__} on {backend}:", traceback.format_exc(), flush=True)
        done.update([kind.__name__, backend])
    print(f"{arguments.count:,} problems, {len(failed)} wrong: {dict(done.most_common())}")
    sys.exit(f"Wrong: seeds {failed}" if failed else 0)


if __name__ == "__main__":
    main()
