"""DL8.5 as one compiled loop, with an explicit stack. `docs/bounds.md` states its bounds.

It solves the same subproblems as the frames of `search.frames.binary`, and ranks tests as they do,
so a limit on discrepancies means the same here. Wherever it stops, its bounds are true.

Several threads may search one node over one table. Each puts off a branch whose child another has
open, and joins in there when no other branch is left (as in Weill's ABDADA, 1996).
"""

from __future__ import annotations

from typing import Any

from numba import boolean

from gpuodt.backends.cpu.bits import is_set
from gpuodt.backends.cpu.deep import covers
from gpuodt.backends.cpu.deep.covers import lane_row, word_row
from gpuodt.backends.cpu.deep.state import (
    ALL,
    BUSY,
    FIRST_TEST,
    FLOOR_YES,
    KEPT,
    LEAF,
    LOWER,
    MASK,
    MET_ROWS,
    MOST_NO,
    N_SOLVED,
    NO,
    ORDER,
    RANK,
    ROWS,
    SIDE_LOWER,
    SIDE_TREE,
    SIDE_UPPER,
    STAMP,
    STUMP,
    STUMP_NO,
    TEST_OF,
    TESTS,
    UPPER,
    WORK,
    YES,
    Level,
    Stack,
    Store,
)
from gpuodt.backends.cpu.deep.table import Table, find, has_room, lock, table_of, unlock
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inline, inner
from gpuodt.backends.protocol import SearchRules

UNLIMITED = 2**30  # as a depth or a number of discrepancies
NEVER = 2**60  # as a cost
_TIES = 1 << 31  # in a key, between its discrepancies and its depth


@inline
def level_of(stack: Stack, at: int) -> Level:
    _, n_words, stride = stack.bits.shape
    counts = offset(pointer(stack.counts), 2 * at * stack.counts.shape[2] * stride)
    return Level(
        offset(pointer(stack.bits), at * n_words * stride),
        offset(pointer(stack.words), at * stack.words.shape[1] * stack.words.shape[2]),
        offset(pointer(stack.lanes), at * stack.lanes.shape[1] * stride),
        counts,
        offset(counts, stack.counts.shape[2] * stride),
        offset(pointer(stack.sides), at * stack.sides.shape[1] * stride),
        offset(pointer(stack.keys), at * stack.keys.shape[1]),
        stride,
        stack.words.shape[2],
    )


@inline
def _sides(level: Level, name: int, answer: int) -> Any:
    return offset(level.sides, (name + answer) * level.stride)


@inline
def _side_rows(node: Any, level: Level, lane: int, answer: int) -> int:
    rows = lane_row(level, ROWS)[lane]
    return int(rows if answer else node.rows - rows)


@entry
def search(
    stack: Stack, store: Store, rules: SearchRules, allowance: int, stop: Any, over: Any
) -> bool:
    """Work on the node at level 1, and say whether it was solved or shown to cost its bound.

    The work ends sooner at `allowance`, at either flag, and when the table or the stack is full.
    """
    no_unrolling()
    frames, counters = stack.frames, pointer(stack.counters)
    table, packed = table_of(store, counters), level_of(stack, len(frames)).bits
    goes_on = is_new = has_room(table)
    at = int(goes_on)
    while at:
        parent, above, node, level = (
            frames[at - 1],
            level_of(stack, at - 1),
            frames[at],
            level_of(stack, at),
        )
        is_open = True
        if is_new:
            covers.count(parent, above, node, level)
            _name(parent, above, node, level, rules, stack.keys.shape[1])
            counters[WORK] += 64 + parent.n_words * parent.n_lanes // 16
            may_wait = parent.at + parent.put_off < parent.n_branches
            if not _recall(node, level, rules, table, may_wait):
                _put_off(parent, above)
                at, is_new = at - 1, False
                continue
            is_open = node.lower < min(node.bound, node.upper)
            if is_open:
                counters[STAMP] += 1
                seen, skips_weak = pointer(stack.seen), node.discrepancies == UNLIMITED
                covers.pack_rows(parent, above, node, level, packed)
                covers.choose_tests(
                    parent,
                    node,
                    level,
                    packed,
                    rules,
                    skips_weak,
                    seen,
                    len(stack.seen),
                    counters[STAMP],
                )
                covers.gather(parent, above, node, level, packed)
                covers.best_stumps(node, level, rules.min_leaf)
                _open(node, level, rules, pointer(stack.merits))
                counters[N_SOLVED] += 1
                counters[WORK] += 16 * (parent.n_words + parent.n_lanes) + (
                    node.n_tried * (node.n_tried + 16) * (node.n_words + 4) // 32
                )
        if is_open and _has_child(node, level, rules):
            goes_on &= counters[WORK] < allowance and not is_set(pointer(stop))
            goes_on &= not is_set(pointer(over)) and at + 1 < len(frames) and has_room(table)
            if goes_on:
                _pose_child(node, level, frames[at + 1], level_of(stack, at + 1), rules)
                at, is_new = at + 1, True
                continue
        _close(node, level, rules, offset(table.entries, node.entry * table.width), is_open)
        if at > 1:
            _learn(parent, above, node, level, rules)
        at, is_new = at - 1, False
    return goes_on


