import itertools
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpuodt.search import Interrupted, Problem, SearchOptions, solve
from gpuodt.search.frames.binary.batch import BinaryBatch
from gpuodt.search.frames.binary.strategies import STRATEGIES
from gpuodt.search.frames.thresholds.recurrence import Recurrence
from tests import FIXTURES
from tests.search.test_thresholds_spread import noise, ranked
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.problems import bitsets, check_optimal, hard_problem

pytestmark = pytest.mark.usefixtures("frames_only")

FIXTURE = FIXTURES / "checkpoint-v2.npz"


def table(n_rows=400, n_tests=11):
    """Made without a random generator, whose stream may change: the fixture is tied to it."""
    values = (np.arange(n_rows * (n_tests + 1)).reshape(n_rows, -1) ** 3 % 10_007) % 2
    return values[:, 1:].astype(bool), values[:, 0]


def run(data, problem, path, steps=None, **options):
    options = {"backend": "cpu", "n_jobs": 1, "clock": FakeClock(1e-4), "started": 0, **options}
    limit = None if steps is None else steps * 1e-4
    return solve(data, problem, SearchOptions(time_limit=limit, checkpoint=path, **options))


@pytest.mark.parametrize("seed", range(15))
def test_a_search_resumed_with_other_means_ends_on_the_same_tree(tmp_path, seed, tiny_batches):
    X, y, problem = hard_problem(seed, [4, 5, 6, 7, None], limit_leaves=0.25, n_tests=(7, 9))
    data, rng, path = bitsets(X, y), np.random.default_rng(seed), tmp_path / "search"
    whole = run(data, problem, None)
    before = None
    for _ in range(3):
        result = run(
            data,
            problem,
            path,
            rng.integers(1 + whole.result.seconds / 2e-4),
            strategy=str(rng.choice(list(STRATEGIES))),
            backend=str(rng.choice(["cpu", "cpu", "numpy"])),
            n_jobs=int(rng.integers(1, 3)),
            cache_entries=[30, None][rng.integers(2)],
        ).result
        assert result.lower_bound <= whole.result.objective <= result.objective
        assert before is None or result.lower_bound >= before.lower_bound
        before = result
    resumed = run(data, problem, path)
    check_optimal(X, y, problem, resumed)
    assert naive.as_tuples(resumed.nodes) == naive.as_tuples(whole.nodes)


@pytest.mark.parametrize(("depth", "n_tests"), [(4, 40), (5, 20), (6, 9)])
@pytest.mark.parametrize("cache_entries", [1, None])
def test_a_resume_repeats_little(tmp_path, depth, n_tests, cache_entries, tiny_batches):
    data, problem, path = bitsets(*table(400, n_tests)), Problem(depth), tmp_path / "search"
    options = {"strategy": "dfs", "cache_entries": cache_entries}
    whole = run(data, problem, None, **options).result
    proven = next(step.seconds for step in whole.history if step.lower_bound == whole.objective)
    first = run(data, problem, path, proven / 2e-4, **options).result
    second = run(data, problem, path, **options).result
    assert (first.optimal, second.optimal) == (False, True)
    assert second.subtrees < whole.subtrees - first.subtrees / 2


def test_ctrl_c_saves(tmp_path):
    data, path = bitsets(*table()), tmp_path / "search"
    with pytest.raises(Interrupted) as caught:
        run(data, Problem(6), path, clock=FakeClock(1e-4, interrupt_at=0.02))
    assert run(data, Problem(6), path, 0).result.objective <= caught.value.solution.result.objective
    assert run(data, Problem(6), None, 0).result.objective > caught.value.solution.result.objective


