"""Everything that needs a GPU, within nine minutes and on generated data.

    python benchmarks/gpu.py

Runs the self-test, the GPU's tests and compute-sanitizer, then measures the H100 targets beside
the cpu back end. The exit status is 0 only if every row passed. A step that cannot run has failed.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))  # the checkout need not be installed

from gpuodt import OptimalTreeClassifier  # noqa: E402
from gpuodt.backends.cuda import devices  # noqa: E402
from gpuodt.backends.cuda.counting import Counter  # noqa: E402
from gpuodt.backends.cuda.lane import Lane  # noqa: E402
from gpuodt.backends.cuda.plan import Tuning, boxes, roots_of  # noqa: E402
from gpuodt.backends.cuda.resident import Resident  # noqa: E402
from gpuodt.backends.protocol import BackendError, Stop, Sweep  # noqa: E402
from gpuodt.data.bitsets import Bitsets, pack  # noqa: E402
from gpuodt.search import Means, Problem, solve  # noqa: E402
from gpuodt.search.result import Result  # noqa: E402

TOTAL_SECONDS = 520
H100_PEAK_TOPS = 7643  # two operations per pair of bits; GH200 in astron-rd/cudapeak-results


class Sizes(NamedTuple):
    """Tables as (rows, tests)."""

    long: tuple[int, int] = (1_000_000, 128)
    # The shapes of australian-credit, german-credit and kr-vs-kp.
    short: tuple[tuple[int, int], ...] = ((653, 125), (1000, 112), (3196, 73))
    slow_seconds: float = 1.0
    repeated: tuple[int, int] = (50_000, 100)
    fits: int = 1000


class Outcome(NamedTuple):
    passed: bool
    cuda: str = ""
    cpu: str = ""


class Step(NamedTuple):
    work: str
    target: str
    seconds: float  # the most that it may take
    run: Callable[[float], Outcome]


def table(n_rows: int, n_tests: int, seed: int = 0) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Packed answers and labels. Noise and a rule of 8 tests leave the bounds little to prune."""
    rng = np.random.default_rng(seed)
    answers = rng.integers(256, size=(n_rows, -(-n_tests // 8)), dtype=np.uint8)
    return answers, rng.integers(2, size=256)[answers[:, 0]] ^ (rng.random(n_rows) < 0.2)


def bitsets(n_rows: int, n_tests: int) -> Bitsets:
    answers, y = table(n_rows, n_tests)
    return pack(answers, n_tests, y, 2)


def search(data: Bitsets, depth: int, backend: str, limit: float, jobs: int | None) -> Result:
    return solve(data, Problem(depth), Means(time_limit=limit, backend=backend, n_jobs=jobs)).result


def shown(result: Result) -> str:
    return f"{result.seconds:.3g} s" + ("" if result.optimal else f" ({result.status})")


def check_agreement(cuda: Result, cpu: Result) -> None:
    if max(cuda.lower_bound, cpu.lower_bound) > min(cuda.objective, cpu.objective):
        raise AssertionError(f"The back ends disagree: {cuda} against {cpu}")


def command(arguments: list[str], last_words: str, limit: float) -> Outcome:
    """Passes if the command succeeds in time, and prints `last_words` to show that it did work."""
    environment = os.environ | {"GPUODT_REQUIRE_GPU": "1"}
    with subprocess.Popen(
        arguments,
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=limit)
        finally:
            # Its children go too, or they would share the card with the measurements.
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    print(output[-3000:], flush=True)
    return Outcome(process.returncode == 0 and last_words in output)


def warm_up(limit: float) -> Outcome:
    data = bitsets(300, 12)
    cuda, cpu = (search(data, 5, backend, limit / 2, None) for backend in ("cuda", "cpu"))
    check_agreement(cuda, cpu)
    return Outcome(cuda.optimal and cpu.optimal, cuda.kernels, cpu.kernels)


def long_search(sizes: Sizes, depth: int, target: float, limit: float) -> Outcome:
    data = bitsets(*sizes.long)
    search(data, 2, "cuda", limit / 10, None)
    cuda, cpu = (search(data, depth, backend, limit * 0.4, None) for backend in ("cuda", "cpu"))
    check_agreement(cuda, cpu)
    return Outcome(cuda.optimal and cuda.seconds <= target, shown(cuda), shown(cpu))


def short_searches(sizes: Sizes, limit: float) -> Outcome:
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
    answers, y = table(*sizes.repeated)
    X = np.unpackbits(answers, axis=1, count=sizes.repeated[1], bitorder="little")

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


def counting_rate(sizes: Sizes, peak: float, limit: float) -> Outcome:
    """The counting launches of a depth-4 sweep. Padding is timed but earns no credit."""
    data = bitsets(*sizes.long)
    n = data.n_tests + 1
    lists = ([[1]], [range(n)], [n], [data.n_rows])
    itemsets, tests, n_tests, n_rows = (np.array(part, np.int32) for part in lists)
    job = Sweep(itemsets, tests, n_tests, n_rows, 4, 0, n, sized=False)
    resident = Resident(devices.runtime.open(None)[0], data, 1, Tuning(fuse_chunks=0))
    plan = resident.planner.batch(job, range(1), resident.budget)
    times: list[float] = []

    def count(lane: Lane) -> None:
        counter = Counter(lane, resident, plan, Stop())
        counter.gather(itemsets, tests, n_tests)
        cells = counter.reserve(plan.own_rows, resident.channels, plan.columns)
        while len(times) < 5 and sum(times) < limit / 2:
            lane.synchronize()
            started = time.perf_counter()
            for roots, ranks in boxes(roots_of(job, n), range(plan.pairs), n, plan.own_rows):
                counter.count(cells, resident.channels, plan.columns, 3, roots, ranks)
            lane.synchronize()
            times.append(time.perf_counter() - started)

    resident.device.run(count)
    tops = 2 * math.comb(n - 1, 3) * n * data.n_stored / min(times) / 1e12
    return Outcome(tops >= 0.4 * peak, f"{tops:.4g} TOPS, {tops / peak:.0%} of {peak:g}")


def checks() -> list[Step]:
    python = [sys.executable, "-m"]
    suite = ["pytest", "-qx", "-k", "cuda and not sanitizers"]
    suite += [f"--ignore=tests/test_cuda_{part}.py" for part in ("compile", "doctor", "host")]
    suite += ["--ignore=tests/test_cuda_benchmark.py"]
    steps = [
        Step("self-test", "", 90, partial(command, [*python, "gpuodt", "doctor"], "Kernels")),
        Step("tests that use the GPU", "", 120, partial(command, python + suite, " passed")),
    ]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool in ("memcheck", "racecheck", "initcheck"):
        line = [sanitizer, "--tool", tool, "--error-exitcode", "1", *python]
        run = partial(command, [*line, "tests.emulator.cases", "--gpu"], "all cases passed")
        steps.append(Step(f"compute-sanitizer {tool}", "", 35, run))
    return steps


def measurements(sizes: Sizes, peak: float) -> list[Step]:
    long = "{:,} rows, {} tests".format(*sizes.long)
    repeated = "{:,} fits of {:,} rows, {} tests".format(sizes.fits, *sizes.repeated)
    return [
        Step("kernels", "", 60, warm_up),
        Step(f"{long}, depth 4", "0.25 s", 25, partial(long_search, sizes, 4, 0.25)),
        Step(f"{long}, depth 5", "10 s", 40, partial(long_search, sizes, 5, 10)),
        Step("counting, long covers", "40% of peak", 10, partial(counting_rate, sizes, peak)),
        Step("short tables, depth 5", "50 times one core", 70, partial(short_searches, sizes)),
        Step(f"{repeated}, depth 4", "20 a second", 65, partial(repeated_fits, sizes)),
    ]


def run(steps: list[Step], out: Path, total_seconds: float = TOTAL_SECONDS) -> bool:
    """Take the steps in order. The table is rewritten after each, so a crash leaves its rows."""
    deadline = time.perf_counter() + total_seconds
    card = devices.runtime.open(None)[0].card
    head = [f"{card.name}; {os.cpu_count()} CPU threads; `python benchmarks/gpu.py`", ""]
    head += ["| Work | H100 target | cuda | cpu, all cores | Outcome |", "|---|---|---|---|---|"]
    rows = [f"| {step.work} | {step.target} | | | NOT RUN |" for step in steps]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("\n".join([*head, *rows, ""]))
    passes = 0
    for at, step in enumerate(steps):
        left = deadline - time.perf_counter()
        if left < 5:
            break
        try:
            outcome = step.run(min(step.seconds, left))
            verdict = "passed" if outcome.passed else "MISSED" if step.target else "FAILED"
        except Exception as error:
            traceback.print_exc()
            outcome, verdict = Outcome(False), f"FAILED: {type(error).__name__}"
        passes += outcome.passed
        rows[at] = f"| {step.work} | {step.target} | {outcome.cuda} | {outcome.cpu} | {verdict} |"
        print(rows[at], flush=True)
        out.write_text("\n".join([*head, *rows, ""]))
    print(f"\n{out.read_text()}\n{passes} of {len(steps)} passed. The table is in {out}.")
    return passes == len(steps)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "out" / "gpu.md")
    parser.add_argument("--peak", type=float, default=H100_PEAK_TOPS, help="one-bit TOPS")
    options = parser.parse_args(arguments)
    try:
        passed = run(checks() + measurements(Sizes(), options.peak), options.out)
    except BackendError as error:
        print(f"This needs a working GPU. {error}", file=sys.stderr)
        return 2
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
