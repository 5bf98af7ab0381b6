"""What Dask runs on the workers and on its own scheduler."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin, get_worker

from gpuodt import _version
from gpuodt.backends.protocol import BackendError, Cancelled
from gpuodt.search.executors.dask.tasks import Failure, Notice, Report, Task
from gpuodt.search.executors.dask.worker import Searcher

_MEMORY_SHARE = 4  # a fit's caches take at most one part in this many of a worker's memory limit


class Resident(WorkerPlugin):
    """A fit's data on a worker. Dask gives a plugin to every worker, also to those that join."""

    def __init__(self, work: bytes) -> None:
        # It stays pickled until a task needs it, which keeps the worker's event loop free.
        self.work = work

    def setup(self, worker: Any) -> None:
        memory = worker.memory_manager.memory_limit
        self.searcher = Searcher(
            partial(pickle.loads, self.work),
            worker.state.nthreads,
            memory and memory // _MEMORY_SHARE,
        )

    def teardown(self, worker: Any) -> None:
        self.searcher.close()


class Janitor(SchedulerPlugin):
    """Frees the workers of a fit whose process has gone without doing so."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self.client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client:
            self._sweeping = asyncio.ensure_future(self._sweep(scheduler))

    async def _sweep(self, scheduler: Any) -> None:
        with suppress(ValueError, OSError):  # already gone, or a worker is
            await scheduler.unregister_worker_plugin(None, self.name)
        with suppress(ValueError):
            scheduler.remove_plugin(self.name)


def perform(name: str, version: str, number: int, task: Task) -> Report | Failure:
    worker: Any = get_worker()
    if version != _version.__version__:
        return Failure(BackendError(mismatch(worker.address, _version.__version__, version)))
    if (resident := worker.plugins.get(name)) is None:
        return Failure(Cancelled())
    outcome: Report | Failure = resident.searcher.perform(number, task)
    return replace(outcome, worker=worker.address) if isinstance(outcome, Report) else outcome


def tell(name: str, notice: Notice, dask_worker: Any) -> None:
    if resident := dask_worker.plugins.get(name):
        resident.searcher.on_notice(notice)


def holds(name: str, dask_worker: Any) -> bool:
    return name in dask_worker.plugins


def version_probe() -> Callable[[], str | None]:
    """A nested function travels as code, so this one runs where gpuodt is missing too."""

    def version() -> str | None:
        try:
            installed = import_module("gpuodt")  # of any release
        except ImportError:
            return None
        return installed.__version__

    return version


def mismatch(where: str, theirs: str | None, ours: str) -> str:
    has = f"gpuodt {theirs}" if theirs else "no gpuodt"
    return (
        f"The Dask process at {where} has {has}, but this one has gpuodt {ours}. Run pip install "
        f'"gpuodt[dask]=={ours}" on every machine of the cluster, and restart it.'
    )
