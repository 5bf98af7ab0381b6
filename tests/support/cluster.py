"""Real Dask clusters on this machine, and a stand-in whose answers come in a seeded order."""

import logging
import pickle
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import dask
from distributed import Client, LocalCluster

from gpuodt.search.executors.dask import executor, pace
from gpuodt.search.executors.dask.tasks import Notice, Report
from gpuodt.search.executors.dask.worker import Searcher
from gpuodt.search.frames.binary.deep import DeepKernels
from gpuodt.search.node import INFINITE

# An idle cluster otherwise spends a tenth of a core on watching itself.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "5s",
}


@contextmanager
def local_cluster(n_workers, **options):
    with (
        dask.config.set(QUIET),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def send_everything(monkeypatch, task_seconds=None, slice_seconds=None):
    """Small tables go to the workers too, and are cut up as large ones are."""
    monkeypatch.setattr(executor, "_LOCAL_SECONDS", 0)
    if task_seconds is not None:
        monkeypatch.setattr(pace.Pace, "task_work", lambda *_: task_seconds)
        monkeypatch.setattr(pace.Pace, "most_work", lambda *_: 2 * task_seconds)
    if slice_seconds is not None:
        monkeypatch.setattr(executor.DaskExecutor, "_slice", lambda _: slice_seconds)


def switch_deep_kernels(is_on, methods=(DeepKernels.suits, DeepKernels.searches)):
    """For `Client.run`: what the fixture `frames_only` does, on a worker."""
    DeepKernels.suits, DeepKernels.searches = methods if is_on else [lambda *_: False] * 2


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Meanwhile:
    """A clock that acts once, in the middle of a search, when `condition` holds."""

    def __init__(self, condition, action):
        self.condition, self.action, self.skipped = condition, action, 0

    def __call__(self):
        if self.action and self.condition():
            action, self.action = self.action, None
            self.skipped = action() or 0
        return time.perf_counter() + self.skipped


class ShuffledLink:
    """A `Link` to searchers in this process. `client` is a random generator and a worker count."""

    has_news = False

    def __init__(self, client, work):
        self.rng, self.slots = client
        self.workers = {str(number): 1 for number in range(self.slots)}
        self.searchers = [Searcher(partial(pickle.loads, work), 1, None) for _ in self.workers]
        self.tasks, self.bounds, self.issued, self.serial = {}, {}, 0, 0

    def start(self, poll):
        pass

    def submit(self, task):
        self.tasks[self.issued], self.bounds[self.issued] = pickle.dumps(task), INFINITE
        self.issued += 1
        return self.issued - 1

    def receive(self):
        number, worker = int(self.rng.choice(list(self.tasks))), self.rng.integers(self.slots)
        outcome = self.searchers[worker].perform(number, pickle.loads(self.tasks.pop(number)))
        del self.bounds[number]
        if isinstance(outcome, Report):
            outcome = replace(outcome, worker=str(worker))
        return number, pickle.loads(pickle.dumps(outcome))

    def steer(self, bounds, cancelled):
        for number in cancelled:
            del self.tasks[number], self.bounds[number]
        self.bounds.update(bounds)
        self.serial += 1
        for searcher in self.searchers:
            searcher.on_notice(Notice(self.serial, self.issued, dict(self.bounds)))

    def recall(self, recalls):
        pass

    def close(self):
        for searcher in self.searchers:
            searcher.close()
