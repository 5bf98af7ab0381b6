"""Solves a batch of samples through the shallow kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends import compiling
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import Stop
from gpuodt.backends.shallow.protocol import ShallowBackend, Trees, steps
from gpuodt.data.prepare import Prepared
from gpuodt.data.ranks import Ranks
from gpuodt.data.schema import Schema
from gpuodt.estimators.many.requests import Requests
from gpuodt.estimators.many.samples import Sample, Source, as_job, entries_of
from gpuodt.estimators.many.trees import Origin, ShallowTrees, Tests, count_rows
from gpuodt.estimators.many.variants import Shape

# The kernels give a tree only at their end, and on one thread. So they take a fit only if it should
# need at most these seconds, and this share of its time limit.
_LONGEST_SECONDS, _TIME_SHARE = 0.25, 0.05
_RANKED_SHARE = 0.25  # of the time limit, after which a search of ranked rows is given up


class Solved(NamedTuple):
    fits: list[int]
    trees: ShallowTrees | None  # None if they are left to the whole search


class BatchSolver:
    """Several threads may call it at once."""

    def __init__(self, requests: Requests, source: Source, backend: ShallowBackend) -> None:
        self._requests, self._source, self._backend = requests, source, backend
        self.batch_seconds = backend.batch_seconds
        self._schemas: dict[Schema, Schema] = {}  # so that equal ones are held once

    def seconds(self, shapes: list[Shape], work: float) -> float | None:
        """For so many `steps`. None if that is too long for these fits."""
        seconds, limit = self._backend.seconds(work), min(s.variant.time_limit for s in shapes)
        return seconds if seconds <= min(_LONGEST_SECONDS, _TIME_SHARE * limit) else None

    def solve(self, samples: list[Sample], stop: Stop) -> list[Solved]:
        """The samples share a minimum leaf size."""
        return (self._solve_binary if self._source.binary else self._solve_prepared)(samples, stop)

    def _solve_binary(self, samples: list[Sample], stop: Stop) -> list[Solved]:
        assert self._source.binary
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
            return solved + (self._solve_binary(samples, stop) if samples else [])
        if all(sample.labels is samples[0].labels for sample in samples):
            labels = samples[0].labels.numbers.take(rows)
        else:
            own = (s.labels.numbers.take(part) for s, part in zip(samples, parts, strict=True))
            labels = np.concatenate(list(own))
        (tests, answers, n_tests), by_sample = (
            self._source.binary,
            [each.shapes for each in samples],
        )
        job = as_job(answers, n_tests, rows, labels, list(map(len, parts)), by_sample)
        found = self._backend.solve(job, stop)

        by_fit = [sample for sample in samples for _ in sample.fits]
        shapes = [shape for each in by_sample for shape in each]
        classes, origin = [s.labels.classes for s in by_fit], self._origin(began, len(by_fit))
        trees = ShallowTrees.of(tests, origin, shapes, classes, found)
        for fit, (own_rows, (_, numbers), weights, *_) in enumerate(by_fit):
            if weights is not None:
                facts = answers[own_rows], numbers[own_rows], job.sizes.shape[1]
                trees.class_rows[fit] = count_rows(found.tests[fit], *facts)
        return [Solved([fit for sample in samples for fit in sample.fits], trees)]

    def _solve_prepared(self, samples: list[Sample], stop: Stop) -> list[Solved]:
        began, solved, stacked = compiling.clock(), [], []
        for whole in samples:
            for sample, prepared in _with_tests(self._source, whole, stop):
                if prepared is None:
                    solved.append(Solved(sample.fits, None))
                elif isinstance(prepared.bits, Ranks):
                    solved.append(Solved(sample.fits, self._solve_ranked(sample, prepared, stop)))
                else:
                    bits, depth = prepared.bits, max(shape.limits[0] for shape in sample.shapes)
                    min_leaf = sample.shapes[0].problem.min_leaf
                    work = steps(bits.n_rows, bits.n_tests, bits.n_classes, min_leaf, depth)
                    if self.seconds(sample.shapes, work) is None:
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
        found, first, solved = self._backend.solve(job, stop), 0, []
        origin = self._origin(began, len(job.sample))
        for sample, prepared in stacked:
            own = Trees._make(array[first : first + len(sample.fits)] for array in found)
            trees = self._trees(sample, prepared, origin, own)
            solved.append(Solved(sample.fits, trees))
            first += len(sample.fits)
        return solved

    def _solve_ranked(self, sample: Sample, prepared: Prepared, stop: Stop) -> ShallowTrees | None:
        """This kernel runs on the host, so a back end that is named keeps its own search."""
        if self._requests.estimator.backend not in ("auto", "cpu"):
            return None
        try:
            from gpuodt.backends.cpu.shallow.ranked import RankedFits
        except (ImportError, OSError):  # a GPU needs no Numba
            return None
        assert isinstance(prepared.bits, Ranks)
        began, limit = compiling.clock(), min(shape.variant.time_limit for shape in sample.shapes)
        table = Table(prepared.bits, None, sample.shapes[0].problem.min_leaf)
        kernel = RankedFits(table, _RANKED_SHARE * limit, stop)
        found = kernel.solve(np.array([shape.limits for shape in sample.shapes]))
        origin = Origin(kernel.name, kernel.kernels, (compiling.clock() - began) / len(sample.fits))
        return found and self._trees(sample, prepared, origin, found)

    def _trees(
        self, sample: Sample, prepared: Prepared, origin: Origin, found: Trees
    ) -> ShallowTrees:
        classes = [prepared.classes] * len(sample.fits)
        trees = ShallowTrees.of(Tests.of(prepared), origin, sample.shapes, classes, found)
        return trees._replace(schema=self._schemas.setdefault(trees.schema, trees.schema))

    def _origin(self, began: float, n_fits: int) -> Origin:
        return Origin(
            self._backend.name, self._backend.kernels, (compiling.clock() - began) / n_fits
        )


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
        except Exception:  # the whole search will tell of it
            yield group, None
            continue
        if prepared.has_every_test:
            # Then a shallower fit can afford them all too.
            for other in [each for each in waiting if each[0] == key[0] and each[1]]:
                waiting.remove(other)
                group.fits.extend(groups[other].fits)
                group.shapes.extend(groups[other].shapes)
        yield group, prepared
