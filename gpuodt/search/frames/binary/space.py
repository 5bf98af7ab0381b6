"""The search space of a list of tests: covers from bitsets, and their ranked tests."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpuodt.backends import choose_backend
from gpuodt.backends.histograms import HistogramSweep
from gpuodt.backends.protocol import BackendError, BitsetBackend
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.errors import Errors
from gpuodt.search import capabilities
from gpuodt.search.batch import TABLE_COPIES, Batch, BlockRequest, Listener, Sweeper
from gpuodt.search.cache import NodeBounds
from gpuodt.search.capabilities import Feature, obstacle
from gpuodt.search.frames.binary import orders
from gpuodt.search.frames.binary.batch import BinaryBatch, Luck
from gpuodt.search.frames.binary.deep import DeepBatch, DeepKernels
from gpuodt.search.frames.binary.frame import BinaryFrame
from gpuodt.search.frames.binary.histogram_batch import HistogramBatch, SweptBlock
from gpuodt.search.frames.binary.histograms import Histograms
from gpuodt.search.frames.protocol import Frame, Space
from gpuodt.search.node import INFINITE, UNLIMITED, Cover, Itemset, Node, as_array
from gpuodt.search.options import DEFAULT_MEMORY, Problem, SearchOptions

_ALONE = 1 << 50  # as the bytes of a request, it leaves no room for another in its batch
_SURVEY_COUNTS = 1 << 17
_SURVEY_WORDS = 1 << 24


class BinarySpace(Space):
    """A cover's `sides` are [rows / errors / any worst costs, answer, column].

    Its name has a bit for each literal that holds on all its rows. That is its closed itemset, so
    all paths to one cover share one name.
    """

    kind, tells_sides = "binary", True
    backend: BitsetBackend

    def __init__(
        self, data: Bitsets, problem: Problem, options: SearchOptions, stack: ExitStack
    ) -> None:
        """`stack` closes its back ends."""
        objective = problem.objective
        loss = objective.loss(data, problem.min_leaf) if objective else Errors(data)
        features = capabilities.of_loss(loss)
        capabilities.check(features + capabilities.of_options(options))
        if problem.max_depth is None and problem.max_leaves:
            problem = replace(problem, max_depth=problem.max_leaves - 1)
        depth = UNLIMITED if problem.max_depth is None else problem.max_depth

        def open_backend(min_leaf: int, beside: BitsetBackend | None = None) -> BitsetBackend:
            where = options.n_jobs, options.devices
            backend = choose_backend(
                options.backend, loss.data, min_leaf, depth, *where, loss, beside
            )
            stack.callback(backend.close)
            return backend

        super().__init__(loss, open_backend(problem.min_leaf), problem, options)
        self.data, self.block_depth = loss.data, options.block_depth
        self.any_depth = problem.max_depth is None
        bounds = {"similarity": Feature.SIMILARITY, "relaxation": Feature.RELAXATION}
        self.bounds_off |= {name for name, bound in bounds.items() if obstacle(bound, features)}
        most = min(_SURVEY_COUNTS // loss.channels, _SURVEY_WORDS // self.data.n_words)
        self.survey_size = max(1, most // (self.data.n_tests + 2))
        self._value_order, self._merit, self._luck = options.value_order, None, Luck()
        if options.value_order != "gini":
            counts = self.backend.survey(as_array([()])).counts[0, :-1]
            self._merit = orders.fixed_merit(options.value_order, counts)
        self.deep = DeepKernels(self, options, features)
        self.histograms = Histograms(self, options.memory_limit, stack)
        self._relaxed = self.backend  # the same kernels with no minimum leaf size, if those help
        if "relaxation" not in self.bounds_off and self.min_leaf > 1 and depth > self.block_depth:
            with suppress(BackendError):  # a device may have no room for a second copy of the data
                self._relaxed = open_backend(1, self.backend)

    def survey(self, itemsets: Sequence[Itemset]) -> list[Cover]:
        step = self.survey_size
        parts = (itemsets[at : at + step] for at in range(0, len(itemsets), step))
        return [cover for part in parts for cover in self._survey(part)]

    def node(self, cover: Cover, depth: int, leaves: int, discrepancies: int = UNLIMITED) -> Node:
        n_tests = len(cover.tests)
        depth, leaves = self._tighten(cover, min(depth, n_tests), leaves, self.min_leaf)
        levels = (n_tests if self.any_depth else depth) - self.block_depth
        if depth <= self.block_depth or discrepancies >= levels * (n_tests - 1):
            discrepancies = UNLIMITED
        return Node(cover, depth, leaves, discrepancies, depth <= self.block_depth)

    def frame(self, node: Node, known: NodeBounds, bound: int, strategy: str, ties: bool) -> Frame:
        return BinaryFrame(self, node, known, bound, strategy, ties)

    def suits_kernel(self, node: Node) -> bool:
        return self.deep.suits(node)

    def request(
        self,
        node: Node,
        lower: int,
        bound: int = INFINITE,
        ties: bool = False,
        relaxed: bool = False,
    ) -> BlockRequest:
        if not node.is_block:
            return self.deep.request(node, lower, bound)
        if self.histograms.has_swept(node):
            return BlockRequest(node, lower, bound, ties, False, 0.0, _ALONE)
        request = super().request(node, lower, bound, ties, relaxed)
        if found := self.histograms.estimate(node, relaxed, request.seconds):
            return request._replace(seconds=found.seconds, nbytes=_ALONE)
        return request

    def batch(self, requests: list[BlockRequest], listener: Listener) -> Batch:
        if not requests[0].node.is_block:
            return DeepBatch(self.deep, requests, listener)
        (first, *others), histograms = requests, self.histograms
        if first.nbytes == _ALONE and not others:
            if histograms.parent and histograms.has_swept(first.node):
                return SweptBlock(self, histograms.parent, requests, listener)
            if found := histograms.estimate(first.node, first.relaxed, math.inf):
                return HistogramBatch(self, histograms, found, requests, listener)
        return BinaryBatch(self, requests, listener, self._luck)

    def sweeper_for(self, job: Any, relaxed: bool) -> Sweeper:
        is_binned = isinstance(job, HistogramSweep)
        return (is_binned and self.histograms.sweeper) or self.backend_for(relaxed)

    def memory_limit(self, root: Node, asked: int | None) -> int:
        """It must hold the data, and a table with the copies that reading takes."""
        depth = min(root.depth, self.block_depth)
        table = self.table_bytes(len(root.cover.tests), depth, root.leaves > 0)
        needed = self.data.columns.nbytes + (TABLE_COPIES + 2) * table
        if asked is not None and asked < needed:
            raise ValueError(
                f"memory_limit is {asked:,} bytes, but the packed data and one table of subtrees "
                f"need {needed:,} bytes ({-(-needed // 10**6):,} MB). Raise the limit, or use "
                "fewer tests."
            )
        return asked or max(DEFAULT_MEMORY, 2 * needed)

    def fingerprint(self) -> str:
        digest, data = hashlib.sha256(self.loss.fingerprint()), self.data
        for array in (data.columns, data.segment_start, data.segment_class, data.segment_weight):
            digest.update(array.data)
        if (ranking := (self._value_order, self.block_depth)) != ("gini", 4):
            digest.update(repr(ranking).encode())  # saved frames list their branches by rank
        return digest.hexdigest()

    def fall_back(self) -> None:
        self.backend = choose_backend("numpy", self.data, self.min_leaf, 0, 1, None, self.loss)
        self._relaxed = self.backend
        self.histograms.fall_back()

    def backend_for(self, relaxed: bool) -> BitsetBackend:
        return self._relaxed if relaxed else self.backend

    def marks(self, itemset: Itemset) -> list[int]:
        # A name marks the empty sides, and a literal holds where its other side is empty.
        n_columns = self.data.n_tests + 1
        return [(1 - literal % 2) * n_columns + literal // 2 for literal in itemset]

    def _survey(self, itemsets: Sequence[Itemset]) -> list[Cover]:
        counts, distinct = self.backend.survey(as_array(itemsets))
        n_covers, n_columns = distinct.shape
        rows, errors, score, floor, worst_costs = self.loss.sides(counts)
        if self._merit is not None:
            score = np.broadcast_to(self._merit, distinct.shape)
        legal = distinct & (np.minimum(rows[0], rows[1]) >= self.min_leaf)
        ranked = np.where(legal, -score, np.inf).argsort(axis=1, kind="stable").astype(np.int32)
        each = np.arange(n_covers)
        stumps = np.where(legal, errors[0] + errors[1], self.prices.illegal)[each[:, None], ranked]
        stump = stumps.argmin(axis=1)
        if "floor" in self.bounds_off:
            floor = np.minimum(floor, 0)

        planes = (rows, errors) if worst_costs is None else (rows, errors, worst_costs)
        sides = np.empty((n_covers, len(planes), 2, n_columns), self.whole)
        for at, plane in enumerate(planes):
            sides[:, at] = plane.swapaxes(0, 1)
        names = np.packbits((sides[:, 0] == 0).reshape(n_covers, -1), axis=1)
        facts = zip(
            itemsets,
            map(bytes, names),
            rows[1, :, 0].tolist(),
            errors[1, :, 0].tolist(),
            floor.tolist(),
            (score[each, ranked[:, 0]] - score[:, 0]).tolist(),
            stumps[each, stump].tolist(),
            ranked[each, stump].tolist(),
            (tests[:count] for tests, count in zip(ranked, legal.sum(axis=1), strict=True)),
            sides,
            strict=True,
        )
        return list(map(Cover._make, facts))
