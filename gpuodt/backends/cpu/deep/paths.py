"""Counts and stumps for many covers, by the subtree search's own steps.

Each literal of an itemset packs the rows that are left. Neighbouring itemsets that begin with the
same literals share that work, so the last literal is counted on a few words.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.deep import covers
from gpuodt.backends.cpu.deep.backend import stack_for
from gpuodt.backends.cpu.deep.covers import lane_row, word_row
from gpuodt.backends.cpu.deep.lanes import masked
from gpuodt.backends.cpu.deep.search import level_of
from gpuodt.backends.cpu.deep.state import (
    ALL,
    FIRST_TEST,
    KEPT,
    MASK,
    MET_ROWS,
    ROWS,
    STUMP_NO,
    STUMP_YES,
    TEST_OF,
    Level,
    Stack,
)
from gpuodt.backends.cpu.simd import lanes_of, load, no_unrolling, offset, pointer, register, store
from gpuodt.backends.cpu.target import entry, inner
from gpuodt.backends.protocol import SearchRules
from gpuodt.data.bitsets import Bitsets


class _Notes(NamedTuple):
    """What a level of the stack has dropped."""

    classes: Any  # int32 [levels, classes]: the table's number for each of its own
    passes: Any  # int32 [levels, columns]: 1 for a test that is in no lane, and that all rows pass


class CpuPaths:
    """For counted errors, and for one thread. No cover may be empty."""

    def __init__(self, data: Bitsets) -> None:
        self._stack, self._stamp = stack_for(data), 0
        self._n_classes, self._n_columns = data.n_classes, data.n_tests + 1
        n_levels, present = len(self._stack.frames), np.unique(data.segment_class)
        widths = self._n_classes, self._n_columns
        self._notes = _Notes(*(np.zeros((n_levels, width), np.int32) for width in widths))
        self._notes.classes[0, : len(present)] = present
        self.longest = n_levels - 1  # of an itemset

    def counts(self, itemsets: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """A `Survey`, with its counts as [class, answer, cover, column]."""
        counts = np.zeros((self._n_classes, 2, len(itemsets), self._n_columns), np.int32)
        distinct = np.zeros((len(itemsets), self._n_columns), np.uint8)
        self._run(itemsets, 1, counts, distinct)
        return counts, distinct.view(np.bool_)

    def stumps(self, itemsets: NDArray[np.int32], min_leaf: int) -> NDArray[np.int32]:
        """[answer, cover, column]: the errors of the best stump, or all rows if there is none.

        Only a cover's legal, distinct tests are answered, and the others get 0.
        """
        errors = np.zeros((1, 2, len(itemsets), self._n_columns), np.int32)
        self._run(itemsets, min_leaf, errors, np.empty((0, 0), np.uint8))
        return errors[0]

    def _run(self, itemsets: NDArray[np.int32], min_leaf: int, out: Any, distinct: Any) -> None:
        rules, itemsets = SearchRules(1, 0, min_leaf, False, 0), np.ascontiguousarray(itemsets)
        self._stamp = _walk(self._stack, self._notes, rules, itemsets, out, distinct, self._stamp)


@entry
def _walk(
    stack: Stack,
    notes: _Notes,
    rules: SearchRules,
    itemsets: Any,
    out: Any,
    distinct: Any,
    stamp: int,
) -> int:
    """Fill in zeroed counts and `distinct`, or if that is empty, the stumps."""
    no_unrolling()
    frames, packed = stack.frames, level_of(stack, len(stack.frames)).bits
    (n_covers, length), n_columns, plane = itemsets.shape, out.shape[3], out.shape[2] * out.shape[3]
    seen, n_seen, n_classes = pointer(stack.seen), len(stack.seen), notes.classes.shape[1]
    for cover in range(n_covers):
        items, shared = offset(pointer(itemsets), cover * length), 0
        while cover and shared < length - 1 and items[shared] == items[shared - length]:
            shared += 1
        own = offset(pointer(out), cover * n_columns)
        for at in range(shared, length):
            parent, above = frames[at], level_of(stack, at)
            node, level = frames[at + 1], level_of(stack, at + 1)
            classes = offset(pointer(notes.classes), at * n_classes)
            passes = offset(pointer(notes.passes), at * n_columns)
            node.depth, stamp = length + 1 - at, stamp + 1
            _mask(parent, above, level, items[at])
            covers.count(parent, above, node, level)
            only_counts = len(distinct) > 0 and at == length - 1
            if only_counts:
                _copy_rows(parent, above, node, level, packed)
            else:
                covers.pack_rows(parent, above, node, level, packed)
            covers.choose_tests(parent, node, level, packed, rules, stamp < 0, seen, n_seen, stamp)
            if only_counts:
                marks = offset(pointer(distinct), cover * n_columns)
                for lane in range(FIRST_TEST, node.n_tried):
                    marks[lane_row(above, TEST_OF)[lane_row(level, KEPT)[lane]]] = 1
                _write_counts(parent, above, level, classes, passes, own, n_columns, plane)
            else:
                covers.gather(parent, above, node, level, packed)
                _note(parent, above, node, level, classes, n_classes, passes, n_columns)
        if not len(distinct):
            node, level = frames[length], level_of(stack, length)
            covers.best_stumps(node, level, rules.min_leaf)
            for lane in range(FIRST_TEST, node.n_tried):
                test, rows = lane_row(level, TEST_OF)[lane], lane_row(level, ROWS)[lane]
                own[test] = node.rows - rows - lane_row(level, STUMP_NO)[lane]
                own[plane + test] = rows - lane_row(level, STUMP_YES)[lane]
    return stamp


@inner
def _mask(parent: Any, above: Level, level: Level, literal: int) -> None:
    """A test that is in no lane no longer divides the rows, so its literal holds for them all."""
    no_unrolling()
    lane, flip = ALL, 0
    for each in range(FIRST_TEST, parent.n_lanes):
        if lane_row(above, TEST_OF)[each] == literal >> 1:
            lane, flip = each, (literal & 1) - 1
    for word in range(parent.n_words):
        bits = offset(above.bits, word * above.stride)
        word_row(level, MASK)[word] = bits[ALL] & (bits[lane] ^ flip)


@inner
def _copy_rows(parent: Any, above: Level, child: Any, level: Level, packed: Any) -> None:
    """The child's words as they lie, which is enough to tell its tests apart."""
    no_unrolling()
    zero, n_words = register(level.bits), 0
    for word in range(parent.n_words):
        mask, source = word_row(level, MASK)[word], offset(above.bits, word * level.stride)
        for lane in range(0, parent.n_tried, lanes_of(zero)):
            store(packed, n_words * level.stride + lane, masked(load(source, lane, zero), mask))
        n_words += mask != 0
    child.n_words = n_words


