"""Runs the fits on threads: batches through the shallow kernels, and the others one by one."""

from __future__ import annotations

import threading
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from gpuodt.backends import compiling
from gpuodt.backends.protocol import BackendError, Cancelled, Stop
from gpuodt.data.threads import thread_count
from gpuodt.estimators.fitting.optimal import OptimalTree
from gpuodt.estimators.many.batches import Batch, Batcher
from gpuodt.estimators.many.requests import Requests
from gpuodt.estimators.many.results import Fitted, ManyFits
from gpuodt.estimators.many.solving import Solved

_POLL_SECONDS = 0.05
_STREAMS_PER_DEVICE = 2


def run(
    requests: Requests, into: ManyFits, poll: Callable[[], object], batches_only: bool = False
) -> None:
    """Calls `poll` often. If that or Ctrl-C raises, the fits that are done are in `into`.

    With `batches_only` it ends at the first fit that needs the whole search.
    """
    model = requests.estimator
    n_jobs, devices = getattr(model, "n_jobs", None), getattr(model, "devices", None)
    threads = thread_count(n_jobs if isinstance(n_jobs, int) and n_jobs else None)
    worker = _Worker(requests, max(1, threads // max(len(requests), 1)))
    if isinstance(devices, list | tuple) or getattr(model, "backend", None) == "cuda":
        threads = max(threads, _STREAMS_PER_DEVICE * len(devices or [0]))
    batches, left_over = Batcher(requests, threads).batches(), deque[Batch]()
    flying: set[Future[list[Solved] | Fitted]] = set()

    def collect(future: Future[list[Solved] | Fitted]) -> None:
        if isinstance(outcome := future.result(), Fitted):
            into._keep(outcome)
        for fits, trees in () if isinstance(outcome, Fitted) else outcome:
            if trees:
                into._keep_batch(fits, trees)
            else:
                left_over.extend(Batch([fit], None) for fit in fits)
        flying.discard(future)

    pool = ThreadPoolExecutor(threads, "gpuodt-many")
    try:
        while True:
            while len(flying) <= threads:
                if not (batch := left_over.popleft() if left_over else next(batches, None)):
                    break
                if batches_only and not batch.solve:
                    return
                flying.add(pool.submit(worker.do, batch))
            if not flying:
                return
            for future in wait(flying, _POLL_SECONDS, FIRST_COMPLETED).done:
                collect(future)
            poll()
    finally:
        worker.stop.set()
        pool.shutdown(cancel_futures=True)
        for future in [each for each in flying if not (each.cancelled() or each.exception())]:
            collect(future)


class _Worker:
    """What the threads do. A fit that is stopped raises, and is not kept."""

    def __init__(self, requests: Requests, n_jobs: int) -> None:
        self._requests, self._n_jobs, self.stop = requests, n_jobs, Stop()
        self._own, self._n_threads = threading.local(), 0
        self._lock = threading.Lock()

    def do(self, batch: Batch) -> list[Solved] | Fitted:
        with compiling.heeding(self.stop.check):
            if batch.solve:
                try:
                    return batch.solve(self.stop)
                except (BackendError, MemoryError) as error:
                    message = f"A batch of fits failed, so they are tried one by one. {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=1)
                    return [Solved(batch.fits, None)]
            try:
                return Fitted(batch.fits[0], self._fit(batch.fits[0]))
            except Cancelled:
                raise
            except Exception as error:
                return Fitted(batch.fits[0], error)

    def _fit(self, fit: int) -> Any:
        model, X, y, weights = self._requests.job(fit)
        changes: dict[str, Any] = {"verbose": False, "n_jobs": self._n_jobs}
        if isinstance(devices := getattr(model, "devices", None), list | tuple) and devices:
            changes["devices"] = [devices[self._thread_number() % len(devices)]]
        given = model.get_params(deep=False)
        vars(model).update({name: changes[name] for name in changes.keys() & given})
        model._clock = self._clock_for(model)
        try:
            if isinstance(model, OptimalTree) and type(model).fit.__module__.startswith("gpuodt."):
                model._search(X, y, weights)
                model._memory = None
            else:
                model.fit(X, y, **{} if weights is None else {"sample_weight": weights})
        finally:
            vars(model).update({name: given[name] for name in changes.keys() & given})
            for each in (model, getattr(model, "best_estimator_", model)):
                vars(each).pop("_clock", None)
        return model

    def _clock_for(self, model: Any) -> Callable[[], float]:
        """Ctrl-C reaches only the main thread. Every search reads its clock, which passes it on."""
        clock, is_told = model._clock, False

        def read() -> float:
            nonlocal is_told
            if self.stop.flag[0] and not is_told:
                is_told = True
                raise KeyboardInterrupt
            return float(clock())

        return read

    def _thread_number(self) -> int:
        if not hasattr(self._own, "number"):
            with self._lock:
                self._own.number, self._n_threads = self._n_threads, self._n_threads + 1
        return int(self._own.number)