KILLED = """
import os, signal, sys
from gpuodt.search import Problem
from tests.support.clock import FakeClock
from gpuodt.search.frames.binary.deep import DeepKernels
from tests.support.problems import bitsets
from tests.search.test_checkpoint import run, table

DeepKernels.suits = DeepKernels.searches = lambda *_: False

def clock(tick=FakeClock(1)):
    if tick() == 150:
        os.kill(os.getpid(), signal.SIGKILL)
    return tick.now

run(bitsets(*table()), Problem(6), sys.argv[1], clock=clock, backend="numpy")
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_search_resumes(tmp_path):
    path = tmp_path / "search"
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
    X, y = table()
    resumed = run(bitsets(X, y), Problem(6), path)
    check_optimal(X, y, Problem(6), resumed)
    assert resumed.result.subtrees < run(bitsets(X, y), Problem(6), None).result.subtrees


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_resumes(tmp_path, version):
    X, y = table()
    path = shutil.copy(FIXTURE.with_stem(f"checkpoint-v{version}"), tmp_path / "search")
    resumed = run(bitsets(X, y), Problem(6), path, strategy="dfs")
    check_optimal(X, y, Problem(6), resumed)
    fresh = run(bitsets(X, y), Problem(6), None, strategy="dfs")
    assert resumed.result.subtrees < 0.7 * fresh.result.subtrees


def newer(path):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path, **arrays)


def raise_a_bound(path):
    with np.load(path) as file:
        arrays = dict(file)
    arrays["entries"][0, 0] += 1
    np.savez(path, **arrays)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "not a whole gpuodt checkpoint"),
        (lambda path: path.write_text("age,income\n"), "not a whole gpuodt checkpoint"),
        (lambda path: path.write_bytes(b""), "not a whole gpuodt checkpoint"),
        (lambda path: np.savez(path, header=np.array([{}])), "not a whole gpuodt checkpoint"),
        (lambda path: np.savez(path, weights=np.ones(3)), "not a whole gpuodt checkpoint"),
        (flip_a_byte, "not a whole gpuodt checkpoint"),
        (raise_a_bound, "was changed after it was saved"),
        (newer, "needs a newer gpuodt"),
    ],
)
def test_a_bad_file_is_refused_and_left_untouched(tmp_path, damage, message):
    path = Path(shutil.copy(FIXTURE, tmp_path / "search.npz"))
    damage(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        run(bitsets(*table()), Problem(6), path)
    assert path.read_bytes() == content


def test_another_search_is_refused(tmp_path):
    X, y = table()
    path = Path(shutil.copy(FIXTURE, tmp_path / "search"))
    with pytest.raises(ValueError, match="max_depth=6, not 5"):
        run(bitsets(X, y), Problem(5), path)
    y[0] ^= 1
    with pytest.raises(ValueError, match="other data"):
        run(bitsets(X, y), Problem(6), path)
    with pytest.raises(ValueError, match="folder of the checkpoint"):
        run(bitsets(X, y), Problem(6), tmp_path / "absent" / "search")
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_a_failed_save_leaves_the_old_file_and_keeps_the_tree(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    path = Path(shutil.copy(FIXTURE, tmp_path / "search"))
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.warns(RuntimeWarning, match="No space left"):
        assert run(bitsets(*table()), Problem(6), path).result.optimal
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [FIXTURE.read_bytes()]


def ctrl_c_inside(monkeypatch, owner, name, at_call, presses):
    """A real SIGINT on entry to a method, which is in the middle of a step."""
    method, calls = getattr(owner, name), itertools.count(1)

    def interrupted(*arguments):
        for _ in range(presses if next(calls) == at_call else 0):
            signal.raise_signal(signal.SIGINT)
        return method(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("presses", [1, 2])
@pytest.mark.parametrize("kind", ["binary", "thresholds"])
def test_ctrl_c_in_the_middle_of_a_step_saves_nothing_false(kind, presses, tmp_path, tiny_batches):
    if kind == "binary":
        data, depth, place = bitsets(*table(200, 12)), 4, (BinaryBatch, "_read")
    else:
        data, depth, place = ranked(*noise(40, 2)), 3, (Recurrence, "probe")
    whole, handler = run(data, Problem(depth), None), signal.getsignal(signal.SIGINT)
    for at_call in range(1, 7):
        path = tmp_path / str(at_call)
        with pytest.MonkeyPatch.context() as patch:
            ctrl_c_inside(patch, *place, at_call, presses)
            with pytest.raises(Interrupted):
                run(data, Problem(depth), path)
        assert path.exists() == (presses == 1)
        resumed = run(data, Problem(depth), path)
        assert naive.as_tuples(resumed.nodes) == naive.as_tuples(whole.nodes)
    assert signal.getsignal(signal.SIGINT) is handler
