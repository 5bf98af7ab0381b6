"""The measurements of `gpu.py`, which runs each in a process of its own, on generated data.

    python -m benchmarks.gpu_targets NAME SECONDS

The outcome is printed as JSON, after the word OUTCOME.
"""

from __future__ import annotations

import argparse
import json
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.common import load, long_table
from gpuodt import (
    OptimalPolicyTree,
    OptimalSurvivalTree,
    OptimalTreeClassifier,
    OptimalTreeRegressor,
    fit_many,
)
from gpuodt.backends.cuda import CudaBackend, devices, self_check
from gpuodt.backends.cuda.counting import Counter
from gpuodt.backends.cuda.lane import Lane
from gpuodt.backends.cuda.plan import Planner, Tuning, boxes, roots_of
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.protocol import Stop, Sweep
from gpuodt.data.bitsets import Bitsets, pack
from gpuodt.search import Problem, SearchOptions, solve
from gpuodt.search.result import Result

H100_PEAK_TOPS = 7643  # two operations per pair of bits; GH200 in astron-rd/cudapeak-results
BACKENDS = "cuda", "cpu"


class Sizes(NamedTuple):
    """Tables as (rows, tests). `mixed`, `numeric` and `binned` are (rows, columns)."""

    long: tuple[int, int] = (1_000_000, 128)
    # The shapes of australian-credit, german-credit and kr-vs-kp.
    short: tuple[tuple[int, int], ...] = ((653, 125), (1000, 112), (3196, 73))
    slow_seconds: float = 1.0
    repeated: tuple[int, int] = (50_000, 100)
    fits: int = 1000
    sums: tuple[int, int] = (100_000, 100)
    mixed: tuple[int, int] = (48_842, 14)  # the shape of the adult table
    cuts: int = 16
    numeric: tuple[int, int] = (20_000, 10)
    # The CPU has one kernel for covers below 2 ** 15 rows, and one for the others.
    warm_up_rows: tuple[int, ...] = (300, 40_000)
    credit: tuple[int, int] = (1000, 112)  # the shape of german-credit
    resampled: tuple[int, int] = (1000, 100)
    resamples: int = 20_000
    binned: tuple[int, int] = (1_000_000, 16)
    most_bins: int = 32
    peak_tops: float = H100_PEAK_TOPS
    data: Path | None = None  # a folder that holds german-credit itself


TOY = Sizes((700, 10), ((60, 9),), 0, (200, 9), 2, (100, 9), (200, 3), 2, (60, 3), (300,))
TOY = TOY._replace(credit=(60, 9), resampled=(60, 9), resamples=3, binned=(200, 4), most_bins=3)


class Outcome(NamedTuple):
    passed: bool
    cuda: str = ""
    cpu: str = ""


