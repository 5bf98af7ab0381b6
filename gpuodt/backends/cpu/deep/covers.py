"""A node's own data, from its parent's: counts, its rows packed together, and its best stumps."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuodt.backends.cpu.bits import lowest_bit, popcount
from gpuodt.backends.cpu.deep.lanes import bits_of, differing, masked, shifted_down, shifted_up
from gpuodt.backends.cpu.deep.state import (
    ALL,
    CLASS,
    CLASS_END,
    DOOMED,
    FIRST_TEST,
    FLOOR_YES,
    KEPT,
    MASK,
    MET_ROWS,
    MOST_NO,
    MOST_YES,
    ROWS,
    SHIFT,
    STUMP_NO,
    STUMP_YES,
    TEST_OF,
    Level,
)
from gpuodt.backends.cpu.simd import (
    at_least,
    lanes_of,
    load,
    maximum,
    minimum,
    no_unrolling,
    offset,
    register,
    splat,
    store,
)
from gpuodt.backends.cpu.target import inline, inner
from gpuodt.backends.protocol import SearchRules

_WORD = 2**32 - 1


@inline
def lane_row(level: Level, name: int) -> Any:
    return offset(level.lanes, name * level.stride)


@inline
def word_row(level: Level, name: int) -> Any:
    return offset(level.words, name * level.n_words)


@inner
def count(parent: Any, above: Level, child: Any, level: Level) -> None:
    """Count the rows of the child's MASK in every lane of its parent."""
    no_unrolling()
    stride, zero = level.stride, register(level.bits)
    mask, shift, ends = word_row(level, MASK), word_row(above, SHIFT), word_row(above, CLASS_END)
    for lane in range(0, parent.n_lanes, lanes_of(zero)):
        rows = most_no = most_yes = zero
        first = 0
        for label in range(parent.n_classes):
            found = zero
            for word in range(first, ends[label]):
                inside = masked(load(above.bits, word * stride + lane, zero), mask[word])
                found = found + shifted_up(bits_of(inside), shift[word])
            first = ends[label]
            store(level.met, label * stride + lane, found)
            rows, most_yes = rows + found, maximum(most_yes, found)
            most_no = maximum(most_no, splat(level.met[label * stride + ALL], zero) - found)
        store(lane_row(level, MET_ROWS), lane, rows)
        store(lane_row(level, MOST_NO), lane, most_no)
        store(lane_row(level, MOST_YES), lane, most_yes)
    child.rows, child.floor = lane_row(level, MET_ROWS)[ALL], lane_row(level, MET_ROWS)[DOOMED]
    child.errors = child.rows - lane_row(level, MOST_YES)[ALL]


@inline
def _moves(mask: int, gaps: int, step: int) -> tuple[int, int, int]:
    """One of five steps that push a mask's bits down (Warren, Hacker's Delight, 7-4).

    Returns the bits that move by `step` places, and the mask and the gaps that are left.
    """
    odd = gaps ^ gaps << 1
    odd ^= odd << 2
    odd ^= odd << 4
    odd ^= odd << 8
    odd ^= odd << 16
    moving = odd & mask
    return moving, mask ^ moving | moving >> step, gaps & ~odd


@inline
def _move(vector: Any, moving: int, step: int) -> Any:
    moved = masked(vector, moving)
    return vector - moved + shifted_down(moved, step)


