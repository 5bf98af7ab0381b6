"""The GPU benchmark's own logic, at toy size on the emulator. Its timings are not judged here."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks import gpu, gpu_targets
from tests.emulator import emulated

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the benchmark uses process groups")


def step(code, name="check", seconds=600, last_words="done"):
    return gpu.Step(name, name, "", seconds, [sys.executable, "-c", code], last_words)


@pytest.mark.parametrize("name", gpu_targets.MEASUREMENTS)
def test_every_target_is_measured(name):
    with emulated():
        outcome = gpu_targets.MEASUREMENTS[name](gpu_targets.TOY, 36_000)
    assert outcome.cuda
    if name in ("card", "mixed-table", "objectives", "thresholds"):  # these have no time to beat
        assert outcome.passed


def test_the_steps_fit_the_total_and_take_every_measurement():
    plan = gpu.steps()
    assert sum(each.seconds for each in plan) <= gpu.TOTAL_SECONDS
    measured = {each.name for each in plan if "benchmarks.gpu_targets" in each.command}
    assert measured == set(gpu_targets.MEASUREMENTS)


def test_slow_steps_use_saved_time_but_never_a_later_steps(tmp_path, monkeypatch):
    limits, spent = [], [4]

    def take(step, limit, log):
        limits.append(limit)
        spent.append(limit if step.name == "slow" else 0)
        return gpu.Row("passed")

    monkeypatch.setattr(gpu, "take", take)
    monkeypatch.setattr(gpu, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    plan = [step("", "quick", 15), *[step("", "slow", 10)] * 3]
    assert gpu.run(plan, tmp_path / "gpu.md", 45) == 0
    assert limits == [15, 20, 15, 10]


@pytest.mark.parametrize(
    ("check", "ending"),
    [
        (step("print('done')"), "| done |  | passed |"),
        (step("print('done'); raise SystemExit(1)"), "| FAILED |"),
        (step("pass"), "| FAILED |"),
        (step("""print('OUTCOME [false, "2 s", "1 s"]')""", last_words=""), "2 s | 1 s | MISSED |"),
        (step("")._replace(command=["no-sanitizer"]), "NOT RUN: no-sanitizer is not installed |"),
    ],
)
def test_only_a_check_that_ran_passes(tmp_path, check, ending):
    status = gpu.run([check], tmp_path / "gpu.md")
    assert (status == 0) == ("passed" in ending)
    assert (tmp_path / "gpu.md").read_text().endswith(f"{ending}\n")


def test_a_step_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "_LAST_WORDS_SECONDS", 0.1)
    deaf = step("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); signal.pause()")
    assert gpu.take(deaf, 0.4, tmp_path / "log").verdict == "OUT OF TIME"


def test_each_row_is_saved_before_the_next_step_even_after_a_crash(tmp_path):
    out = tmp_path / "gpu.md"
    crash = step("import os; print('so far'); os.kill(os.getpid(), 9)", "crash")
    reader = step(f"print(open({str(out)!r}).read(), 'done')", "reader")
    assert gpu.run([step("print('done')"), crash, reader], out, 3600) == 1
    seen = (tmp_path / "gpu-logs" / "reader.log").read_text()
    for words in ("| done |  | passed |", "| so far |  | FAILED |", "| STARTED |"):
        assert words in seen


def test_disagreement_is_an_error():
    results = (SimpleNamespace(objective=n, lower_bound=n) for n in (500_000, 500_001))
    with pytest.raises(AssertionError, match="disagree"):
        gpu_targets.check_agreement(*results)


def test_from_any_folder_and_without_a_gpu_it_stops_with_the_cause(tmp_path):
    line = [sys.executable, gpu.__file__, "--out", "gpu.md"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    first, *others = (tmp_path / "gpu.md").read_text().splitlines()[4:]
    assert "gpuodt.backends." in first
    assert all(row.endswith("| NOT RUN |") for row in others)