def table(n_rows: int, n_tests: int, seed: int = 0) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Packed answers and labels. Noise and a rule of 8 tests leave the bounds little to prune."""
    rng = np.random.default_rng(seed)
    answers = rng.integers(256, size=(n_rows, -(-n_tests // 8)), dtype=np.uint8)
    return answers, rng.integers(2, size=256)[answers[:, 0]] ^ (rng.random(n_rows) < 0.2)


def bitsets(n_rows: int, n_tests: int) -> Bitsets:
    answers, y = table(n_rows, n_tests)
    return pack(answers, n_tests, y, 2)


def unpacked(n_rows: int, n_tests: int) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    answers, y = table(n_rows, n_tests)
    return np.unpackbits(answers, axis=1, count=n_tests, bitorder="little"), y


def search(
    data: Bitsets, depth: int, backend: str, limit: float | None, jobs: int | None
) -> Result:
    return solve(
        data, Problem(depth), SearchOptions(time_limit=limit, backend=backend, n_jobs=jobs)
    ).result


def shown(result: Result) -> str:
    return f"{result.seconds:.3g} s" + ("" if result.optimal else f" ({result.status})")


def check_agreement(cuda: Result, cpu: Result) -> None:
    bound, best = max(cuda.lower_bound, cpu.lower_bound), min(cuda.objective, cpu.objective)
    # Real objectives are proven to a millionth. Counts here are too small for that to hide a row.
    if bound > best and not math.isclose(bound, best, rel_tol=1e-6):
        raise AssertionError(f"The back ends disagree: {cuda} against {cpu}")


def warm_up(sizes: Sizes) -> None:
    """Compile or load the kernels, so that no timing includes that."""
    for n_rows in sizes.warm_up_rows:
        for backend in BACKENDS:
            search(bitsets(n_rows, 10), 4, backend, None, None)


def card(sizes: Sizes, limit: float) -> Outcome:
    (device,) = devices.runtime.open(None)
    versions = ", ".join(map(" ".join, devices.runtime.driver().versions().items()))
    return Outcome(True, f"{CudaBackend.describe(device)}, sm_{device.card.capability}; {versions}")


def both_fits(make: Callable[..., Any], X: Any, y: Any, limit: float) -> list[Any]:
    """A model from each back end, after a small fit that loads its kernels."""
    models, corner = [], pd.DataFrame(X[:200]).iloc[:, :8]
    for backend in BACKENDS:
        settings = {"backend": backend, "verbose": False}
        make(**settings, time_limit=None).fit(corner, y[:200])
        models.append(make(**settings, time_limit=limit * 0.4).fit(X, y))
        print(type(models[-1]).__name__, backend, shown(models[-1].result_), flush=True)
    check_agreement(*(model.result_ for model in models))
    return models


def same_tree(make: Callable[..., Any], X: Any, y: Any, limit: float) -> Outcome:
    cuda, cpu = both_fits(make, X, y, limit)
    proven = cuda.result_.optimal and cpu.result_.optimal
    if proven and cuda.export_text() != cpu.export_text():
        raise AssertionError(f"The trees differ:\n{cuda.export_text()}\n{cpu.export_text()}")
    return Outcome(proven, shown(cuda.result_), shown(cpu.result_))


def mixed_table(sizes: Sizes, limit: float) -> Outcome:
    """A whole fit, from numbers with missing values and categories to the tree."""
    warm_up(sizes)
    (n_rows, n_columns), rng = sizes.mixed, np.random.default_rng(0)
    values = rng.random((n_rows, n_columns))
    y = values[:, 0] + values[:, 1] * values[:, 2] + rng.normal(0, 0.2, n_rows) > 0.9
    X = pd.DataFrame(values).add_prefix("x")
    for name in X.columns[1::2]:
        X[name] = np.array(list("abcde"))[(5 * X[name]).astype(int)]
    X.loc[::50, "x0"] = np.nan
    return same_tree(partial(OptimalTreeClassifier, 4, max_thresholds=sizes.cuts), X, y, limit)


def every_threshold(sizes: Sizes, limit: float) -> Outcome:
    rng = np.random.default_rng(0)
    X = rng.random(sizes.numeric).round(3)
    y = (X[:, 0] > 0.4) & (X[:, 1] + X[:, 2] > 0.8) | (rng.random(len(X)) < 0.02)
    return same_tree(partial(OptimalTreeClassifier, 2, max_thresholds=None), X, y, limit)


def other_objectives(sizes: Sizes, limit: float) -> Outcome:
    """One task for each leaf function. The CPU need not finish, but must not contradict."""
    X, labels = unpacked(*sizes.sums)
    noise = np.random.default_rng(1).random((len(X), 2))
    tasks = {
        OptimalPolicyTree: noise + np.eye(2)[labels],
        OptimalTreeRegressor: noise[:, 0] + labels,
        OptimalSurvivalTree: np.column_stack([noise[:, 0] < 0.7, 0.1 + noise[:, 1] + labels]),
    }
    fits = [both_fits(partial(task, max_depth=4), X, y, limit / 4) for task, y in tasks.items()]
    cells = ("; ".join(shown(model.result_) for model in each) for each in zip(*fits, strict=True))
    return Outcome(all(cuda.result_.optimal for cuda, _ in fits), *cells)


def long_search(depth: int, target: float, sizes: Sizes, limit: float) -> Outcome:
    warm_up(sizes)
    data = bitsets(*sizes.long)
    search(data, 2, "cuda", limit / 10, None)
    cuda = search(data, depth, "cuda", limit * 0.5, None)
    print("cuda", shown(cuda), flush=True)
    cpu = search(data, depth, "cpu", limit * 0.3, None)
    check_agreement(cuda, cpu)
    return Outcome(cuda.optimal and cuda.seconds <= target, shown(cuda), shown(cpu))


def short_searches(sizes: Sizes, limit: float) -> Outcome:
    warm_up(sizes)
    share, by_cuda, by_cores = limit / len(sizes.short), [], []
    for shape in sizes.short:
        data = bitsets(*shape)
        cuda, one = search(data, 5, "cuda", share / 6, None), search(data, 5, "cpu", share / 2, 1)
        cores = search(data, 5, "cpu", share / 4, None)
        check_agreement(cuda, one)
        print(shape, *map(shown, (cuda, one, cores)), flush=True)
        if not cuda.optimal:
            return Outcome(False, shown(cuda))
        # A core that ran out of time makes the ratio too small, never too large.
        if one.seconds > sizes.slow_seconds:
            by_cuda.append(one.seconds / cuda.seconds)
            by_cores.append(one.seconds / cores.seconds)
    if not by_cuda:
        return Outcome(False, "no run on one core was slow enough to count")
    gain = geometric_mean(by_cuda)
    return Outcome(gain >= 50, f"{gain:.3g} times", f"{geometric_mean(by_cores):.3g} times")


def repeated_fits(sizes: Sizes, limit: float) -> Outcome:
    warm_up(sizes)
    X, y = unpacked(*sizes.repeated)

    def fits(backend: str, seconds: float) -> tuple[list[Result], float]:
        results: list[Result] = []
        started = time.perf_counter()
        while len(results) < sizes.fits and time.perf_counter() - started < seconds:
            model = OptimalTreeClassifier(max_depth=4, backend=backend, time_limit=limit / 10)
            results.append(model.fit(X, np.roll(y, len(results))).result_)
        return results, len(results) / (time.perf_counter() - started)

    (cuda, rate), (cpu, cpu_rate) = fits("cuda", limit * 0.8), fits("cpu", limit / 15)
    for pair in zip(cuda, cpu, strict=False):
        check_agreement(*pair)
    proven = sum(result.optimal for result in cuda)
    return Outcome(
        proven == sizes.fits and rate >= 20,
        f"{rate:.3g} a second, {proven} proven",
        f"{cpu_rate:.3g} a second",
    )


def timed_fits(make: Callable[..., Any], X: Any, y: Any, target: float, limit: float) -> Outcome:
    """The median of whole fits, from the table to the tree. The first loads the kernels."""
    found = []
    for backend, share in zip(BACKENDS, (0.5, 0.3), strict=True):
        times: list[float] = []
        while len(times) < 8 and sum(times) < limit * share / 2:
            model = make(backend=backend, time_limit=limit * share / 2, verbose=False)
            started = time.perf_counter()
            model.fit(X, y)
            times.append(time.perf_counter() - started)
        found.append(replace(model.result_, seconds=median(times[1:] or times)))
        print(backend, shown(found[-1]), flush=True)
    cuda, cpu = found
    check_agreement(cuda, cpu)
    return Outcome(cuda.optimal and cuda.seconds <= target, shown(cuda), shown(cpu))


def german_credit(sizes: Sizes, limit: float) -> Outcome:
    """Its children share one sweep that prunes nothing, so a table of its shape takes as long."""
    X, y = load(sizes.data, "german-credit") if sizes.data else unpacked(*sizes.credit)
    return timed_fits(partial(OptimalTreeClassifier, 5), X, y, 0.02, limit)


def binned_table(depth: int, bins: int, target: float, sizes: Sizes, limit: float) -> Outcome:
    make = partial(OptimalTreeClassifier, depth, max_thresholds=min(bins, sizes.most_bins) - 1)
    return timed_fits(make, *long_table(*sizes.binned), target, limit)


def bootstraps(sizes: Sizes, limit: float) -> Outcome:
    """The CPU takes the first few of them."""
    X, y = unpacked(*sizes.resampled)
    rows = np.random.default_rng(0).integers(len(X), size=(sizes.resamples, len(X)))
    objectives, rates = [], []
    for backend, some in zip(BACKENDS, (rows, rows[:1000]), strict=True):
        model = OptimalTreeClassifier(3, backend=backend, verbose=False)
        fit_many(model, X, y, rows=some[:100])
        started = time.perf_counter()
        objectives.append(fit_many(model, X, y, rows=some).objectives)
        rates.append(len(some) / (time.perf_counter() - started))
    np.testing.assert_array_equal(objectives[0][:1000], objectives[1])
    return Outcome(rates[0] >= 20_000, *(f"{rate:,.0f} a second" for rate in rates))


def counting_rate(sizes: Sizes, limit: float) -> Outcome:
    (device,) = devices.runtime.open(None)
    tops, peak = counting_tops(device, device.mma, bitsets(*sizes.long), limit), sizes.peak_tops
    return Outcome(tops >= 0.4 * peak, f"{tops:.4g} TOPS, {tops / peak:.0%} of {peak:g}")


def int8_counting(sizes: Sizes, limit: float) -> Outcome:
    """Only cards from sm_100 choose it, but any from sm_80 can try it."""
    (device,) = devices.runtime.open(None)
    if "int8" not in devices.mmas_of(device.card):
        return Outcome(True, "this card has no int8 MMA")
    if not device.run(partial(self_check.mma_agrees, "int8")):
        raise AssertionError("The int8 MMA and __popc count differently.")
    data = bitsets(*sizes.long)
    int8, popc = (counting_tops(device, mma, data, limit / 2) for mma in ("int8", None))
    return Outcome(int8 > popc, f"{int8:.4g} TOPS, against {popc:.4g} by __popc")


def counting_tops(device: devices.Device, mma: str | None, data: Bitsets, limit: float) -> float:
    """The counting launches of a depth-4 sweep. Padding is timed but earns no credit."""
    n = data.n_tests + 1
    lists = ([[1]], [range(n)], [n], [data.n_rows])
    itemsets, tests, n_tests, n_rows = (np.array(part, np.int32) for part in lists)
    job = Sweep(itemsets, tests, n_tests, n_rows, 4, 0, n, sized=False)
    planner = Planner(data, 1, device.card, mma, Tuning(fuse_chunks=0))
    resident = Resident(device, data, planner)
    plan = resident.planner.batch(job, range(1), resident.budget)
    times: list[float] = []

    def count(lane: Lane) -> None:
        counter = Counter(lane, resident, plan, job, slice(1), Stop())
        cells = counter.reserve(plan.own_rows)
        while len(times) < 5 and sum(times) < limit / 2:
            lane.synchronize()
            started = time.perf_counter()
            for roots, ranks in boxes(roots_of(job, n), range(plan.pairs), n, plan.own_rows):
                counter.count(cells, 3, roots, ranks)
            lane.synchronize()
            times.append(time.perf_counter() - started)

    resident.device.run(count)
    return 2 * math.comb(n - 1, 3) * n * data.n_stored / min(times) / 1e12


MEASUREMENTS: dict[str, Callable[[Sizes, float], Outcome]] = {
    "card": card,
    "mixed-table": mixed_table,
    "depth-4": partial(long_search, 4, 0.25),
    "depth-5": partial(long_search, 5, 10),
    "counting": counting_rate,
    "int8": int8_counting,
    "german-credit": german_credit,
    "fit-many": bootstraps,
    "fine-cuts": partial(binned_table, 4, 32, 0.5),
    "deep-cuts": partial(binned_table, 5, 8, 1.0),
    "short-tables": short_searches,
    "objectives": other_objectives,
    "thresholds": every_threshold,
    "many-fits": repeated_fits,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MEASUREMENTS)
    parser.add_argument("seconds", type=float, help="to share among the searches")
    parser.add_argument("--peak", type=float, default=H100_PEAK_TOPS)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    sizes = (TOY if options.toy else Sizes())._replace(peak_tops=options.peak, data=options.data)
    passed, *cells = MEASUREMENTS[options.name](sizes, options.seconds)
    print("OUTCOME", json.dumps([bool(passed), *cells]))


if __name__ == "__main__":
    main()