@inner
def pack_rows(parent: Any, above: Level, child: Any, level: Level, packed: Any) -> None:
    """Write the child's rows side by side into `packed`, in all the lanes of its parent."""
    no_unrolling()
    stride, zero = level.stride, register(level.bits)
    masks, labels, shifts = word_row(level, MASK), word_row(above, CLASS), word_row(above, SHIFT)
    last, used, n_classes, label = -1, 32, 0, -1
    for word in range(parent.n_words):
        mask = np.int64(masks[word]) & _WORD
        if not mask:
            continue
        if labels[word] != label or shifts[word] != word_row(level, SHIFT)[last]:
            n_classes, label, used = n_classes + (labels[word] != label), labels[word], 32
        source, size = offset(above.bits, word * stride), popcount(mask)
        end, fresh = offset(packed, last * stride), offset(packed, (last + 1) * stride)
        follows = word + 1 < parent.n_words and labels[word + 1] == label
        if used == 32 and not follows:  # nothing will join it, so its rows may lie apart
            for lane in range(0, parent.n_lanes, lanes_of(zero)):
                store(fresh, lane, masked(load(source, lane, zero), mask))
            size = 32
        else:
            by_1, left, gaps = _moves(mask, ~mask << 1, 1)
            by_2, left, gaps = _moves(left, gaps, 2)
            by_4, left, gaps = _moves(left, gaps, 4)
            by_8, left, gaps = _moves(left, gaps, 8)
            by_16, left, gaps = _moves(left, gaps, 16)
            for lane in range(0, parent.n_lanes, lanes_of(zero)):
                bits = _move(_move(masked(load(source, lane, zero), mask), by_1, 1), by_2, 2)
                bits = _move(_move(_move(bits, by_4, 4), by_8, 8), by_16, 16)
                if used < 32:
                    store(end, lane, load(end, lane, zero) + shifted_up(bits, used))
                store(fresh, lane, shifted_down(bits, 32 - used))
        used += size
        if used > 32:
            last, used = last + 1, used - 32
            word_row(level, CLASS)[last], word_row(level, SHIFT)[last] = n_classes - 1, shifts[word]
            word_row(level, CLASS_END)[n_classes - 1] = last + 1
    child.n_words, child.n_classes = last + 1, n_classes


@inner
def choose_tests(
    parent: Any,
    child: Any,
    level: Level,
    packed: Any,
    rules: SearchRules,
    skips_weak: bool,
    seen: Any,
    n_seen: int,
    stamp: int,
) -> None:
    """List in KEPT the parent's lanes that the child keeps: the tests to try, then the others.

    A test is tried if it is legal, and no earlier one parts the rows alike. With `skips_weak` each
    side must also have a class that is worth more than a split. Otherwise sending that side's rows
    down the other subtree costs no more, here and in every node below.
    """
    no_unrolling()
    stride, zero = level.stride, register(level.bits)
    rows, kept, others = lane_row(level, MET_ROWS), lane_row(level, KEPT), lane_row(level, ROWS)
    # A test and its opposite get one hash: each is flipped so that the first row answers no.
    hashes, flips = lane_row(level, STUMP_NO), lane_row(level, STUMP_YES)
    first_row = lowest_bit(packed[ALL])
    for lane in range(0, parent.n_tried, lanes_of(zero)):
        flip, mixed = zero - masked(shifted_down(load(packed, lane, zero), first_row), 1), zero
        for word in range(child.n_words):
            bits = differing(load(packed, word * stride + lane, zero), flip)
            mixed = (mixed + masked(bits, packed[word * stride + ALL])) * splat(-0x61C88647, zero)
            mixed = differing(mixed, shifted_down(mixed, 15))
        store(hashes, lane, mixed)
        store(flips, lane, flip)

    n_kept, n_others, weak = FIRST_TEST, 0, rules.split // rules.error if skips_weak else 0
    for lane in range(FIRST_TEST, parent.n_lanes):
        smaller = min(rows[lane], child.rows - rows[lane])
        is_tried = lane < parent.n_tried and smaller >= rules.min_leaf
        is_tried &= min(lane_row(level, MOST_NO)[lane], lane_row(level, MOST_YES)[lane]) > weak
        slot = hashes[lane] & (n_seen - 1)
        while is_tried and seen[slot] >> 16 == stamp:
            other, word = seen[slot] & 0xFFFF, 0
            while hashes[other] == hashes[lane] and word < child.n_words:
                at = offset(packed, word * stride)
                if (at[lane] ^ at[other] ^ flips[lane] ^ flips[other]) & at[ALL]:
                    break
                word += 1
            is_tried, slot = word < child.n_words, (slot + 1) & (n_seen - 1)
        if is_tried:
            seen[slot] = stamp << 16 | lane
        kept[n_kept] = others[n_others] = lane
        n_kept, n_others = n_kept + is_tried, n_others + (smaller > 0 and not is_tried)
    kept[ALL], kept[DOOMED] = ALL, DOOMED
    child.n_tried, child.n_lanes = n_kept, n_kept + n_others * (child.depth > 2)
    for at in range(child.n_lanes - n_kept):
        kept[n_kept + at] = others[at]


