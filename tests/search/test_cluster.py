"""Fits on a real Dask cluster of processes on 127.0.0.1."""

import copy
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Client, WorkerPlugin
from distributed.comm import CommClosedError
from sklearn.base import clone
from typer.testing import CliRunner

import gpuodt
from gpuodt import OptimalTreeClassifier, OptimalTreeClassifierCV, OptimalTreeRegressor
from gpuodt.cli.app import app
from gpuodt.objectives import Additive
from gpuodt.search import Problem, SearchOptions, solve
from gpuodt.search.executors.dask.link import Link
from tests import ROOT
from tests.support import naive
from tests.support.cluster import (
    QUIET,
    Meanwhile,
    eventually,
    local_cluster,
    send_everything,
    switch_deep_kernels,
)
from tests.support.problems import bitsets

PATIENCE = "distributed.comm.timeouts.connect"
RNG = np.random.default_rng(0)
X, Y = RNG.integers(2, size=(400, 12)), RNG.integers(2, size=400)
REAL = X[:, :4] @ [1, 2, 3, 4] + RNG.normal(size=400)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as client:
        yield client


@pytest.fixture
def client(cluster, monkeypatch):
    """Every test also checks that its fits leave nothing behind."""
    send_everything(monkeypatch)
    yield cluster
    eventually(lambda: not leftovers(cluster))


@pytest.fixture
def frames_everywhere(client, frames_only):
    client.run(switch_deep_kernels, False)
    yield
    client.run(switch_deep_kernels, True)


@pytest.fixture
def answers(monkeypatch):
    """The outcomes of tasks, as they come."""
    received, receive = [], Link.receive

    def record(link):
        if outcome := receive(link):
            received.append(outcome[1])
        return outcome

    monkeypatch.setattr(Link, "receive", record)
    return received


def leftovers(client):
    def on_worker(dask_worker):
        return [*dask_worker.plugins, *dask_worker.data, *dask_worker.state.tasks]

    scheduler = client.cluster.scheduler
    names = [*scheduler.tasks, *scheduler.plugins, *scheduler.worker_plugins]
    names += [name for each in client.run(on_worker).values() for name in each]
    return [name for name in names if "gpuodt" in name]


def tree(depth=5, kind=OptimalTreeClassifier, clock=None, **parameters):
    model = kind(depth, **{"backend": "cpu", "n_jobs": 1, "verbose": False} | parameters)
    if clock:
        model._clock = clock
    return model


def check_same(model, X=X, y=Y, **fit):
    alone = clone(model).set_params(client=None, checkpoint=None).fit(X, y, **fit)
    assert model.export_text() == alone.export_text()
    assert (model.result_.status, model.result_.gap) == ("optimal", 0)
    assert model.result_.objective == alone.result_.objective
    assert model.result_.tasks > 0


def check_stopped(model, status):
    result = model.result_
    assert result.status == status
    assert result.objective == (model.predict(X) != Y).sum()
    assert result.lower_bound <= tree(model.max_depth).fit(X, Y).result_.objective
    assert result.lower_bound < result.objective


@pytest.mark.parametrize(
    ("depth", "parameters"),
    [
        (3, {"backend": "auto"}),
        (4, {"split_penalty": 0.5}),
        (5, {"min_samples_leaf": 4}),
        (5, {"max_leaf_nodes": 9, "strategy": "best_first"}),
        (6, {"strategy": "dfs", "memory_limit": "1MB"}),
        (None, {"min_samples_leaf": 12}),
        (4, {"backend": "numpy"}),
    ],
)
def test_equal_to_one_machine(client, depth, parameters, monkeypatch):
    send_everything(monkeypatch, 1e-4 if depth == 4 else None)
    model = tree(depth, client=client, **parameters).fit(X[:, :8], Y)
    check_same(model, X[:, :8])
    limits = model.min_samples_leaf, model.split_penalty, model.max_leaf_nodes
    assert model.result_.objective == naive.optimum(X[:, :8], Y, depth, *limits)


def test_an_address_and_the_progress_line(client, capsys):
    model = tree(client=client.scheduler.address, verbose=True).fit(X, Y)
    check_same(model)
    assert re.search(r"best \d+  bound \d+", capsys.readouterr().err)
    assert "Dask worker" in model.result_.kernels


@pytest.mark.parametrize(
    ("depth", "objective"),
    [
        (5, "squared_error"),
        (3, "absolute_error"),
        (4, Additive(lambda y: np.c_[np.ones(len(y)), y], lambda s: -(s[:, 1] ** 2) / s[:, 0])),
        (3, lambda rows, y=REAL: float(np.ptp(y[rows])) * len(rows)),
    ],
)
def test_objectives(client, depth, objective):
    model = tree(depth, OptimalTreeRegressor, client=client, objective=objective)
    check_same(model.fit(X[:, :7], REAL), X[:, :7], REAL)


