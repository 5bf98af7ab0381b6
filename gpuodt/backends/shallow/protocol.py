"""The contract of the kernels that solve many shallow fits in one call.

A *sample* is a list of the table's rows with a label for each. A row that is listed twice counts
twice. A *fit* is a sample with limits and prices, and the fits of one sample share its counts.

Each fit is answered with the tree that the tie rule of `docs/bounds.md` picks, the same on every
back end. Its nodes are numbered as in a heap: node i has 2i + 1 for "no" and 2i + 2 for "yes".
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import Stop

MAX_DEPTH, SPLITS, NODES = 3, 7, 15
# The columns of `Fits.limits`. LEAVES is at most 2 ** DEPTH, and above DEPTH. The last two are the
# prices of an error and of a split.
DEPTH, LEAVES, ERROR, SPLIT = range(4)


class Fits(NamedTuple):
    """Samples of one table, and the fits of each."""

    answers: NDArray[np.uint8]  # [table rows, bytes], as `bitsets.pack` takes them, in whole words
    n_tests: int
    min_leaf: int
    first_entry: NDArray[np.int64]  # [samples + 1]: where each begins in `rows` and `labels`
    rows: NDArray[np.int32]
    labels: NDArray[np.uint8]
    sizes: NDArray[np.int64]  # [samples, classes]: the entries of each class
    sample: NDArray[np.int64]  # [fits], ascending
    limits: NDArray[np.int64]  # [fits, 4]

    @property
    def depth(self) -> int:
        return int(self.limits[:, DEPTH].max())

    def parts(self, size: int) -> Iterator[Fits]:
        """The same fits, so many samples at a time."""
        for first in range(0, len(self.sizes), size):
            starts = self.first_entry[first : first + size + 1]
            entries = slice(starts[0], starts[-1])
            fits = slice(*self.sample.searchsorted([first, first + size]))
            yield self._replace(
                first_entry=starts - starts[0],
                rows=self.rows[entries],
                labels=self.labels[entries],
                sizes=self.sizes[first : first + size],
                sample=self.sample[fits] - first,
                limits=self.limits[fits],
            )

    def in_parts(self, size: int, solve: Callable[[Fits], Trees]) -> Trees:
        if size >= len(self.sizes):
            return solve(self)
        return Trees(*map(np.concatenate, zip(*map(solve, self.parts(size)), strict=True)))


class Trees(NamedTuple):
    """The answer to `Fits`."""

    tests: NDArray[np.int32]  # [fits, SPLITS], from 0; -1 for a leaf, and where there is no node
    counts: NDArray[np.int32]  # [fits, NODES, classes]: each node's entries
    cost: NDArray[np.int64]  # [fits]: the optimum, which the counts must bear out
    n_tests: NDArray[np.int32]  # [fits]: those that part the sample, each in a way of its own

    @classmethod
    def blank(cls, n_fits: int, n_classes: int) -> Trees:
        return cls(
            np.full((n_fits, SPLITS), -1, np.int32),
            np.zeros((n_fits, NODES, n_classes), np.int32),
            np.zeros(n_fits, np.int64),
            np.zeros(n_fits, np.int32),
        )


class ShallowBackend(Protocol):
    """It holds no data, and may be called from several threads at once."""

    name: str
    kernels: str
    streams: int  # jobs worth keeping in flight together
    batch_seconds: float

    def solve(self, job: Fits, stop: Stop) -> Trees:
        """Raises `Cancelled` soon after `stop` is set."""

    def seconds(self, steps: float) -> float:
        """A rough time for so many `steps`."""


def steps(n_rows: int, n_tests: int, n_classes: int, min_leaf: int, depth: int) -> float:
    """The work of one sample, in units of about a nanosecond of one core."""
    channels = 1 if n_classes <= 2 and min_leaf == 1 else 2 * n_classes
    each = (n_tests + 32) * (channels / 2 + n_rows / (3000 if depth == 3 else 1000))
    return 5000 + n_rows * (8 + n_tests / 8) + each * n_tests * (n_tests / 2 if depth == 3 else 1)
