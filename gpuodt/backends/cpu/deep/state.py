"""What the subtree search keeps: a stack of nodes, and a table of those that it has met.

Each node on the stack has its own small copy of the data: a matrix [word, lane] of 32-bit words
that holds its rows alone, with one test in each lane. Words hold rows of one class and one weight.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# The lanes: every row, the doomed rows, the tests that are tried, and then the other tests that
# still divide the node. Those only help to name its children.
ALL, DOOMED, FIRST_TEST = range(3)

# A tree is the number of a solved entry, or one of these stubs of `search.plan`.
LEAF, STUMP = ~0, ~1

FRAME = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("depth", "discrepancies", "bound"),  # what is asked
            *("rows", "errors", "floor"),  # of its cover; the errors are the leaf's
            *("lower", "upper", "tree"),  # what is known
            *("test", "no", "yes"),  # the top of the best tree, if `test` is not 0
            *("entry", "n_words", "n_classes", "n_tried", "n_lanes"),
            *("n_branches", "at", "answer"),  # the branches in order, and the child that is open
            "screens",  # whether the branch is first being solved with no limit on discrepancies
            "asked",  # the last branch for which a child was opened, as a place in that order
            "put_off",  # the branches from `at` on that other threads were found to be at work on
            "pruned",  # the least bound of the branches that never entered that order
        )
    ]
)

# An entry is these, then its key: its limits, and a bit for each literal that holds on its rows.
LOWER, UPPER, HEAD, NO, YES, KEY = range(6)
# HEAD is the test on top of its tree times TESTS, plus BUSY for each thread that has it open, plus
# LOCKED. UPPER, NO and YES mean nothing without a test.
LOCKED, BUSY, TESTS = 1, 2, 1 << 32

# The rows of `Level.lanes`. The first three are by the lanes of the parent, as is `Level.met`.
MET_ROWS, MOST_NO, MOST_YES, TEST_OF, ROWS, KEPT, STUMP_NO, STUMP_YES, FLOOR_YES, ORDER = range(10)
RANK, N_LANE_ROWS = 10, 11  # a lane's first place in ORDER
# The rows of `Level.words`. MASK is by the words of the parent.
MASK, CLASS, SHIFT, CLASS_END = range(4)
# The rows of `Level.sides`, each for "no" and then for "yes".
SIDE_LOWER, SIDE_UPPER, SIDE_TREE = 0, 2, 4

# In `Stack.counters`. The last two are the range of entries that its thread has yet to use.
WORK, STAMP, N_SOLVED, NEXT_ENTRY, OWN_END = range(5)


class Stack(NamedTuple):
    """One thread's arrays for all levels. Level 0 holds the whole table."""

    frames: Any  # FRAME [levels]
    bits: Any  # int32 [levels + 1, words, stride]; the last is scratch
    words: Any  # int32 [levels, 4, words + 1]
    lanes: Any  # int32 [levels, N_LANE_ROWS, stride]
    counts: Any  # int32 [levels, met / kept, classes, stride]: rows that answer yes
    sides: Any  # int64 [levels, 6, stride]
    keys: Any  # int64 [levels, key words]
    merits: Any  # float64 [stride]
    seen: Any  # int64 [a power of two]: a hash table of lanes, to find equal tests
    counters: Any  # int64, with a cache line to spare


class Level(NamedTuple):
    """Pointers into one level of a `Stack`."""

    bits: Any
    words: Any
    lanes: Any
    met: Any  # class counts by the lanes of the parent, which has all its classes
    counts: Any  # class counts by its own lanes and classes
    sides: Any
    key: Any
    stride: int
    n_words: int  # the length of a row of `words`


class Store(NamedTuple):
    """The table. Nothing is evicted within a call, so a solved entry is a lasting subtree."""

    entries: Any  # int64 [capacity, KEY + key words]
    # int64 [a power of two, at least twice the capacity]: the upper half of a key's hash, and its
    # entry's number from 1.
    slots: Any
    n_claimed: Any  # int64 [1]: the entries that threads have taken
