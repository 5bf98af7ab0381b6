"""Batches of paths, and what the back ends count on them.

A `Cells` picks sides of tests out of a batch. The path's own rows are the "yes" side of column 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import AnyBackend, BitsetBackend
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.errors import Errors
from gpuodt.objectives.leaves import LEAST_SUM, Reals
from gpuodt.objectives.protocol import both_sides
from gpuodt.objectives.sums import BASE, ROWS, Sums
from gpuodt.search.frames.protocol import Space

if TYPE_CHECKING:
    from gpuodt.backends.cpu.deep.paths import CpuPaths

Indices = NDArray[np.intp]
Marks = NDArray[np.bool_]
T = TypeVar("T")

_MANY_PLACES = 16  # fewer do not pay for packing the rows that they share
_WORDS_FOR_A_DEVICE = 1 << 16  # a larger table is left to the GPU's surveys


class Places:
    """Paths of one length, as rows of literals."""

    def __init__(self, paths: NDArray[np.int32]) -> None:
        self.paths = paths
        self.level = paths.shape[1]
        self._read: dict[Any, Any] = {}

    @classmethod
    def root(cls, copies: int = 1) -> Places:
        return cls(np.empty((copies, 0), np.int32))

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, reader: Callable[[NDArray[np.int32]], T]) -> T:
        """One survey for each reader, and none until it is needed."""
        if reader not in self._read:
            itemsets = self.paths if self.level else np.ones((len(self), 1), np.int32)
            self._read[reader] = reader(itemsets)
        found: T = self._read[reader]
        return found


class Cells(NamedTuple):
    places: Places
    at: Indices
    answer: Indices
    test: Indices

    @classmethod
    def own(cls, places: Places, at: Indices) -> Cells:
        return cls(places, at, np.ones_like(at), np.zeros_like(at))

    @classmethod
    def below(cls, places: Places, at: Indices, test: Indices) -> Cells:
        """The "no" side of each split, and then each "yes" side."""
        answer = np.arange(2).repeat(len(at))
        return cls(places, np.concatenate([at, at]), answer, np.concatenate([test, test]))

    def take(self, which: Any) -> Cells:
        return Cells(self.places, self.at[which], self.answer[which], self.test[which])

    def pick(self, table: NDArray[Any], labels: Indices | None = None) -> NDArray[Any]:
        """From [..., answer, place, column] to [..., cell]. `labels` pick from one outer axis."""
        *outer, _, n_places, n_columns = table.shape
        answer = self.answer if labels is None else self.answer + 2 * labels
        flat = (answer * n_places + self.at) * n_columns + self.test
        return table.reshape(*outer, -1).take(flat, axis=-1) if labels is None else table.take(flat)

    @property
    def paths(self) -> NDArray[np.int32]:
        """The last literal is 1 for a place's own rows."""
        literals = (2 * self.test + self.answer).astype(np.int32)
        return np.column_stack([self.places.paths[self.at], literals])


class Tally:
    """Reads the rows of each kind, on a back end whose classes are the kinds."""

    def __init__(self, backend: BitsetBackend, data: Bitsets, room: int) -> None:
        self._backend, self._data, self._room = backend, data, room

    def __call__(self, itemsets: NDArray[np.int32]) -> NDArray[np.int32]:
        return self.survey(itemsets)[0]

    def survey(self, itemsets: NDArray[np.int32]) -> tuple[NDArray[np.int32], Marks]:
        """The counts, as [kind, answer, place, column], and which tests are distinct."""
        n_places, length = itemsets.shape
        shares_work = self._backend.name == "cpu" and length > 1 and n_places >= _MANY_PLACES
        if shares_work and self.paths and length <= self.paths.longest:
            return self.paths.counts(itemsets)
        counts, distinct = self._backend.survey(itemsets)
        return both_sides(counts), distinct

    @cached_property
    def paths(self) -> CpuPaths | None:
        """The compiled way to read many places, if there is one and it has room."""
        is_slower = self._backend.name == "cuda" and self._data.columns.size > _WORDS_FOR_A_DEVICE
        if is_slower or not has_numba(self._backend):
            return None
        from gpuodt.backends.cpu.deep.backend import stack_bytes
        from gpuodt.backends.cpu.deep.paths import CpuPaths

        return CpuPaths(self._data) if stack_bytes(self._data) <= self._room else None