def test_what_an_objective_raises_on_a_worker_reaches_the_caller(client):
    here = os.getpid()
    objective = Additive(REAL, lambda sums: sums[:, 0] * (1 if os.getpid() == here else np.nan))
    with pytest.raises(ValueError, match="NaN as a leaf's cost"):
        tree(4, OptimalTreeRegressor, client=client, objective=objective).fit(X, REAL)


def test_a_cost_out_of_range_on_a_worker_coarsens_the_ticks(client):
    # Only a leaf at depth 4 is this small, so no survey of the coordinator meets the cost first.
    rows = np.indices([2] * 4).reshape(4, -1).T
    objective = Additive(np.ones(16), lambda sums: np.where(sums[:, 0] == 1, -1e9, 1.0))
    model = tree(4, client=client, objective=objective).fit(rows, np.arange(16) % 2)
    assert (model.result_.objective, model.result_.optimal) == (-16e9, True)


def test_sizes_and_cross_validation(client):
    model = tree(4, max_leaf_nodes=7)
    expected = [each.export_text() for each in model.size_frontier(X, Y)]
    frontier = model.set_params(client=client).size_frontier(X, Y)
    assert [each.export_text() for each in frontier] == expected
    assert frontier[-1].result_.tasks > 0
    alone, spread = (tree(3, OptimalTreeClassifierCV, cv=2, client=c) for c in (None, client))
    scores = [each.fit(X, Y).cv_results_["mean_test_score"].tolist() for each in (alone, spread)]
    assert scores[0] == scores[1]
    assert pickle.loads(pickle.dumps(spread)).export_text() == alone.export_text()


def test_tasks_do_not_carry_the_data(client, monkeypatch):
    tall = np.random.default_rng(0).integers(2, size=(100_000, 33), dtype=np.uint8)
    sizes, submit, data = [], Link.submit, bitsets(tall[:, 1:], tall[:, 0])
    monkeypatch.setattr(
        Link,
        "submit",
        lambda link, task: sizes.append(len(pickle.dumps(task))) or submit(link, task),
    )
    send_everything(monkeypatch, 1e-3)
    solve(data, Problem(4), SearchOptions(backend="cpu", client=client))
    assert len(sizes) > 1
    assert max(sizes) < data.columns.nbytes / 20


def test_the_command_line(client, tmp_path):
    header = ",".join([*(f"x{n}" for n in range(12)), "y"])
    np.savetxt(tmp_path / "t.csv", np.c_[X, Y], "%d", ",", header=header, comments="")
    options = ["--target", "y", "--depth", "4", "--scheduler", client.scheduler.address]
    files = [str(tmp_path / "t.csv"), "--out", str(tmp_path / "model.json")]
    assert CliRunner().invoke(app, ["fit", *files, *options]).exit_code == 0
    result = gpuodt.load(tmp_path / "model.json").result_
    assert result.objective == tree(4).fit(X, Y).result_.objective
    assert result.tasks > 0


def test_two_fits_share_a_cluster(client):
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda y: tree(client=client).fit(X, y), [Y, Y[::-1]]))
    check_same(models[0])
    check_same(models[1], y=Y[::-1])


@pytest.mark.usefixtures("frames_everywhere")
@pytest.mark.parametrize("depth", [4, 5, 6])
def test_a_time_out_has_a_valid_bound_and_resumes(client, depth, answers, tmp_path, monkeypatch):
    send_everything(monkeypatch, {4: 1e-6, 5: 1e-5, 6: None}[depth])

    def well_under_way():
        if depth == 4:  # only the first part has a top, and the others count from its arrival
            return any(report.answer.top.any() for report in answers)
        return len(answers) >= 12

    clock = Meanwhile(well_under_way, lambda: 1000)
    parameters = {"client": client, "checkpoint": tmp_path / "search.npz", "strategy": "dfs"}
    check_stopped(tree(depth, clock=clock, **parameters).fit(X, Y), "time_limit")
    resumed = tree(depth, **parameters).fit(X, Y)
    check_same(resumed)
    assert resumed.result_.subtrees < tree(depth, strategy="dfs").fit(X, Y).result_.subtrees


