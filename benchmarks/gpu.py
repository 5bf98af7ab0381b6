"""Everything that needs a GPU, within nine minutes and on generated data.

    python benchmarks/gpu.py

Checks the answers and measures the H100 targets beside the cpu back end, the most informative steps
first. The checkout need not be installed. The exit status is 0 only if every row passed.
"""

# This file imports no gpuodt. Each step has a process of its own, so that a hang or a ruined CUDA
# context costs that step alone, and a card that admits one process at a time still serves.

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 540
# Of a step's limit: for Python and CUDA to start, and for a stopped step to say how far it got.
_START_SECONDS, _LAST_WORDS_SECONDS = 6, 2
_SECONDS = "SECONDS"  # in a command, stands for the time that it may plan with
_OUTCOME = "OUTCOME "
# These tests use the emulator or a fake even where there is a GPU.
_NO_GPU_NEEDED = (
    "benchmark",
    "compile",
    "cupy_driver",
    "devices",
    "doctor",
    "handover",
    "host",
    "host_traffic",
)


class Step(NamedTuple):
    name: str  # of its log
    work: str
    target: str
    seconds: float  # set aside for it
    command: Sequence[str]
    last_words: str = _OUTCOME  # what it must print, to show that it did the work


class Row(NamedTuple):
    verdict: str
    cuda: str = ""
    cpu: str = ""


def steps(options: Sequence[str] = ()) -> list[Step]:
    """In order of what they tell. `options` go to each measurement."""
    python = [sys.executable, "-m"]

    def measure(name: str, work: str, target: str, seconds: float) -> Step:
        command = [*python, "benchmarks.gpu_targets", name, _SECONDS, *options]
        label = f"TOY SIZE: {work}" if "--toy" in options else work
        return Step(name, label, target, seconds, command)

    def sanitize(tool: str) -> Step:
        program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        command = [program, "--tool", tool, "--error-exitcode", "1", *cases]
        return Step(tool, f"compute-sanitizer {tool}", "", 20, command, "all cases passed")

    cases = [*python, "tests.emulator.cases", "--gpu"]
    suite = [*python, "pytest", "-q", "--maxfail=10", "-k", "cuda and not sanitizers"]
    suite += [f"--ignore=tests/backends/cuda/test_{part}.py" for part in _NO_GPU_NEEDED]
    return [
        measure("card", "the card runs a kernel", "", 20),
        Step("doctor", "self-test", "", 40, [*python, "gpuodt", "doctor"], "Kernels"),
        measure("mixed-table", "a table of numbers and categories, depth 4", "the same tree", 30),
        measure("depth-4", "a million rows, 128 tests, depth 4", "0.25 s", 20),
        Step("kernels", "every kernel against its oracle", "", 40, cases, "all cases passed"),
        measure("counting", "counting, long covers", "40% of peak", 15),
        measure("int8", "counting by int8 MMA", "as __popc, but faster", 15),
        measure("german-credit", "german-credit or its shape, depth 5", "20 ms", 10),
        measure("fit-many", "fit_many, 1,000 rows, 100 tests, depth 3", "20,000 a second", 15),
        measure("fine-cuts", "a million rows, 16 columns of 32 bins, depth 4", "0.5 s", 20),
        measure("deep-cuts", "a million rows, 16 columns of 8 bins, depth 5", "1 s", 20),
        measure("short-tables", "short tables, depth 5", "50 times one core", 35),
        measure("depth-5", "a million rows, 128 tests, depth 5", "10 s", 30),
        measure("objectives", "policy; regression; survival, depth 4", "proofs", 40),
        measure("thresholds", "every threshold, depth 2", "the same tree", 20),
        Step("tests", "tests that use the GPU", "", 55, suite, " passed"),
        sanitize("memcheck"),
        measure("many-fits", "1,000 fits of 50,000 rows, 100 tests, depth 4", "20 a second", 55),
        sanitize("racecheck"),
        sanitize("initcheck"),
    ]