@inner
def gather(parent: Any, above: Level, child: Any, level: Level, packed: Any) -> None:
    """Copy the KEPT lanes to the child's own arrays."""
    no_unrolling()
    stride, kept, label = level.stride, lane_row(level, KEPT), 0
    for word in range(child.n_words):
        source, target = offset(packed, word * stride), offset(level.bits, word * stride)
        for lane in range(child.n_lanes):
            target[lane] = source[kept[lane]]
    for old in range(parent.n_classes):
        source, target = offset(level.met, old * stride), offset(level.counts, label * stride)
        if source[ALL]:
            label += 1
            for lane in range(child.n_tried):
                target[lane] = source[kept[lane]]
    for lane in range(child.n_lanes):
        lane_row(level, TEST_OF)[lane] = lane_row(above, TEST_OF)[kept[lane]]
        lane_row(level, ROWS)[lane] = lane_row(level, MET_ROWS)[kept[lane]]


@inner
def best_stumps(node: Any, level: Level, min_leaf: int) -> None:
    """For both sides of each test that is tried: the most rows that a stump gets right, from the
    counts of all pairs of tests. Also the doomed rows of the "yes" side."""
    no_unrolling()
    stride, zero, counts = level.stride, register(level.bits), level.counts
    shift, ends, rows = word_row(level, SHIFT), word_row(level, CLASS_END), lane_row(level, ROWS)
    enough = splat(min_leaf, zero)
    for lane in range(FIRST_TEST, node.n_tried, lanes_of(zero)):
        best_no = best_yes = floor = zero
        for second in range(DOOMED, node.n_tried):
            # The commonest class in each cell, by the answers to the lane's test and the second.
            no_no = no_yes = yes_no = yes_yes = both = zero
            first = 0
            for label in range(node.n_classes):
                found = zero
                for word in range(first, ends[label]):
                    bits = offset(level.bits, word * stride)
                    inside = masked(load(bits, lane, zero), bits[second])
                    found = found + shifted_up(bits_of(inside), shift[word])
                first, of_class = ends[label], offset(counts, label * stride)
                only_first = load(of_class, lane, zero) - found
                only_second = splat(of_class[second], zero) - found
                neither = splat(of_class[ALL] - of_class[second], zero) - only_first
                no_no, no_yes = maximum(no_no, neither), maximum(no_yes, only_second)
                yes_no, yes_yes = maximum(yes_no, only_first), maximum(yes_yes, found)
                both = both + found
            right_no, right_yes = no_no + no_yes, yes_no + yes_yes
            if second == DOOMED:
                floor = both
                continue
            if min_leaf > 1:
                only_first = load(rows, lane, zero) - both
                only_second = splat(rows[second], zero) - both
                neither = splat(node.rows - rows[second], zero) - only_first
                right_no = at_least(minimum(neither, only_second), enough, right_no, zero)
                right_yes = at_least(minimum(only_first, both), enough, right_yes, zero)
            best_no, best_yes = maximum(best_no, right_no), maximum(best_yes, right_yes)
        store(lane_row(level, STUMP_NO), lane, best_no)
        store(lane_row(level, STUMP_YES), lane, best_yes)
        store(lane_row(level, FLOOR_YES), lane, floor)