@inner
def _note(
    parent: Any,
    above: Level,
    child: Any,
    level: Level,
    classes: Any,
    n_classes: int,
    passes: Any,
    n_columns: int,
) -> None:
    """Write the child's `_Notes`, which follow those of the parent."""
    no_unrolling()
    n_present = 0
    for label in range(parent.n_classes):
        if level.met[label * level.stride + ALL]:
            classes[n_classes + n_present] = classes[label]
            n_present += 1
    for test in range(n_columns):
        passes[n_columns + test] = passes[test]
    for lane in range(FIRST_TEST, parent.n_lanes):
        holds = lane_row(level, MET_ROWS)[lane] == child.rows
        passes[n_columns + lane_row(above, TEST_OF)[lane]] = holds


@inner
def _write_counts(
    parent: Any,
    above: Level,
    level: Level,
    classes: Any,
    passes: Any,
    out: Any,
    n_columns: int,
    plane: int,
) -> None:
    no_unrolling()
    for label in range(parent.n_classes):
        no, met = offset(out, 2 * classes[label] * plane), offset(level.met, label * level.stride)
        yes, total = offset(no, plane), met[ALL]
        for test in range(n_columns):
            yes[test] = total * passes[test]
        for lane in range(FIRST_TEST, parent.n_lanes):
            yes[lane_row(above, TEST_OF)[lane]] = met[lane]
        yes[0] = total
        for test in range(n_columns):
            no[test] = total - yes[test]
