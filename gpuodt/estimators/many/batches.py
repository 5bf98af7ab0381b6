"""Sorts the fits into batches for the shallow kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

from gpuodt.backends.protocol import BackendError, Stop
from gpuodt.backends.shallow.opening import open_shallow
from gpuodt.backends.shallow.protocol import steps
from gpuodt.estimators.many.requests import Requests
from gpuodt.estimators.many.samples import Sample, Source
from gpuodt.estimators.many.solving import BatchSolver, Solved
from gpuodt.estimators.many.variants import Variants
from gpuodt.search.options import SearchOptions

_MOST_ENTRIES = 1 << 21  # in all batches that are being filled
_MOST_SHARING = 256  # fits of one sample, so that a long grid goes to several threads
_PICK_SHARE = 1 / 8  # of a sample's work, for each further fit of it
# A sample of another table than 0/1 is prepared before it is known whether the kernels take it.
_MOST_ROWS, _MOST_CELLS, _MOST_PREPARED = 2**15 - 1, 200_000, 32
_CELL_STEPS = 20.0  # to prepare one


class Batch(NamedTuple):
    fits: list[int]
    solve: Callable[[Stop], list[Solved]] | None  # None for a fit that needs the whole search


class Batcher:
    def __init__(self, requests: Requests, threads: int) -> None:
        self._requests, self._threads = requests, threads
        self._variants = Variants(requests.estimator)
        self._solver: BatchSolver | None = None

    def batches(self) -> Iterator[Batch]:
        """Each fit is in one. Only the entries of those that are not yet handed out are held."""
        filling: dict[tuple[int, int], list[Sample]] = defaultdict(list)
        shares: dict[tuple[int, int], float] = defaultdict(float)
        n_entries, last = 0, None
        for sample in self._samples():
            if isinstance(sample, int):
                yield Batch([sample], None)
                continue
            # Resamples are alike in all that decides their batch, and so are sized once.
            if (facts := (sample.shapes, len(sample.labels.classes))) != last:
                last, weight = facts, sample.weight
                key = sample.shapes[0].problem.min_leaf, max(s.limits[0] for s in sample.shapes)
                share = self._share(sample, weight, *key)
            if share is None:
                yield from (Batch([fit], None) for fit in sample.fits)
                continue
            filling[key].append(sample)
            shares[key], n_entries = shares[key] + share, n_entries + weight
            if n_entries > _MOST_ENTRIES or shares[key] >= 1:
                for each in list(filling) if n_entries > _MOST_ENTRIES else [key]:
                    del shares[each]
                    yield self._batch(filling.pop(each))
                n_entries *= bool(filling)
        yield from map(self._batch, filling.values())

    @cached_property
    def _source(self) -> Source | None:
        try:
            return Source(self._requests)
        except ValueError:  # the whole table may be past a limit that its samples keep
            return None

    def _samples(self) -> Iterator[Sample | int]:
        """Fits that follow each other with the very same entries share a sample."""
        requests, sample, size = self._requests, None, (0, 0)
        last: tuple[Any, ...] = (self, self, self)
        by_min_leaf: dict[int, Sample] = {}
        for fit in range(len(requests)):
            rows, y, weights, changes = requests.entry(fit)
            if not ((variant := self._variants.of(changes)) and self._source):
                yield fit
                continue
            if not (rows is last[0] and y is last[1] and weights is last[2]):
                yield from by_min_leaf.values()
                last, by_min_leaf = (rows, y, weights), {}
                try:
                    sample = self._source.sample(rows, y, weights)
                except (ValueError, TypeError):  # the fit itself will tell of it
                    sample = None
                size = (len(sample.rows), sample.weight) if sample else size
            shape = sample and variant.shape(*size)
            # A minimum leaf size counts rows, which the kernels do not tell from their copies.
            if not (sample and shape) or (shape.problem.min_leaf > 1 and size[0] < size[1]):
                yield fit
                continue
            if (own := by_min_leaf.get(shape.problem.min_leaf)) is None:
                own = by_min_leaf[shape.problem.min_leaf] = Sample(*sample[:3], [], [])
            own.fits.append(fit)
            own.shapes.append(shape)
            if len(own.fits) == _MOST_SHARING:
                yield by_min_leaf.pop(shape.problem.min_leaf)
        yield from by_min_leaf.values()

    def _share(self, sample: Sample, weight: int, min_leaf: int, depth: int) -> float | None:
        """How much of a batch it fills. None if it is too large for one."""
        assert self._source
        cells = weight * self._source.n_columns
        if binary := self._source.binary:
            work = steps(weight, binary.n_tests, len(sample.labels.classes), min_leaf, depth)
        elif weight <= _MOST_ROWS and cells <= _MOST_CELLS:
            work = _CELL_STEPS * cells
        else:
            return None
        n_samples = len(self._requests) / len(sample.fits)
        solver = self._solver or self._open(sample.shapes[0].variant.options, work * n_samples)
        if not solver or (seconds := solver.seconds(sample.shapes, work)) is None:
            return None
        if binary:
            return seconds * (1 + _PICK_SHARE * (len(sample.fits) - 1)) / solver.batch_seconds
        # Every thread should get several batches, since their times may differ.
        fair = n_samples / (4 * self._threads) if self._threads > 1 else n_samples
        return 1 / min(fair, _MOST_PREPARED)

    def _open(self, options: SearchOptions, work: float) -> BatchSolver | None:
        assert self._source
        try:
            backend = open_shallow(options.backend, work, options.n_jobs, options.devices)
        except BackendError:  # each fit then tells of it, or finds another back end
            self._variants.give_up()
            return None
        self._solver = BatchSolver(self._requests, self._source, backend)
        return self._solver

    def _batch(self, samples: list[Sample]) -> Batch:
        assert self._solver
        fits = [fit for sample in samples for fit in sample.fits]
        return Batch(fits, partial(self._solver.solve, samples))