def execute(command: Sequence[str], limit: float, log: Path) -> int | None:
    """The exit status, or None if the time ran out. The output reaches `log` as it comes."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    # Under CI=true, a test would fail for a missing package that has nothing to do with the GPU.
    settings = {"GPUODT_REQUIRE_GPU": "1", "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "CI": ""}
    with (
        log.open("w") as output,
        subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | settings,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
    ):
        try:
            return process.wait(limit - _LAST_WORDS_SECONDS)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_LAST_WORDS_SECONDS)
            return None
        finally:
            # Its children go too, or they would share the card with the measurements.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def take(step: Step, limit: float, log: Path) -> Row:
    if not shutil.which(step.command[0]):
        return Row(f"NOT RUN: {Path(step.command[0]).name} is not installed")
    planned = str(max(limit - _START_SECONDS - _LAST_WORDS_SECONDS, 1))
    status = execute([planned if word == _SECONDS else word for word in step.command], limit, log)
    text = log.read_text(errors="replace").strip()
    last_line = text.rpartition("\n")[2].replace("|", "/")[:300]
    if status is None:
        return Row("OUT OF TIME", last_line)
    if status or step.last_words not in text:
        print(text[-3000:], flush=True)
        return Row("FAILED", last_line)
    if outcome := re.search(f"^{_OUTCOME}(.*)", text, re.M):
        passed, cuda, cpu = json.loads(outcome[1])
        return Row("passed" if passed else "MISSED", cuda, cpu)
    return Row("passed", last_line)


def line(step: Step, row: Row) -> str:
    return f"| {step.work} | {step.target} | {row.cuda} | {row.cpu} | {row.verdict} |"


def save(plan: list[Step], rows: list[Row], out: Path) -> None:
    head = [f"`python benchmarks/gpu.py`, with {os.cpu_count()} CPU threads", ""]
    head += ["| Work | H100 target | cuda | cpu, all cores | Outcome |", "|---|---|---|---|---|"]
    draft = out.with_suffix(".tmp")
    draft.write_text("\n".join([*head, *map(line, plan, rows), ""]), encoding="utf-8")
    draft.replace(out)


def run(plan: list[Step], out: Path, total_seconds: float = TOTAL_SECONDS) -> int:
    """Take the steps in order, and rewrite the table after each. Returns the exit status."""
    deadline = time.perf_counter() + total_seconds
    logs = out.with_name(f"{out.stem}-logs")
    logs.mkdir(parents=True, exist_ok=True)
    rows = [Row("NOT RUN")] * len(plan)
    for at, step in enumerate(plan):
        rows[at] = Row("STARTED")
        save(plan, rows, out)
        # A step may double its time with what the earlier ones saved, but takes no later one's.
        left = deadline - time.perf_counter() - sum(later.seconds for later in plan[at + 1 :])
        rows[at] = take(step, min(2 * step.seconds, left), logs / f"{step.name}.log")
        save(plan, rows, out)
        print(line(step, rows[at]), flush=True)
        if at == 0 and rows[0].verdict == "FAILED":
            print("This needs a working GPU.", file=sys.stderr)
            return 2
    passes = sum(row.verdict == "passed" for row in rows)
    print(f"\n{out.read_text(encoding='utf-8')}\n{passes} of {len(plan)} passed.")
    print(f"The table is in {out}, and each step's output in {logs}.")
    return int(passes < len(plan))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "out" / "gpu.md")
    parser.add_argument("--peak", type=float, help="the card's one-bit TOPS; by default an H100's")
    parser.add_argument("--toy", action="store_true", help="tiny tables, to try this script")
    parser.add_argument("--data", type=Path, help="holds binary/german-credit.txt.gz, if at hand")
    options = parser.parse_args(arguments)
    passed_on = ["--peak", str(options.peak)] if options.peak else []
    passed_on += ["--data", str(options.data.resolve())] if options.data else []
    return run(steps(passed_on + ["--toy"] * options.toy), options.out)


if __name__ == "__main__":
    sys.exit(main())
