"""One fit's use of a Dask client.

Every call to Dask that can wait runs on the client's own event loop. The search only ever waits
briefly on a queue, so that its time limit and Ctrl-C hold whatever state the cluster is in.
"""

from __future__ import annotations

import asyncio
import queue
import time
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client
from distributed.comm import CommClosedError, resolve_address
from distributed.deploy import Cluster

from gpuodt import _version
from gpuodt.backends.protocol import BackendError
from gpuodt.search.executors.dask import plugins
from gpuodt.search.executors.dask.tasks import Failure, Notice, Report, Task
from gpuodt.search.node import INFINITE

_WAIT_SECONDS = 0.04
_WATCH_SECONDS = 0.5  # between counts of the workers
_TELL_SECONDS = 0.2  # between notices
_NOTICE_SECONDS = 2.0  # a silent worker holds up the next notice no longer than this
_CLOSE_SECONDS = 1.0


class Link:
    """Sends tasks and hands back their outcomes. Once it has failed, it raises `BackendError`."""

    def __init__(self, client: Any, work: bytes) -> None:
        self.workers: dict[str, int] = {}  # their threads, by address
        self.slots = 0
        self._patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        self._owned = not isinstance(client, Client)
        self._client = _connect(client)
        self._address = self._client.scheduler.address
        self._loop = self._client.loop.asyncio_loop
        self._name, self._work = f"gpuodt-{uuid.uuid4().hex}", work
        self._unfinished: dict[int, Any] = {}  # Dask's futures
        self._bounds: dict[int, int] = {}  # of every task that is still wanted
        self._issued = self._serial = 0
        self._notice = Notice()
        self._done: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._asked: float | None = None  # when the scheduler was asked what it has yet to answer
        self._empty_since: float | None = None
        self._installed = self._closed = self._recalls = False
        self._chores = self._spawn(self._watch()), self._spawn(self._broadcast())
        self._starting = self._spawn(self._start())

    @property
    def has_news(self) -> bool:
        return not self._done.empty()

    def start(self, poll: Callable[[], None]) -> None:
        """Wait until the workers hold the data. Raises a ValueError at another version."""
        while not wait([self._starting], _WAIT_SECONDS).done:
            poll()
            self._check()
        try:
            refusal = self._starting.result()
        except Exception as error:
            raise self._failure(error) from error
        if refusal:
            raise ValueError(refusal)

    def submit(self, task: Task) -> int:
        number = self._issued
        arguments = self._name, _version.__version__, number, task
        try:
            # With no grouping by time, Dask runs the tasks of all fits in the order that they came.
            future = self._client.submit(
                plugins.perform, *arguments, key=f"{self._name}-{number}", fifo_timeout="0 ms"
            )
            self._unfinished[number], self._bounds[number] = future, INFINITE
            future.add_done_callback(lambda _: self._finished(number))
        except Exception as error:
            raise self._failure(error) from error
        self._issued += 1
        return number

    def receive(self) -> tuple[int, Report | Failure] | None:
        """A finished task, or None after a short wait."""
        try:
            number, outcome = self._done.get(timeout=_WAIT_SECONDS)
        except queue.Empty:
            self._check()
            return None
        if self._bounds.pop(number, None) is None:
            return None
        if isinstance(outcome, BaseException):
            raise self._failure(outcome) from outcome
        return number, outcome

    def steer(self, bounds: dict[int, int], cancelled: list[int]) -> None:
        """Lower the bounds of some tasks, and stop others. Dask cannot stop a running task."""
        for number in cancelled:
            self._bounds.pop(number, None)
            if (future := self._unfinished.pop(number, None)) is not None:
                _release(future)
        self._bounds.update(bounds)
        self._serial += 1
        self._notice = Notice(self._serial, self._issued, dict(self._bounds), self._recalls)

    def recall(self, recalls: bool) -> None:
        """Say whether some workers are idle, so that subtrees should come back to be shared."""
        if recalls != self._recalls:
            self._recalls = recalls
            self.steer({}, [])

    def close(self) -> None:
        """Free the cluster. If that takes long, it goes on in the background."""
        self._closed = True
        self.steer({}, list(self._bounds))
        try:
            if self._client.status == "running":
                wait([self._spawn(self._uninstall())], _CLOSE_SECONDS)
        finally:
            if self._owned:
                with suppress(OSError):
                    self._client.close(_CLOSE_SECONDS)

    def _finished(self, number: int) -> None:
        # Whoever takes a future out releases it: Dask minds a release in the middle of a fetch.
        if (future := self._unfinished.pop(number, None)) is not None and self._loop.is_running():
            self._spawn(self._fetch(number, future))

    async def _fetch(self, number: int, future: Any) -> None:
        try:
            self._done.put((number, await future))
        except (Exception, asyncio.CancelledError) as error:
            self._done.put((number, error))
        finally:
            _release(future)

    def _spawn(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _check(self) -> None:
        now, asked, empty = time.monotonic(), self._asked, self._empty_since
        if self._client.status != "running":
            raise self._failure(None)
        if asked is not None and now - asked > self._patience:
            raise BackendError(
                f"The Dask scheduler at {self._address} has not answered for {self._patience:g} "
                "seconds. Restart the cluster, and fit again."
            )
        if empty is not None and now - empty > self._patience:
            raise BackendError(
                f"The Dask cluster at {self._address} has had no workers for {self._patience:g} "
                f"seconds. Start one with: dask worker {self._address}."
            )

    def _failure(self, error: BaseException | None) -> BackendError:
        # A call that is under way hears of the loss before the client's status does.
        if self._client.status != "running" or isinstance(error, CommClosedError):
            return BackendError(
                f"The connection to the Dask scheduler at {self._address} was lost. Restart the "
                "cluster, and fit again."
            )
        return BackendError(
            f"The Dask cluster at {self._address} failed ({type(error).__name__}: {error}). See "
            "the logs of its scheduler and workers."
        )

    async def _start(self) -> str | None:
        client, probe = self._client, plugins.version_probe()
        await self._count_workers()
        # A worker that does not answer has died. One that joins is checked by its first task.
        versions = await client.run(probe, on_error="ignore")
        versions[self._address] = await client.run_on_scheduler(probe)
        for where, version in versions.items():
            if version != _version.__version__:
                return plugins.mismatch(where, version, _version.__version__)
        if self._closed:
            return None
        self._installed = True
        await client.register_plugin(plugins.Janitor(self._name, client.id), self._name)
        try:
            await client.register_plugin(plugins.Resident(self._work), self._name)
        except OSError:
            # A worker died meanwhile. Dask raised at once, and goes on sending to the others.
            while not self._closed:
                if all((await client.run(plugins.holds, self._name, on_error="ignore")).values()):
                    break
                await asyncio.sleep(_WATCH_SECONDS)
        return None

    async def _uninstall(self) -> None:
        if not self._installed:
            return
        with suppress(Exception):
            await asyncio.wrap_future(self._starting)
        with suppress(Exception):  # it may never have arrived, or a worker has died
            await self._client.unregister_worker_plugin(self._name)
        with suppress(Exception):
            await self._client.unregister_scheduler_plugin(self._name)

    async def _count_workers(self) -> None:
        self.workers = await self._client.nthreads()
        self.slots = sum(self.workers.values())
        self._empty_since = None if self.slots else self._empty_since or time.monotonic()

    async def _watch(self) -> None:
        while not self._closed:
            self._asked = self._asked or time.monotonic()
            with suppress(Exception):  # `_check` reports a silence that lasts
                await self._count_workers()
                self._asked = None
            await asyncio.sleep(_WATCH_SECONDS)

    async def _broadcast(self) -> None:
        told = self._notice
        while not self._closed:
            await asyncio.sleep(_TELL_SECONDS)
            if self._notice is not told and not self._closed:
                told = self._notice
                with suppress(Exception):  # a task that misses a notice only does needless work
                    telling = self._client.run(plugins.tell, self._name, told, on_error="ignore")
                    await asyncio.wait_for(telling, _NOTICE_SECONDS)


def _release(future: Any) -> None:
    with suppress(RuntimeError, AttributeError):  # the client is closed
        future.release()


def _connect(client: Any) -> Any:
    if isinstance(client, Client):
        if client.asynchronous:
            raise ValueError(
                "The 'client' parameter cannot be an asynchronous Dask client, since fit blocks. "
                "Pass its scheduler's address."
            )
        if client.status != "running":
            raise ValueError(
                f"The Dask client in the 'client' parameter is {client.status}. Pass a running "
                "one, or None."
            )
        return client
    if not (isinstance(client, Cluster) or (isinstance(client, str) and client.strip())):
        raise ValueError(
            "The 'client' parameter must be a dask.distributed.Client, a scheduler's address such "
            f"as 'tcp://127.0.0.1:8786', or None. Got {client!r} instead."
        )
    try:
        if isinstance(client, str):
            # A client that fails on its address is left half made, and can block the next one.
            resolve_address(client := client.strip())
        return Client(client, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {client!r} ({error}). Check the address, or start one "
            "with: dask scheduler"
        ) from error
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The 'client' parameter {client!r} is no usable address of a Dask scheduler "
            f"({error}). One looks like 'tcp://127.0.0.1:8786'."
        ) from error
