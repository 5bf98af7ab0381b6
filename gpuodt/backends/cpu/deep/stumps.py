"""The best stump on both sides of every test in many covers, by the subtree search's own steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.deep import covers
from gpuodt.backends.cpu.deep.backend import stack_for
from gpuodt.backends.cpu.deep.covers import lane_row, word_row
from gpuodt.backends.cpu.deep.search import level_of
from gpuodt.backends.cpu.deep.state import (
    ALL,
    FIRST_TEST,
    MASK,
    ROWS,
    STUMP_NO,
    STUMP_YES,
    TEST_OF,
    Stack,
)
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry
from gpuodt.backends.protocol import SearchRules
from gpuodt.data.bitsets import Bitsets


class CpuStumps:
    """For counted errors, and for one thread."""

    def __init__(self, data: Bitsets, min_leaf: int) -> None:
        self._stack, self._n_columns = stack_for(data), data.n_tests + 1
        self._rules, self._stamp = SearchRules(1, 0, min_leaf, False, 0), 0
        self.longest = len(self._stack.frames) - 1  # of an itemset

    def __call__(self, itemsets: NDArray[np.int32]) -> NDArray[np.int32]:
        """[answer, cover, column]: the errors of the best stump, or all rows if there is none.

        Only a cover's legal, distinct tests are answered, and the others get 0. No cover may be
        empty. Neighbours that have the same least literals share the work on those.
        """
        errors = np.zeros((2, len(itemsets), self._n_columns), np.int32)
        itemsets = np.sort(itemsets, axis=1)
        self._stamp = _stumps(self._stack, self._rules, itemsets, errors, self._stamp)
        return errors


@entry
def _stumps(stack: Stack, rules: SearchRules, itemsets: Any, errors: Any, stamp: int) -> int:
    no_unrolling()
    frames, packed = stack.frames, level_of(stack, len(stack.frames)).bits
    n_covers, length = itemsets.shape
    for cover in range(n_covers):
        items, shared = offset(pointer(itemsets), cover * length), 0
        while cover and shared < length and items[shared] == items[shared - length]:
            shared += 1
        for at in range(shared, length):
            parent, above = frames[at], level_of(stack, at)
            node, level = frames[at + 1], level_of(stack, at + 1)
            # A test that is in no lane no longer divides the rows, so its literal holds for all.
            lane, flip = ALL, 0
            for each in range(FIRST_TEST, parent.n_lanes):
                if lane_row(above, TEST_OF)[each] == items[at] >> 1:
                    lane, flip = each, (items[at] & 1) - 1
            for word in range(parent.n_words):
                bits = offset(above.bits, word * above.stride)
                word_row(level, MASK)[word] = bits[ALL] & (bits[lane] ^ flip)
            node.depth, stamp = length + 1 - at, stamp + 1
            covers.count(parent, above, node, level)
            covers.pack_rows(parent, above, node, level, packed)
            seen, n_seen, skips_weak = pointer(stack.seen), len(stack.seen), stamp < 0
            covers.choose_tests(parent, node, level, packed, rules, skips_weak, seen, n_seen, stamp)
            covers.gather(parent, above, node, level, packed)
        node, level = frames[length], level_of(stack, length)
        covers.best_stumps(node, level, rules.min_leaf)
        no = offset(pointer(errors), cover * errors.shape[2])
        yes = offset(no, n_covers * errors.shape[2])
        for lane in range(FIRST_TEST, node.n_tried):
            test, rows = lane_row(level, TEST_OF)[lane], lane_row(level, ROWS)[lane]
            no[test] = node.rows - rows - lane_row(level, STUMP_NO)[lane]
            yes[test] = rows - lane_row(level, STUMP_YES)[lane]
    return stamp