@pytest.mark.usefixtures("frames_everywhere")
def test_an_idle_worker_gets_a_share_of_a_long_subtree(client, answers, monkeypatch):
    # The cluster seems to have idle workers for good. No slice ends, so only a recall splits.
    send_everything(monkeypatch, slice_seconds=1000)
    monkeypatch.setattr(Link, "slots", property(lambda _: 10_000, lambda *_: None), raising=False)
    wide = np.random.default_rng(0).integers(2, size=(3000, 41))

    def recalled():
        return any(len(report.snapshot.frames) > 1 for report in answers[-5:])

    model = tree(9, client=client, strategy="dfs", clock=Meanwhile(recalled, lambda: 1000))
    model.set_params(time_limit=60).fit(wide[:, 1:], wide[:, 0])
    assert model.result_.seconds > 1000


def test_ctrl_c(client, answers):
    clock = Meanwhile(lambda: len(answers) >= 5, lambda: signal.raise_signal(signal.SIGINT))
    model = tree(6, client=client, clock=clock)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    check_stopped(model, "interrupted")


def test_a_stopped_fit_stops_its_running_tasks(client, monkeypatch):
    # Each task would take minutes, far longer than the check for leftovers waits.
    send_everything(monkeypatch, 1e9)
    wide = np.random.default_rng(0).integers(2, size=(20_000, 700), dtype=np.uint8)
    workers = client.cluster.scheduler.workers.values()
    eventually(lambda: not any(worker.executing for worker in workers))  # of an earlier test
    clock = Meanwhile(lambda: any(worker.executing for worker in workers), lambda: 1000)
    model = tree(4, client=client, clock=clock, max_thresholds=1).fit(wide[:, 1:], wide[:, 0])
    assert model.result_.status == "time_limit"
    eventually(lambda: not any(client.run(lambda dask_worker: dask_worker.active_threads).values()))


def test_workers_are_killed_mid_search(client, answers, monkeypatch):
    send_everything(monkeypatch, 1e-5)
    pids = client.run(os.getpid)

    def kill():
        for pid in pids.values():
            os.kill(pid, signal.SIGKILL)

    # Their nannies start new processes, which have never seen this fit.
    clock = Meanwhile(lambda: len(answers) >= 6, kill)
    with dask.config.set({PATIENCE: "120s"}):
        check_same(tree(client=client, clock=clock).fit(X, Y))
    assert answers[0].worker in pids
    assert answers[-1].worker not in pids
    client.wait_for_workers(2)


def test_a_worker_dies_as_the_data_arrives(client, monkeypatch):
    pid, register = min(client.run(os.getpid).values()), client.register_plugin

    def kill_first(plugin, name):
        if isinstance(plugin, WorkerPlugin):
            os.kill(pid, signal.SIGKILL)
        return register(plugin, name)

    monkeypatch.setattr(client, "register_plugin", kill_first)
    check_same(tree(client=client).fit(X, Y))
    # The scheduler may still list the dead worker.
    eventually(lambda: len(client.run(os.getpid, on_error="ignore")) == 2)


def test_a_worker_is_added_mid_search(client, answers, monkeypatch):
    send_everything(monkeypatch, 1e-5)
    client.cluster.scale(1)
    eventually(lambda: len(client.nthreads()) == 1)

    def add():
        client.cluster.scale(2)
        client.wait_for_workers(2)

    model = tree(client=client, clock=Meanwhile(lambda: len(answers) >= 3, add)).fit(X, Y)
    check_same(model)
    assert model.result_.workers == 2


def test_a_client_that_vanishes_leaves_nothing(client):
    other = Client(client.scheduler.address, set_as_default=False)
    Link(other, b"data").start(lambda: None)
    assert leftovers(client)
    other.close()


def test_another_version_is_refused(client, answers):
    def pretend(version):
        for module in ("gpuodt", "gpuodt._version"):
            client.run(lambda name: setattr(sys.modules[name], "__version__", version), module)

    tree(client=client).fit(X, Y)
    answers.clear()
    late = tree(6, client=client, clock=Meanwhile(lambda: answers, lambda: pretend("0.0.1")))
    try:
        with pytest.warns(RuntimeWarning, match="has gpuodt 0.0.1, but this one has"):
            check_stopped(late.fit(X, Y), "error")
        with pytest.raises(ValueError, match=r"has gpuodt 0\.0\.1, but this one has"):
            tree(2, client=client).fit(X, Y)
    finally:
        pretend(gpuodt.__version__)


def test_no_workers(monkeypatch, tmp_path):
    send_everything(monkeypatch)
    with local_cluster(0) as client:
        assert tree(client=client, time_limit=0.3).fit(X, Y).result_.status == "time_limit"
        model = tree(client=client, checkpoint=tmp_path / "search.npz")
        with dask.config.set({PATIENCE: "1s"}), pytest.warns(RuntimeWarning, match="no workers"):
            check_stopped(model.fit(X, Y), "error")
    assert model.checkpoint.exists()


