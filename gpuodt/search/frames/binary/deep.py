"""Deep nodes that a kernel solves whole: which those are, and which kernel takes each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import comb

import numpy as np

from gpuodt.backends import open_subtree_search
from gpuodt.backends.protocol import SearchRules, Stop, SubtreeSearch, SubtreeSearcher
from gpuodt.objectives.errors import Errors
from gpuodt.search import bounds, plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, block_seconds
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.capabilities import Feature, obstacle
from gpuodt.search.frames.binary import lattice
from gpuodt.search.frames.binary.children import DEPTH, seconds_for
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import UNLIMITED, Node
from gpuodt.search.options import DEFAULT_MEMORY, SearchOptions

UNCOUNTED = 1 << 20  # more discrepancies than any tree spends

# A node that takes longer gets a frame, which a checkpoint can save, and its children are tried.
_TRY_SECONDS, _TRY_SHARE = 0.25, 1 / 32
_LONGEST_FILL = 60.0  # seconds: a checkpoint keeps no part of a lattice
_WORK_A_SECOND = 1e9
# Sweeps win on larger blocks, counted in triples of tests. With each further level, the search's
# table and bounds spare it more.
_SMALL_BLOCK, _GAIN_A_LEVEL = 25_000, 3.0
_ROWS_THAT_DOUBLE = 1500  # the time for a triple
# Its bounds count rows, so they prune little where even a good tree makes many avoidable errors.
# Sweeps then win on all but the smallest blocks.
_FEW_ERRORS, _ERRORS_A_LEVEL, _SMALLEST_BLOCK = 10, 16.0, 2500
_STUMP_ERRORS_LEFT = 1 / 4  # the guess, until there is a better tree to go by
# The search goes first, for as long as laying out a lattice may take, and then for this share of
# the time that filling it would.
_SHARE_BEFORE_FILL = 1 / 8
_LAYOUT_SECONDS, _LAYOUTS_BELOW_ROOT = 1e-3, 10  # nodes are many, and few have a lattice
_FILL_TRIES = 4  # a lattice is sure to end, so it may take as long as this many tries
_FEW_TESTS = 12  # below the root, a node with more is not worth laying out for a lattice alone
_WAVE_SECONDS = 1e-4  # that a frame spends on each block


class DeepKernels:
    """The compiled search, which runs on the host under any device, and the lattice."""

    batch_seconds = 0.01

    def __init__(self, space: Space, options: SearchOptions, features: list[Feature]) -> None:
        self._space, self._memory = space, options.memory_limit or DEFAULT_MEMORY
        # The switches for experiments are those of the frames.
        is_tuned = options.bounds_off or options.cache_entries is not None
        is_tuned = is_tuned or (options.value_order, options.block_depth) != ("gini", 4)
        self._is_on = not (is_tuned or obstacle(Feature.LATTICE, features))
        # Real weights are summed, not counted, so they have the lattice alone.
        is_counted = isinstance(space.loss, Errors)
        self._counts = is_counted and not obstacle(Feature.SUBTREE_SEARCH, features)
        self._is_spread = options.client is not None
        self._is_saved = options.checkpoint is not None
        self.ties = self.screens = False  # as in `SubtreeSearch`
        self._error_rate: float | None = None  # avoidable errors for each row
        self._try_seconds = _TRY_SECONDS
        self._root_seconds = 0.0  # that the lattice of all rows may take
        self.filled: lattice.Filled | None = None  # that lattice, once it is filled
        self._without_lattice = b""  # the root's key, once its lattice has been ruled out
        self._filled_bytes = self._accounted = 0

    @property
    def streams(self) -> int:
        return self._space.backend.streams

    def pace(self, seconds_left: float) -> None:
        """What a try finds is lost if time runs out in it, so each takes a small share of that."""
        self._try_seconds = min(_TRY_SECONDS, max(seconds_left, 0) * _TRY_SHARE + _LAYOUT_SECONDS)
        self._root_seconds = min(seconds_left / 2, _LONGEST_FILL)

    def expect(self, root: Node, cost: int) -> None:
        """Take a good tree's cost as the measure of how well bounds will prune."""
        avoidable = cost / self._space.prices.error - root.cover.floor
        self._error_rate = avoidable / root.cover.rows

    def request(
        self, node: Node, lower: int, bound: int, seconds: float | None = None
    ) -> BlockRequest:
        """The kernels give up after about so many seconds of work."""
        return BlockRequest(node, lower, bound, False, False, seconds or self._try_seconds, 0)

    def suits(self, node: Node) -> bool:
        if node.is_block or node.leaves or not self._is_on:
            return False
        if self._is_spread:  # the workers have kernels too, but no table in common
            return not node.cover.itemset and self._is_pruned_well(node)
        may_fill = node.discrepancies == UNLIMITED and node.key != self._without_lattice
        has_few_tests = len(node.cover.tests) <= _FEW_TESTS or not node.cover.itemset
        return self.searches(node) or (may_fill and has_few_tests)

    def searches(self, node: Node) -> bool:
        """Whether the compiled search is likely to beat waves of sweeps."""
        if node.is_block or node.leaves or not self._is_on:
            return False
        is_faster = self._is_pruned_well(node) or self._beats_sweeps(node)
        return is_faster and self._searcher is not None

    def shares_blocks(self, root: Node) -> bool:
        """Whether it suits a `ChildrenBatch`, whose work can be neither saved nor sent away."""
        space = self._space
        if root.depth != DEPTH or self._likely_errors(root) <= _FEW_ERRORS:
            return False  # a perfect tree is then likely, and frames meet one sooner
        is_plain = not (root.leaves or space.prices.split or space.min_leaf > 1)
        is_local = not (self._is_saved or self._is_spread)
        return self._is_on and self._counts and is_plain and is_local

    def keeps(self, root: Node) -> bool:
        """Whether to try the root again and again. Its table then does better than frames would."""
        if not (self._searcher and self.searches(root)) or self._searcher.has_overflowed:
            return False
        return not (self._is_saved or self._is_spread)

    def sweep(self, request: BlockRequest, stop: Stop) -> tuple[Entry, int]:
        """What is known of the node afterwards, and how many subtrees of depth 2 that took."""
        node, n_subtrees = request.node, 0
        entry = Entry(request.lower, self._space.prices.cost(node.cover.errors, 0), plan.LEAF)

        def settles(seconds: float) -> bool:
            nonlocal entry, n_subtrees
            if self._searcher and self.searches(node):
                depth = UNLIMITED if self._space.any_depth else node.depth
                asked = depth, node.discrepancies, request.lower, request.bound
                work = int(seconds * _WORK_A_SECOND)
                job = SubtreeSearch(node.cover.itemset, *asked, work, self.ties, self.screens)
                lower, upper, codes, solved = self._searcher.sweep(job, stop)
                tree, n_subtrees = np.array(codes, "<i4").tobytes(), n_subtrees + solved
                entry = Entry(lower, upper, tree, min(node.discrepancies, UNCOUNTED))
            return entry.lower >= min(entry.upper, request.bound)

        first = _LAYOUT_SECONDS * (_LAYOUTS_BELOW_ROOT if node.cover.itemset else 1)
        if node.discrepancies < UNLIMITED:
            settles(request.seconds)
        elif not settles(min(first, request.seconds)):
            if (layout := self._lay_out(request)) is None:
                settles(request.seconds)
            elif not settles(layout.seconds * _SHARE_BEFORE_FILL):
                filled = lattice.fill(self._space, node, layout, stop)
                if not node.cover.itemset:
                    self.filled, self._filled_bytes = filled, layout.nbytes
                entry = filled.entry
        return entry, n_subtrees

    def account(self, cache: Cache) -> None:
        """Count what the kernels keep against the memory limit."""
        before, self._accounted = self._accounted, self._table_bytes + self._filled_bytes
        cache.make_room(self._accounted - before)

    @property
    def _table_bytes(self) -> int:
        searcher = vars(self).get("_searcher")
        return searcher.nbytes if searcher else 0

    def _is_pruned_well(self, node: Node) -> bool:
        """Where no depth is what limits a tree, bounds and the table spare most of the work."""
        space, avoidable = self._space, node.cover.errors - node.cover.floor
        return space.any_depth or bounds.price_binds(avoidable, node.depth, space.prices)

    def _beats_sweeps(self, node: Node) -> bool:
        cover, levels = node.cover, node.depth - self._space.block_depth
        block = comb(len(cover.tests), 3) * (1 + (cover.rows >> levels) / _ROWS_THAT_DOUBLE)
        further = min(levels - 1, 8)
        has_few_errors = self._likely_errors(node) <= _FEW_ERRORS * _ERRORS_A_LEVEL**further
        return (
            block <= (_SMALL_BLOCK if has_few_errors else _SMALLEST_BLOCK) * _GAIN_A_LEVEL**further
        )

    def _likely_errors(self, node: Node) -> float:
        """The avoidable ones of a good tree."""
        cover = node.cover
        if self._error_rate is not None:
            return self._error_rate * cover.rows
        return (min(cover.stump_errors, cover.errors) - cover.floor) * _STUMP_ERRORS_LEFT

    def _lay_out(self, request: BlockRequest) -> lattice.Layout | None:
        """None unless the lattice fits, and is likely to be faster than sweeps."""
        space, node, cover = self._space, request.node, request.node.cover
        if node.key == self._without_lattice:
            return None
        most, room = _FILL_TRIES * request.seconds, self._memory * 3 // 4 - self._table_bytes
        if cover.itemset:
            room //= 2 * self.streams
        else:
            most = max(most, self._root_seconds)
        levels, n_tests = node.depth - space.block_depth, len(cover.tests)
        block = block_seconds(space.backend, n_tests, cover.rows >> levels, space.block_depth)
        n_blocks = max(
            comb(n_tests, asked) << (asked - 1) for asked in range(1, min(levels, 8) + 1)
        )
        by_sweeps = n_blocks * (block + _WAVE_SECONDS)
        if not cover.itemset and self.shares_blocks(node):
            by_sweeps = min(by_sweeps, seconds_for(space, node))
        layout = lattice.lay_out(space, node, room - self._filled_bytes)
        if layout and layout.seconds <= by_sweeps:
            return layout if layout.seconds <= most else None
        if not cover.itemset:
            self._without_lattice = node.key
        return None

    @cached_property
    def _searcher(self) -> SubtreeSearcher | None:
        space, prices = self._space, self._space.prices
        if not self._counts:
            return None
        rules = SearchRules(
            prices.error, prices.split, space.min_leaf, space.any_depth, space.block_depth
        )
        return open_subtree_search(space.backend, space.data, rules, self._memory // 2)


class DeepBatch(Batch):
    """One try at one node."""

    n_roots, nbytes = 1, 0

    def __init__(
        self, kernels: DeepKernels, requests: Sequence[BlockRequest], listener: Listener
    ) -> None:
        super().__init__(kernels, requests, listener)
        self._kernels, self.is_resumable = kernels, False

    def share(self, first: int, last: int) -> float:
        return last - first

    def n_subtrees(self, job: BlockRequest, result: tuple[Entry, int]) -> int:
        return result[1]

    def absorb(self, job: BlockRequest, result: tuple[Entry, int], cache: Cache) -> None:
        self.deliver(self._read(job, result, cache), cache)

    def _job(self, first: int, last: int) -> BlockRequest:
        (request,) = self.requests
        return request

    def _read(self, job: BlockRequest, result: tuple[Entry, int], cache: Cache) -> list[Answer]:
        self._kernels.account(cache)
        return [Answer(job, result[0], True)]
