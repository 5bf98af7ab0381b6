"""Spreads the fits over Dask. The table goes to each worker once, and a task is a run of fits."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from gpuodt import _version
from gpuodt.backends.protocol import Cancelled
from gpuodt.estimators.many.requests import Lists, Requests
from gpuodt.estimators.many.results import Fitted, ManyFits
from gpuodt.estimators.many.running import run

# Many tasks even out the workers, and leave little undone at Ctrl-C.
_TASKS_PER_THREAD, _MOST_FITS = 8, 2000
_POLL_SECONDS, _ASK_SECONDS = 0.02, 1.0


def spread(requests: Requests, into: ManyFits, poll: Callable[[], None]) -> None:
    """As `run`, with the estimator's client."""
    try:
        from distributed import Event

        from gpuodt.search.executors.dask.link import _connect
    except ImportError as error:
        raise ImportError(
            f'The "client" parameter needs Dask ({error}). Run: pip install "gpuodt[dask]"'
        ) from error

    model = requests.estimator
    if model.devices is not None:
        raise ValueError(
            "devices cannot be used with a client, since each Dask worker uses its own GPU. Start "
            "the workers with dask-cuda, and pass devices=None."
        )
    with ExitStack() as stack:
        if (client := _connect(model.client)) is not model.client:
            stack.enter_context(client)
        # The lists go with the tasks, a part each.
        alone = clone(model).set_params(client=None, n_jobs=1)
        shared = replace(requests, estimator=alone, lists=Lists())
        (scattered,) = client.scatter([_Parcel(shared)], broadcast=True, hash=False)
        threads = max(sum(client.nthreads().values()), 1)
        size = min(max(len(requests) // (_TASKS_PER_THREAD * threads), 1), _MOST_FITS)
        starts, flying = list(range(0, len(requests), size))[::-1], dict[Any, range]()
        name = f"gpuodt-many-{uuid.uuid4().hex}"
        try:
            while starts or flying:
                while starts and len(flying) < 2 * threads:
                    fits = range(first := starts.pop(), min(first + size, len(requests)))
                    part = _Parcel(requests.part(first, fits.stop))
                    task = scattered, part, name, _version.__version__
                    flying[client.submit(_run_part, *task, key=f"{name}-{first}")] = fits
                if not (done := [future for future in flying if future.done()]):
                    time.sleep(_POLL_SECONDS)
                for future in done:
                    _collect(future, flying.pop(future), into)
                poll()
        finally:
            if flying:
                with suppress(Exception):  # the cluster may be what failed
                    Event(name, client).set()
                    client.cancel(list(flying))


class _Parcel:
    """Dask would look through a list or a dataclass for tasks, an element at a time."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _collect(future: Any, fits: range, into: ManyFits) -> None:
    try:
        into._merge(future.result(), fits.start)
    except Exception as error:
        for fit in fits:
            into._keep(Fitted(fit, error))


def _run_part(shared: _Parcel, part: _Parcel, name: str, version: str) -> ManyFits:
    from distributed import Event

    if version != _version.__version__:
        raise ValueError(
            f"A Dask worker has gpuodt {_version.__version__}, and the client has {version}. "
            "Install one version on both."
        )
    requests = replace(shared.content, lists=part.content)
    fits, asked = ManyFits(len(requests)), time.monotonic()

    def poll() -> None:
        """Dask cannot stop a running task, so a long one asks whether it is still wanted."""
        nonlocal asked
        if time.monotonic() - asked > _ASK_SECONDS:
            if Event(name).is_set():
                raise Cancelled
            asked = time.monotonic()

    with suppress(Cancelled):
        run(requests, fits, poll)
    return fits
