"""What the driver asks of an executor, and what an executor may ask in return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from gpuodt.search.batch import Batch, BlockRequest, Listener, MakeBatch
from gpuodt.search.budget import Budget
from gpuodt.search.cache import Cache
from gpuodt.search.frames.protocol import Frame, Space
from gpuodt.search.result import Result
from gpuodt.search.snapshot import Snapshot


class Owner(Protocol):
    """The driver, as an executor sees it."""

    space: Space
    cache: Cache
    budget: Budget

    def review(self) -> None:
        """Bring every open frame's bound up to date, and close the frames that are of no use."""

    def on_return(self, frame: Frame, snapshot: Snapshot) -> None:
        """Take back a frame that was away."""


class Executor(Protocol):
    @property
    def subtrees(self) -> int:
        """Those of depth 2 that the kernels have solved."""

    @property
    def batches(self) -> list[Batch]:
        """Those that are unfinished."""

    @property
    def streams(self) -> int:
        """How many sweeps can run at once."""

    @property
    def local(self) -> Executor:
        """The executor for work that must not depend on another process."""

    def connect(self) -> None:
        """Wait until it can take work."""

    def wave_size(self, n_tests: int, rows: int, limited: bool, n_waiting: float) -> int:
        """How many blocks of this size to send together, when so many are known to be wanted."""

    def add(
        self, requests: Sequence[BlockRequest], listener: Listener, make: MakeBatch
    ) -> None: ...

    def take_over(self, frame: Frame) -> bool:
        """Whether it will have a new frame searched elsewhere."""

    def feed(self) -> bool:
        """Send what is ready, and say whether more work would be sent too."""

    def collect(self) -> None:
        """Wait for one result and hand it on. It may return without one, after a short wait."""

    def clear(self) -> None:
        """Abandon all work."""

    def describe(self, result: Result) -> Result:
        """The result, with what ran where."""
