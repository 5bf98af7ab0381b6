"""Sorts the fits into batches for the shallow kernels, and solves those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends import compiling
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import BackendError, Stop
from gpuodt.backends.shallow.opening import open_shallow
from gpuodt.backends.shallow.protocol import ShallowBackend, Trees, steps
from gpuodt.data.prepare import Prepared
from gpuodt.data.ranks import Ranks
from gpuodt.estimators.many.requests import Requests
from gpuodt.estimators.many.samples import Sample, Source, as_job, entries_of
from gpuodt.estimators.many.trees import Origin, ShallowTrees, count_rows
from gpuodt.estimators.many.variants import Shape, Variants

# The kernels give a tree only at their end, and on one thread. So they take a fit only if it should
# need at most these seconds, and this share of its time limit.
_LONGEST_SECONDS, _TIME_SHARE = 0.25, 0.05
_RANKED_SHARE = 0.25  # of the time limit, after which a search of ranked rows is given up
_MOST_ENTRIES = 1 << 21  # in all batches that are being filled
# A sample of another table than 0/1 is prepared before it is known whether the kernels take it.
_MOST_ROWS, _MOST_CELLS, _MOST_PREPARED = 2**15 - 1, 200_000, 32


class Solved(NamedTuple):
    fits: list[int]
    trees: ShallowTrees | None  # None if they are left to the whole search


class Batch(NamedTuple):
    fits: list[int]
    solve: Callable[[Stop], list[Solved]] | None  # None for a fit that needs the whole search


class Batcher:
    def __init__(self, requests: Requests, threads: int) -> None:
        self._requests, self._threads = requests, threads
        self._variants = Variants(requests.estimator)
        self._backend: ShallowBackend | None = None
        self._schemas: dict[Any, Any] = {}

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
        yield from by_min_leaf.values()

    def _share(self, sample: Sample, weight: int, min_leaf: int, depth: int) -> float | None:
        """How much of a batch it fills. None if it is too large for one."""
        assert self._source
        if binary := self._source.binary:
            n_tests, n_classes = binary.bits.n_tests, len(sample.labels.classes)
            seconds = self._seconds(
                sample.shapes, steps(weight, n_tests, n_classes, min_leaf, depth)
            )
            return None if seconds is None else seconds / self._opened.batch_seconds
        if weight > _MOST_ROWS or weight * self._source.n_columns > _MOST_CELLS:
            return None
        if self._seconds(sample.shapes, 20.0 * weight * self._source.n_columns) is None:
            return None
        # Every thread should get some, and their times may differ.
        fair = len(self._requests) / len(sample.fits) / (4 * self._threads)
        return 1 / min(fair, _MOST_PREPARED) if self._threads > 1 else 1 / _MOST_PREPARED

    def _seconds(self, shapes: list[Shape], work: float) -> float | None:
        """None if that is too long, or if no kernels run here."""
        if self._backend is None:
            options = shapes[0].variant.options
            total = work * len(self._requests) / len(shapes)
            try:
                self._backend = open_shallow(
                    options.backend, total, options.n_jobs, options.devices
                )
            except BackendError:
                self._variants.give_up()
                return None
        seconds = self._backend.seconds(work)
        limit = min([shape.variant.time_limit for shape in shapes])
        return seconds if seconds <= min(_LONGEST_SECONDS, _TIME_SHARE * limit) else None

    @property
    def _opened(self) -> ShallowBackend:
        assert self._backend
        return self._backend

    def _batch(self, samples: list[Sample]) -> Batch:
        assert self._source
        solve = self._solve_binary if self._source.binary else self._solve_prepared
        fits = [fit for sample in samples for fit in sample.fits]
        return Batch(fits, partial(solve, self._source, samples))

    def _solve_binary(self, source: Source, samples: list[Sample], stop: Stop) -> list[Solved]:
        assert source.binary
        began, solved = compiling.clock(), []
        parts = [s.rows if s.weights is None else s.rows.repeat(s.weights) for s in samples]
        rows = np.concatenate(parts, dtype=np.intp, casting="unsafe")
        if rows.view(np.uintp).max() >= self._requests.n_rows:
            # Negative positions are rare, and the whole search words the faults.
            is_inside = [0 <= part.min() <= part.max() < self._requests.n_rows for part in parts]
            solved = [
                Solved(s.fits, None) for s, ok in zip(samples, is_inside, strict=True) if not ok
            ]
            samples = [sample for sample, ok in zip(samples, is_inside, strict=True) if ok]
            return solved + (self._solve_binary(source, samples, stop) if samples else [])
        if all(sample.labels is samples[0].labels for sample in samples):
            labels = samples[0].labels.numbers.take(rows)
        else:
            own = (s.labels.numbers.take(part) for s, part in zip(samples, parts, strict=True))
            labels = np.concatenate(list(own))
        bits, by_sample = source.binary.bits, [sample.shapes for sample in samples]
        job = as_job(source.answers, bits.n_tests, rows, labels, list(map(len, parts)), by_sample)
        found = self._opened.solve(job, stop)

        by_fit = [sample for sample in samples for _ in sample.fits]
        shapes = [shape for each in by_sample for shape in each]
        classes, origin = [s.labels.classes for s in by_fit], self._origin(began, len(by_fit))
        trees = ShallowTrees.of(source.binary, origin, shapes, classes, found, bits.source.item)
        for fit, (own_rows, (_, numbers), weights, *_) in enumerate(by_fit):
            if weights is not None:
                facts = source.answers[own_rows], numbers[own_rows], job.sizes.shape[1]
                trees.class_rows[fit] = count_rows(found.tests[fit], *facts)
        return [Solved([fit for sample in samples for fit in sample.fits], trees)]

    def _solve_prepared(self, source: Source, samples: list[Sample], stop: Stop) -> list[Solved]:
        began, solved, stacked = compiling.clock(), [], []
        for whole in samples:
            for sample, prepared in _with_tests(source, whole, stop):
                if prepared is None:
                    solved.append(Solved(sample.fits, None))
                elif isinstance(prepared.bits, Ranks):
                    solved.append(Solved(sample.fits, self._solve_ranked(sample, prepared, stop)))
                else:
                    bits, depth = prepared.bits, max(shape.limits[0] for shape in sample.shapes)
                    min_leaf = sample.shapes[0].problem.min_leaf
                    work = steps(bits.n_rows, bits.n_tests, bits.n_classes, min_leaf, depth)
                    if self._seconds(sample.shapes, work) is None:
                        solved.append(Solved(sample.fits, None))
                    else:
                        stacked.append((sample, prepared))
        return solved + (self._solve_stacked(stacked, began, stop) if stacked else [])

    def _solve_stacked(
        self, stacked: list[tuple[Sample, Prepared]], began: float, stop: Stop
    ) -> list[Solved]:
        """Samples with tests of their own, as one table. Missing tests hold no row."""
        tables, rows, labels = zip(*(entries_of(each.bits) for _, each in stacked), strict=True)
        starts = np.cumsum([0, *map(len, tables)]).tolist()
        answers = np.zeros((starts[-1], max(table.shape[1] for table in tables)), np.uint8)
        for start, table in zip(starts, tables, strict=False):
            answers[start : start + len(table), : table.shape[1]] = table
        job = as_job(
            answers,
            max(prepared.bits.n_tests for _, prepared in stacked),
            np.concatenate([own + start for own, start in zip(rows, starts, strict=False)]),
            np.concatenate(labels),
            list(map(len, rows)),
            [sample.shapes for sample, _ in stacked],
        )
        found, first, solved = self._opened.solve(job, stop), 0, []
        origin = self._origin(began, len(job.sample))
        for sample, prepared in stacked:
            own = Trees._make(array[first : first + len(sample.fits)] for array in found)
            trees = self._trees(sample, prepared, origin, own, prepared.bits.source.item)
            solved.append(Solved(sample.fits, trees))
            first += len(sample.fits)
        return solved

    def _solve_ranked(self, sample: Sample, prepared: Prepared, stop: Stop) -> ShallowTrees | None:
        """This kernel runs on the host, so a back end that is named keeps its own search."""
        if self._requests.estimator.backend not in ("auto", "cpu"):
            return None
        from gpuodt.backends.cpu.shallow.ranked import RankedFits

        assert isinstance(prepared.bits, Ranks)
        began, limit = compiling.clock(), min(shape.variant.time_limit for shape in sample.shapes)
        table = Table(prepared.bits, None, sample.shapes[0].problem.min_leaf)
        kernel = RankedFits(table, _RANKED_SHARE * limit, stop)
        found = kernel.solve(np.array([shape.limits for shape in sample.shapes]))
        origin = Origin(kernel.name, kernel.kernels, (compiling.clock() - began) / len(sample.fits))
        return found and self._trees(sample, prepared, origin, found)

    def _trees(
        self, sample: Sample, prepared: Prepared, origin: Origin, found: Trees, source: Any = int
    ) -> ShallowTrees:
        classes = [prepared.classes] * len(sample.fits)
        trees = ShallowTrees.of(prepared, origin, sample.shapes, classes, found, source)
        return trees._replace(schema=self._schemas.setdefault(trees.schema, trees.schema))

    def _origin(self, began: float, n_fits: int) -> Origin:
        return Origin(self._opened.name, self._opened.kernels, (compiling.clock() - began) / n_fits)


def _with_tests(
    source: Source, sample: Sample, stop: Stop
) -> Iterator[tuple[Sample, Prepared | None]]:
    """The fits of a sample by the tests that each would get alone. None if that fails."""
    groups: dict[Any, Sample] = {}
    for fit, shape in zip(sample.fits, sample.shapes, strict=True):
        group = groups.setdefault(shape.variant.tests_key, Sample(*sample[:3], [], []))
        group.fits.append(fit)
        group.shapes.append(shape)
    waiting = sorted(groups, key=lambda key: key[1])
    while waiting:
        stop.check()
        group = groups[key := waiting.pop()]
        try:
            prepared = source.prepare(group, group.shapes[0].variant.wanted(len(group.rows)))
        except (ValueError, TypeError):
            yield group, None
            continue
        if prepared.has_every_test:
            # Then a shallower fit can afford them all too.
            for other in [each for each in waiting if each[0] == key[0] and each[1]]:
                waiting.remove(other)
                group.fits.extend(groups[other].fits)
                group.shapes.extend(groups[other].shapes)
        yield group, prepared