@pytest.mark.parametrize(
    ("fate", "message"), [(signal.SIGKILL, "was lost"), (signal.SIGSTOP, "has not answered")]
)
@pytest.mark.usefixtures("frames_only")
def test_a_lost_scheduler(fate, message, answers, monkeypatch, tmp_path):
    send_everything(monkeypatch, 1e-5)
    dask_command, file = [sys.executable, "-m", "dask"], str(tmp_path / "scheduler.json")
    common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", file]
    commands = [
        [*dask_command, "scheduler", *common, "--port", "0", "--dashboard-address", "127.0.0.1:0"],
        [*dask_command, "worker", *common, "--nthreads", "2", "--no-nanny"],
    ]
    root = Path(gpuodt.__file__).parents[1]
    processes = [subprocess.Popen(c, cwd=root, stderr=subprocess.DEVNULL) for c in commands]
    try:
        with Client(scheduler_file=file, set_as_default=False, timeout=60) as client:
            client.wait_for_workers(1)
            address = client.scheduler.address
            client.run(lambda: __import__("gpuodt.search.executors.dask.plugins") and None)
        clock = Meanwhile(lambda: len(answers) >= 10, lambda: processes[0].send_signal(fate))
        model = tree(client=address, clock=clock, checkpoint=tmp_path / "search.npz")
        with dask.config.set({PATIENCE: "5s"}), pytest.warns(RuntimeWarning, match=message):
            check_stopped(model.fit(X, Y), "error")
    finally:
        for process in processes:
            process.kill()
            process.wait()
    resumed, alone = model.set_params(client=None).fit(X, Y), tree().fit(X, Y)
    assert resumed.export_text() == alone.export_text()
    assert resumed.result_.subtrees < alone.result_.subtrees


def test_a_connection_that_closes_during_a_call_is_a_lost_scheduler():
    link = SimpleNamespace(_client=SimpleNamespace(status="running"), _address="here")
    assert "was lost" in str(Link._failure(link, CommClosedError()))
    assert "ValueError" in str(Link._failure(link, ValueError()))


def test_refusals(client):
    lock = threading.Lock()
    for parameters, message in [
        ({"devices": [0]}, "A client cannot be used with devices"),
        ({"objective": lambda rows: float(lock.locked())}, "'objective' cannot be used"),
        ({"client": 8786}, "must be a dask.distributed.Client"),
        ({"client": ""}, "must be a dask.distributed.Client"),
        ({"client": "carrier-pigeon://127.0.0.1:1"}, "no usable address"),
        ({"client": "127.0.0.1"}, "no usable address"),
    ]:
        with pytest.raises(ValueError, match=message):
            tree(**{"client": client} | parameters).fit(X, Y)


def test_no_scheduler_at_the_address():
    with socket.socket() as ours, dask.config.set({PATIENCE: "0.3s"}):
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            tree(client=f"127.0.0.1:{ours.getsockname()[1]}").fit(X, Y)


def test_dask_is_optional():
    code = """
import sys
sys.modules["distributed"] = None
from gpuodt.search import Problem, SearchOptions, solve
from tests.support.problems import bitsets
data = bitsets([[0], [1]], [0, 1])
solve(data, Problem(), SearchOptions(backend="numpy"))
assert "dask" not in sys.modules
solve(data, Problem(), SearchOptions(client="anywhere"))
"""
    root = ROOT
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root)
    assert 'pip install "gpuodt[dask]"' in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("kind", [OptimalTreeClassifier, OptimalTreeClassifierCV])
def test_copies_share_the_client_and_files_do_not_hold_it(client, kind, tmp_path):
    with Client(client.scheduler.address, set_as_default=False) as own:
        model = tree(1, kind, client=own).fit(X, Y)
        for twin in (clone(model), copy.copy(model), copy.deepcopy(model)):
            assert twin.client is own
        assert copy.deepcopy(model).tree_ is not model.tree_
        pickled = pickle.loads(pickle.dumps(model))
        assert pickled.client == client.scheduler.address
        model.save(tmp_path / "model.json")
    assert model.client is own
    assert "127.0.0.1" not in (tmp_path / "model.json").read_text()
    for restored in (pickled, gpuodt.load(tmp_path / "model.json")):
        assert (restored.predict(X) == model.predict(X)).all()
    assert pickle.loads(pickle.dumps(model)).client is None
    with pytest.raises(ValueError, match="is closed"):
        model.fit(X, Y)


def test_the_manual():
    text = (ROOT / "docs" / "cluster.md").read_text(encoding="utf-8")
    names = {"__name__": "__main__"}
    with dask.config.set(QUIET):
        exec(re.search(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1], names)
    assert names["model"].result_.optimal
    assert names["model"].result_.tasks > 0