@inner
def _name(
    parent: Any, above: Level, node: Any, level: Level, rules: SearchRules, n_key: int
) -> None:
    """Tighten a node's limits as `Space.node` does, and write the literals of its key."""
    no_unrolling()
    rows, tests, key = lane_row(level, MET_ROWS), lane_row(above, TEST_OF), level.key
    for at in range(1, n_key):
        key[at] = above.key[at]
    n_tests = 0
    for lane in range(FIRST_TEST, parent.n_lanes):
        holds = (rows[lane] == 0) | (rows[lane] == node.rows) << 1
        key[1 + (tests[lane] >> 5)] |= holds << 2 * (tests[lane] & 31)
        n_tests += holds == 0
    avoidable = (node.errors - node.floor) * rules.error
    depth = min(node.depth, n_tests, UNLIMITED if avoidable else 0)
    if node.rows < (depth + 1) * rules.min_leaf:
        depth = max(0, node.rows // rules.min_leaf - 1)
    if depth and avoidable <= depth * rules.split:
        depth = (avoidable - 1) // rules.split
    node.depth = depth
    if depth <= rules.block_depth:
        node.discrepancies = UNLIMITED
    leaf = node.errors * rules.error
    if leaf <= node.upper:
        node.upper, node.tree = leaf, LEAF
    node.lower = max(
        node.lower, min(leaf, node.floor * rules.error + rules.split) if depth else leaf
    )


@inner
def _recall(node: Any, level: Level, rules: SearchRules, table: Table, may_wait: bool) -> bool:
    """Take in what the table knows, and give the node an entry there.

    False if it is left to another thread for now. If it is unsettled otherwise, it becomes busy.
    """
    depth = 0 if rules.any_depth else node.depth
    limits = node.discrepancies << 32 | depth
    if node.discrepancies < UNLIMITED:  # a bound on all trees holds for those within the limit
        _take_bound(node, level, table, UNLIMITED << 32 | depth)
        if rules.ties:  # which has no use for a tree that was found out of order
            _take_bound(node, level, table, limits)
            limits |= _TIES
    level.key[0] = limits
    node.entry, node.test = find(table, level.key, boolean(True)), 0
    known = offset(table.entries, node.entry * table.width)
    head = lock(known)
    _take_in(node, known, head)
    is_open = node.lower < min(node.bound, node.upper)
    waits = is_open and may_wait and head % TESTS >= BUSY
    unlock(known, head + BUSY * (is_open and not waits))
    return not waits


@inline
def _take_bound(node: Any, level: Level, table: Table, limits: int) -> None:
    """From the entry of the same rows under other limits, if there is one."""
    level.key[0] = limits
    number = find(table, level.key, boolean(False))
    if number >= 0:
        known = offset(table.entries, number * table.width)
        head = lock(known)
        node.lower = max(node.lower, known[LOWER])
        unlock(known, head)


@inline
def _take_in(node: Any, known: Any, head: int) -> None:
    """From a locked entry. Its tree stays unless another costs less."""
    node.lower = max(node.lower, known[LOWER])
    if head >= TESTS and known[UPPER] <= node.upper:
        node.upper, node.test = known[UPPER], head // TESTS
        node.no, node.yes = known[NO], known[YES]


@inline
def _put_off(node: Any, level: Level) -> None:
    """Bring the next branch that has not been found busy to the front, if there is one."""
    order, node.asked = offset(lane_row(level, ORDER), node.at), -1
    node.put_off += 1
    last = min(node.put_off, node.n_branches - node.at - 1)
    order[0], order[last] = order[last], order[0]


@inner
def _open(node: Any, level: Level, rules: SearchRules, merits: Any) -> None:
    """Bound both sides of every test from the pair counts, and put the live branches in order."""
    no_unrolling()
    error, split, order = rules.error, rules.split, lane_row(level, ORDER)
    if node.discrepancies < UNLIMITED:
        node.depth = min(node.depth, node.n_tried - FIRST_TEST)
        if node.depth <= rules.block_depth:
            node.discrepancies = UNLIMITED
    is_free = node.discrepancies == UNLIMITED
    kept, floors = lane_row(level, KEPT), lane_row(level, FLOOR_YES)
    for answer in range(2):
        lower, upper = _sides(level, SIDE_LOWER, answer), _sides(level, SIDE_UPPER, answer)
        most, by_stump = lane_row(level, MOST_NO + answer), lane_row(level, STUMP_NO + answer)
        for lane in range(FIRST_TEST, node.n_tried):
            rows = _side_rows(node, level, lane, answer)
            best = least = leaf = (rows - most[kept[lane]]) * error
            if node.depth > 1:
                best = least = min(leaf, (rows - by_stump[lane]) * error + split)
            if node.depth > 2 and rows >= 3 * rules.min_leaf:
                # Any larger tree pays for two splits, and still errs on the doomed rows.
                floor = floors[lane] if answer else node.floor - floors[lane]
                least = min(best, floor * error + 2 * split)
            # The best stump may lie beyond the discrepancies that this side has left.
            lower[lane], upper[lane] = least, best if is_free else leaf
            _sides(level, SIDE_TREE, answer)[lane] = STUMP if upper[lane] < leaf else LEAF

    node.at, node.asked, node.n_branches, node.pruned = 0, -1, 0, NEVER
    node.screens, node.put_off = rules.screens and not is_free, 0
    for lane in range(FIRST_TEST, node.n_tried if is_free else 0):
        _offer(node, level, lane, split)
    for lane in range(FIRST_TEST, node.n_tried):
        least = _branch_lower(node, level, lane, rules)
        if is_free and least >= min(node.bound, node.upper):
            node.pruned = min(node.pruned, least)
            continue
        merit, place = _merit(node, level, lane), node.n_branches
        while place and merits[place - 1] < merit:
            merits[place], order[place], place = merits[place - 1], order[place - 1], place - 1
        merits[place], order[place] = merit, lane
        node.n_branches += 1
    node.n_branches = min(node.n_branches, node.discrepancies + 1)
    for rank in range(0 if is_free else node.n_branches):
        lane_row(level, RANK)[order[rank]] = rank


@inline
def _merit(node: Any, level: Level, lane: int) -> float:
    """`objectives.errors.purity`, operation for operation."""
    no = yes = 0
    for label in range(node.n_classes):
        counts = offset(level.counts, label * level.stride)
        inside, outside = int(counts[lane]), int(counts[ALL] - counts[lane])
        no, yes = no + outside * outside, yes + inside * inside
    n_no, n_yes = float(_side_rows(node, level, lane, 0)), float(_side_rows(node, level, lane, 1))
    return (no * n_yes + yes * n_no) / (n_no * n_yes)


@inline
def _offer(node: Any, level: Level, lane: int, split: int) -> None:
    cost = _sides(level, SIDE_UPPER, 0)[lane] + _sides(level, SIDE_UPPER, 1)[lane] + split
    # Under `ties`, the tree that is kept within a limit is the first that costs so little.
    if cost < node.upper and (node.discrepancies == UNLIMITED or cost < node.bound):
        node.upper, node.test = cost, lane_row(level, TEST_OF)[lane]
        node.no, node.yes = _sides(level, SIDE_TREE, 0)[lane], _sides(level, SIDE_TREE, 1)[lane]


@inline
def _doubt(level: Level, lane: int, answer: int) -> int:
    return int(_sides(level, SIDE_UPPER, answer)[lane] - _sides(level, SIDE_LOWER, answer)[lane])


@inline
def _worth(node: Any, level: Level, lane: int, answer: int, rules: SearchRules) -> int:
    """A side that costs this much does no better than to get all its rows wrong in its sibling."""
    if node.discrepancies < UNLIMITED:
        return NEVER
    return _side_rows(node, level, lane, answer) * rules.error - rules.split


@inline
def _branch_lower(node: Any, level: Level, lane: int, rules: SearchRules) -> int:
    no, yes = _sides(level, SIDE_LOWER, 0)[lane], _sides(level, SIDE_LOWER, 1)[lane]
    if no >= _worth(node, level, lane, 0, rules) or yes >= _worth(node, level, lane, 1, rules):
        return NEVER
    return int(no + yes + rules.split)


@inner
def _has_child(node: Any, level: Level, rules: SearchRules) -> bool:
    """Move on to the next child that could still matter."""
    no_unrolling()
    while node.at < node.n_branches:
        lane = lane_row(level, ORDER)[node.at]
        if not node.screens:
            _offer(node, level, lane, rules.split)
        if node.lower >= min(node.bound, node.upper):
            return False
        if _branch_lower(node, level, lane, rules) >= min(node.bound, node.upper):
            node.at, node.screens = node.at + 1, rules.screens and node.discrepancies < UNLIMITED
            node.put_off = 0
            continue
        no, yes = _doubt(level, lane, 0), _doubt(level, lane, 1)
        if no or yes:
            # The side with more in doubt goes first, since alone it may rule the branch out. But
            # where the price is what limits a tree, the other side's cost makes that far cheaper.
            room = min(node.bound, node.upper) - node.floor * rules.error
            is_priced = room >> min(node.depth - 1, 60) < rules.split
            node.answer = (
                yes < no if is_priced and no and yes and node.asked < node.at else yes > no
            )
            return True
        # The branch has passed its screening, whose trees may spend too many discrepancies.
        node.screens = False
        _sides(level, SIDE_UPPER, 0)[lane] = _sides(level, SIDE_UPPER, 1)[lane] = NEVER
    return False


@inner
def _pose_child(node: Any, level: Level, child: Any, below: Level, rules: SearchRules) -> None:
    no_unrolling()
    lane, answer = lane_row(level, ORDER)[node.at], node.answer
    for word in range(node.n_words):
        bits = offset(level.bits, word * level.stride)
        word_row(below, MASK)[word] = (bits[lane] ^ (answer - 1)) & bits[ALL]
    child.depth = UNLIMITED if rules.any_depth else node.depth - 1
    is_free = node.screens or node.discrepancies == UNLIMITED
    child.discrepancies = UNLIMITED if is_free else node.discrepancies - lane_row(level, RANK)[lane]
    room = min(node.bound, node.upper) - rules.split - _sides(level, SIDE_LOWER, 1 - answer)[lane]
    if node.asked < node.at and _doubt(level, lane, answer) <= _doubt(level, lane, 1 - answer):
        # Work grows steeply with the bound, so the first side is asked for half of what is missing.
        room -= (room - _sides(level, SIDE_LOWER, answer)[lane]) // 2
    node.asked = node.at
    child.bound = min(room, _worth(node, level, lane, answer, rules))
    child.lower, child.upper = (
        _sides(level, SIDE_LOWER, answer)[lane],
        _sides(level, SIDE_UPPER, answer)[lane],
    )
    child.tree = _sides(level, SIDE_TREE, answer)[lane]


@inner
def _close(node: Any, level: Level, rules: SearchRules, known: Any, was_opened: bool) -> None:
    """Merge a node's bounds with those of its entry."""
    no_unrolling()
    if was_opened:
        least = min(node.upper, node.pruned)
        for at in range(node.n_branches):
            least = min(least, _branch_lower(node, level, lane_row(level, ORDER)[at], rules))
        node.lower = max(node.lower, least)
    head = lock(known)
    _take_in(node, known, head)
    known[LOWER], known[UPPER], known[NO], known[YES] = node.lower, node.upper, node.no, node.yes
    unlock(known, node.test * TESTS + head % TESTS - BUSY * was_opened)
    if node.test:
        node.tree = node.entry


@inner
def _learn(node: Any, level: Level, child: Any, below: Level, rules: SearchRules) -> None:
    """Take in a closed child, and pass its bound on to the children that share its rows."""
    no_unrolling()
    lane, answer = lane_row(level, ORDER)[node.at], node.answer
    _sides(level, SIDE_LOWER, answer)[lane] = child.lower
    if child.lower >= child.upper:  # only a solved entry never changes
        _sides(level, SIDE_UPPER, answer)[lane] = child.upper
        _sides(level, SIDE_TREE, answer)[lane] = child.tree
    if child.discrepancies < UNLIMITED:
        return
    shared, rows = lane_row(below, MET_ROWS), lane_row(level, ROWS)
    no, yes = _sides(level, SIDE_LOWER, 0), _sides(level, SIDE_LOWER, 1)
    for at in range(node.at, node.n_branches):
        other = lane_row(level, ORDER)[at]
        inside, outside = shared[other], child.rows - shared[other]
        # With a minimum leaf size, the similarity bound holds only for subsets of the child.
        if rules.min_leaf == 1 or outside == node.rows - rows[other]:
            no[other] = max(no[other], child.lower - inside * rules.error)
        if rules.min_leaf == 1 or inside == rows[other]:
            yes[other] = max(yes[other], child.lower - outside * rules.error)
