"""Buffers around the compiled subtree search."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np

from gpuodt.backends.cpu.deep import state
from gpuodt.backends.cpu.deep.search import NEVER, UNLIMITED, search
from gpuodt.backends.cpu.deep.state import Stack, Store
from gpuodt.backends.cpu.deep.table import spread
from gpuodt.backends.protocol import Searched, SearchRules, Stop, SubtreeSearch
from gpuodt.data.bitsets import Bitsets

_LEVELS = 64  # a deeper node comes back unfinished
_LANES = 16  # of the widest vector
_FIRST_ENTRIES, _GROWTH = 1 << 11, 4
_WORK_A_THREAD = 500_000  # at least, for one to be worth starting


def stack_bytes(data: Bitsets) -> int:
    """The most that one thread's stack takes. Few searches touch more than a tenth of it."""
    per_lane = 8 * data.n_words + 8 * data.n_classes + 4 * state.N_LANE_ROWS + 48
    return (_n_levels(data) + 1) * _stride(data) * per_lane


class CpuSearch:
    """Implements `SubtreeSearcher`. A job takes all `streams`, so jobs go one after another.

    With one stream, callers on several threads get a table each.
    """

    def __init__(self, data: Bitsets, rules: SearchRules, streams: int, most_bytes: int) -> None:
        """`most_bytes` is for the first table, and any other may take half of that.

        Threads are left idle where their stacks could come to more than half as much again.
        """
        self._data, self._rules, self._most_bytes = data, rules, most_bytes
        self._n_threads = max(min(streams, most_bytes // (2 * stack_bytes(data))), 1)
        self._all: list[_Searcher] = []
        self._idle: list[_Searcher] = []
        self._lock = threading.Lock()
        self._turn = threading.Lock() if streams > 1 else nullcontext()

    @property
    def nbytes(self) -> int:
        return sum(searcher.nbytes for searcher in self._all)

    @property
    def has_overflowed(self) -> bool:
        return any(searcher.has_overflowed for searcher in self._all)

    def sweep(self, job: SubtreeSearch, stop: Stop) -> Searched:
        with self._turn:
            with self._lock:
                if not self._idle:
                    most_bytes = self._most_bytes // (2 if self._all else 1)
                    self._all.append(_Searcher(self._data, self._rules, most_bytes))
                    self._idle.append(self._all[-1])
                searcher = min(self._idle, key=self._all.index)
                self._idle.remove(searcher)
            try:
                is_in_order = job.ties and job.discrepancies < UNLIMITED
                found = searcher.search(job, stop, 1 if is_in_order else self._n_threads)
            finally:
                with self._lock:
                    self._idle.append(searcher)
        stop.check()
        return found


class _Searcher:
    """A table, and a stack for each thread that has searched over it."""

    def __init__(self, data: Bitsets, rules: SearchRules, most_bytes: int) -> None:
        self._data, self._rules, self._stacks = data, rules, [stack_for(data)]
        self.has_overflowed = False
        self._width = state.KEY + self._stacks[0].keys.shape[1]
        # While a table grows, the old one is there too.
        self._most_entries = min(max(2, int(0.8 * most_bytes) // (8 * self._width + 32)), 1 << 30)
        self._store = self._new_store(
            min(_FIRST_ENTRIES, self._most_entries), np.zeros(1, np.int64)
        )

    @property
    def nbytes(self) -> int:
        return int(self._store.entries.nbytes + self._store.slots.nbytes)

    @property
    def _is_full(self) -> bool:
        return bool(self._store.n_claimed[0] == len(self._store.entries))

    @property
    def _is_exhausted(self) -> bool:
        return bool(self._store.n_claimed[0] == self._most_entries)

    def search(self, job: SubtreeSearch, stop: Stop, n_threads: int) -> Searched:
        """The first thread begins alone, since most jobs end before another could start."""
        if self._is_exhausted:
            self._store.slots[:] = self._store.n_claimed[0] = 0
            for stack in self._stacks:
                stack.counters[[state.NEXT_ENTRY, state.OWN_END]] = 0
        for stack in self._stacks:
            stack.counters[[state.WORK, state.N_SOLVED]] = 0
        n_threads = max(min(n_threads, job.allowance // _WORK_A_THREAD), 1)
        allowance = job.allowance if n_threads == 1 else _WORK_A_THREAD
        stacks, lower, upper, tree = self._stacks[:1], job.lower, NEVER, state.LEAF
        while True:
            if self._is_full:
                self._grow()
            is_done = self._run(stacks, job, allowance, stop)
            for node in (stack.frames[1] for stack in stacks):
                lower = max(lower, int(node["lower"]))
                upper, tree = min((upper, tree), (int(node["upper"]), int(node["tree"])))
            is_spent = any(stack.counters[state.WORK] >= allowance for stack in stacks)
            if is_done or stop.flag[0]:
                break
            if self._is_exhausted or not (is_spent or self._is_full):
                self.has_overflowed = True
                break
            if is_spent and allowance == job.allowance:
                break
            if is_spent:
                self._stacks += (stack_for(self._data) for _ in range(len(self._stacks), n_threads))
                stacks, allowance = self._stacks[:n_threads], job.allowance
        n_solved = sum(int(stack.counters[state.N_SOLVED]) for stack in stacks)
        return Searched(lower, upper, self._codes(tree), n_solved)

    def _run(self, stacks: list[Stack], job: SubtreeSearch, allowance: int, stop: Stop) -> bool:
        """Until the first of the threads ends. Says whether any has settled the node."""
        rules, over = self._rules._replace(ties=job.ties, screens=job.ties and job.screens), Stop()

        def work(stack: Stack) -> bool:
            try:
                _pose(stack, job)
                return bool(search(stack, self._store, rules, allowance, stop.flag, over.flag))
            finally:
                over.set()

        if len(stacks) == 1:
            return work(stacks[0])
        with ThreadPoolExecutor(len(stacks) - 1, "gpuodt-search") as pool:
            others = pool.map(work, stacks[1:])
            return any([work(stacks[0]), *others])

    def _codes(self, tree: int) -> list[int]:
        codes, waiting = [], [tree]
        while waiting:
            if (code := waiting.pop()) >= 0:
                head, no, yes = self._store.entries[code, state.HEAD : state.KEY].tolist()
                code = head // state.TESTS
                waiting += yes, no
            codes.append(code)
        return codes

    def _new_store(self, size: int, n_claimed: np.ndarray) -> Store:
        return Store(
            np.empty((size, self._width), np.int64),
            np.zeros(2 << (size - 1).bit_length(), np.int64),
            n_claimed,
        )

    def _grow(self) -> None:
        old = self._store
        size = _GROWTH * len(old.entries)
        new = self._new_store(
            size if _GROWTH * size < self._most_entries else self._most_entries, old.n_claimed
        )
        new.entries[: len(old.entries)] = old.entries
        spread(old.slots, new.slots)
        self._store = new


def _pose(stack: Stack, job: SubtreeSearch) -> None:
    n_words, node = stack.frames[0]["n_words"], stack.frames[1]
    mask = stack.words[1, state.MASK, :n_words]
    mask[:] = stack.bits[0, :n_words, state.ALL]
    for test, answer in (divmod(literal, 2) for literal in job.itemset):
        mask &= stack.bits[0, :n_words, state.FIRST_TEST + test - 1] ^ (answer - 1)
    node["depth"], node["discrepancies"] = job.depth, job.discrepancies
    node["lower"], node["bound"], node["upper"] = job.lower, job.bound, NEVER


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
        np.zeros(16, np.int64),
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
