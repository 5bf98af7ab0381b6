"""Buffers around the compiled subtree search."""

from __future__ import annotations

import threading

import numpy as np

from gpuodt.backends.cpu.deep import state
from gpuodt.backends.cpu.deep.search import search
from gpuodt.backends.cpu.deep.state import Stack, Store
from gpuodt.backends.cpu.deep.table import spread
from gpuodt.backends.protocol import Searched, SearchRules, Stop, SubtreeSearch
from gpuodt.data.bitsets import Bitsets

_LEVELS = 64  # a deeper node comes back unfinished
_LANES = 16  # of the widest vector
_FIRST_ENTRIES, _GROWTH = 1 << 11, 4


def stack_bytes(data: Bitsets) -> int:
    """The most that one thread's stack takes. Few searches touch more than a tenth of it."""
    per_lane = 8 * data.n_words + 8 * data.n_classes + 4 * state.N_LANE_ROWS + 48
    return (_n_levels(data) + 1) * _stride(data) * per_lane


class CpuSearch:
    """Implements `SubtreeSearcher`. Each thread that is at work has a table of its own."""

    def __init__(self, data: Bitsets, rules: SearchRules, streams: int, most_bytes: int) -> None:
        """`most_bytes` is for all the tables together."""
        self._data, self._rules, self._streams = data, rules, streams
        self._most_bytes = most_bytes
        self._all: list[_Searcher] = []
        self._idle: list[_Searcher] = []
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(searcher.nbytes for searcher in self._all)

    @property
    def has_overflowed(self) -> bool:
        return any(searcher.has_overflowed for searcher in self._all)

    def sweep(self, job: SubtreeSearch, stop: Stop) -> Searched:
        with self._lock:
            if not self._idle:
                # The first table also serves the work that comes one piece at a time.
                parts = 2 * max(1, self._streams - 1) if self._all else min(2, self._streams)
                self._all.append(_Searcher(self._data, self._rules, self._most_bytes // parts))
                self._idle.append(self._all[-1])
            searcher = min(self._idle, key=self._all.index)
            self._idle.remove(searcher)
        try:
            found = searcher.search(job, stop)
        finally:
            with self._lock:
                self._idle.append(searcher)
        stop.check()
        return found


class _Searcher:
    def __init__(self, data: Bitsets, rules: SearchRules, most_bytes: int) -> None:
        self._rules, self._stack = rules, stack_for(data)
        self.has_overflowed = False
        self._width = state.KEY + self._stack.keys.shape[1]
        # While a table grows, the old one is there too.
        self._most_entries = min(max(2, int(0.8 * most_bytes) // (8 * self._width + 32)), 1 << 30)
        self._store = self._new_store(
            min(_FIRST_ENTRIES, self._most_entries), np.zeros(4, np.int64)
        )

    @property
    def nbytes(self) -> int:
        return int(self._store.entries.nbytes + self._store.slots.nbytes)

    def search(self, job: SubtreeSearch, stop: Stop) -> Searched:
        stack, counters = self._stack, self._store.counters
        n_words, node = stack.frames[0]["n_words"], stack.frames[1]
        mask = stack.words[1, state.MASK, :n_words]
        mask[:] = stack.bits[0, :n_words, state.ALL]
        for test, answer in (divmod(literal, 2) for literal in job.itemset):
            mask &= stack.bits[0, :n_words, state.FIRST_TEST + test - 1] ^ (answer - 1)
        rules = self._rules._replace(screens=job.screens)
        counters[state.WORK] = counters[state.N_SOLVED] = 0
        if counters[state.N_ENTRIES] == self._most_entries:
            self._store.slots[:] = counters[state.N_ENTRIES] = 0
        while True:
            if counters[state.N_ENTRIES] == len(self._store.entries):
                self._grow()
            node["depth"], node["discrepancies"] = job.depth, job.discrepancies
            node["lower"], node["bound"], node["upper"] = job.lower, job.bound, 2**60
            is_done = search(stack, self._store, rules, job.allowance, stop.flag)
            is_full = counters[state.N_ENTRIES] == len(self._store.entries)
            if is_done or not is_full or len(self._store.entries) == self._most_entries:
                self.has_overflowed |= (
                    not (is_done or stop.flag[0]) and counters[state.WORK] < job.allowance
                )
                tree, n_solved = self._codes(int(node["tree"])), int(counters[state.N_SOLVED])
                return Searched(int(node["lower"]), int(node["upper"]), tree, n_solved)

    def _codes(self, tree: int) -> list[int]:
        codes, waiting = [], [tree]
        while waiting:
            if (code := waiting.pop()) >= 0:
                code, no, yes = self._store.entries[code, state.TEST : state.KEY].tolist()
                waiting += yes, no
            codes.append(code)
        return codes

    def _new_store(self, size: int, counters: np.ndarray) -> Store:
        return Store(
            np.empty((size, self._width), np.int64),
            np.zeros(2 << (size - 1).bit_length(), np.int64),
            counters,
        )

    def _grow(self) -> None:
        old = self._store
        size = _GROWTH * len(old.entries)
        new = self._new_store(
            size if _GROWTH * size < self._most_entries else self._most_entries, old.counters
        )
        new.entries[: len(old.entries)] = old.entries
        spread(old.slots, new.slots)
        self._store = new


def _n_levels(data: Bitsets) -> int:
    return min(data.n_tests + 3, _LEVELS)


def _stride(data: Bitsets) -> int:
    """A vector that starts at any lane ends within its row."""
    return (state.FIRST_TEST + data.n_tests + 2 * _LANES - 1) // _LANES * _LANES


def stack_for(data: Bitsets) -> Stack:
    halves = data.columns.view(np.int32)
    used = np.flatnonzero(halves[0])
    n_levels, n_words, stride = _n_levels(data), len(used), _stride(data)
    n_lanes, segment = (
        state.FIRST_TEST + data.n_tests,
        data.segment_start.searchsorted(used // 2, "right") - 1,
    )
    labels = np.unique(data.segment_class[segment], return_inverse=True)[1]
    n_classes = int(labels[-1]) + 1
    stack = Stack(
        np.zeros(n_levels, state.FRAME),
        np.empty((n_levels + 1, n_words + 1, stride), np.int32),
        np.empty((n_levels, 4, n_words + 1), np.int32),
        np.empty((n_levels, state.N_LANE_ROWS, stride), np.int32),
        np.empty((n_levels, 2, n_classes, stride), np.int32),
        np.empty((n_levels, 6, stride), np.int64),
        np.zeros((n_levels, 2 + data.n_tests // 32), np.int64),
        np.empty(stride),
        np.zeros(4 << stride.bit_length(), np.int64),
    )
    stack.bits[0, :n_words, :n_lanes] = halves[[0, -1, *range(1, data.n_tests + 1)]][:, used].T
    stack.lanes[0, state.TEST_OF, state.FIRST_TEST : n_lanes] = np.arange(1, data.n_tests + 1)
    words, top = stack.words[0], stack.frames[0]
    words[state.CLASS, :n_words] = labels
    words[state.SHIFT, :n_words] = np.log2(data.segment_weight[segment])
    words[state.CLASS_END, :n_classes] = labels.searchsorted(np.arange(n_classes), "right")
    top["n_words"], top["n_classes"], top["n_tried"], top["n_lanes"] = (
        n_words,
        n_classes,
        n_lanes,
        n_lanes,
    )
    return stack