def has_numba(backend: AnyBackend) -> bool:
    """Whether the host's own work beside this back end may use Numba. A GPU needs none."""
    if backend.name == "numpy":
        return False
    try:
        import_module("gpuodt.backends.cpu")
    except (ImportError, OSError):
        return False
    return True


class ByKind(NamedTuple):
    """Real costs that take only a few values, so that popcounts give their sums."""

    tally: Tally
    regrets: Reals  # [label, kind]: of one row


class Sheet(NamedTuple):
    errors: NDArray[Any]  # [label, answer, place, column]; one label where the leaf picks its own
    rows: NDArray[Any]  # [answer, place, column]
    least: Reals  # [answer, place, column]: the cost with the best label
    legal: Marks  # [place, column]: both sides hold the minimum leaf size
    distinct: Marks  # [place, column]
    chosen: Indices | None = None  # [answer, place, column]: the class of a leaf that picks its own


class Pricer:
    """Reads what leaves cost in a `Space`."""

    def __init__(
        self,
        space: Space,
        n_labels: int | None,
        room: int,
        by_kind: ByKind | None = None,
        choose: Callable[[Reals], Indices] | None = None,
    ) -> None:
        """`choose` gives a leaf's class from its sums, where its cost does not depend on that."""
        self.space, self.prices, self.n_labels = space, space.prices, n_labels
        self._by_kind, self._choose = by_kind, choose
        self.worth = self.prices.unit / self.prices.error  # of a unit of cost, to the user
        loss = space.loss
        sums_up = isinstance(loss, Sums) and loss.leaf.kind == LEAST_SUM
        self.has_labels = sums_up or isinstance(loss, Errors)
        self._labels = slice(n_labels)
        backend = cast("BitsetBackend", space.backend)
        self.classes = Tally(backend, space.data, room) if isinstance(loss, Errors) else None

    def value(self, cost: Reals) -> Reals:
        return self.prices.offset + self.prices.unit * (cost / self.prices.error)

    def __call__(self, itemsets: NDArray[np.int32]) -> Sheet:
        if self._by_kind:
            by_kind, distinct = self._by_kind.tally.survey(itemsets)
            ticks = np.rint(self._by_kind.regrets / self.prices.unit)
            return self.sheet(np.tensordot(ticks, by_kind, 1), by_kind.sum(axis=0), distinct)
        if self.classes:
            by_class, distinct = self.classes.survey(itemsets)
            rows = by_class.sum(axis=0, dtype=np.int32)
            return self.sheet(np.subtract(rows, by_class, out=by_class), rows, distinct)
        counts, distinct = self.space.backend.survey(itemsets)
        loss = self.space.loss
        if not self.has_labels:
            rows, errors, *_ = loss.sides(counts)
            chosen = self._choose(both_sides(counts, np.float64)) if self._choose else None
            return self.sheet(errors[None], rows, distinct)._replace(chosen=chosen)
        sums = both_sides(counts)
        errors = np.concatenate([sums[BASE, None], sums[BASE] - sums[ROWS + 1 :]])[self._labels]
        return self.sheet(errors, sums[ROWS], distinct)

    def sheet(self, errors: NDArray[Any], rows: NDArray[Any], distinct: Marks) -> Sheet:
        least = errors.min(axis=0) * float(self.prices.error)
        legal = np.minimum(rows[0], rows[1]) >= self.space.min_leaf
        return Sheet(errors, rows, least, legal, distinct)
