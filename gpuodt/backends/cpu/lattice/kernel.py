"""Fills the lines of a lattice in order, while their states count up like an odometer.

Only costs are kept for every cell. Sums are kept for each axis, within the present states of the
axes before it: for all its states, and the atoms of the axes after it.

Lines are written in whole vectors. What runs over a line's end lands on a later one, or on spare
room behind the last, and is overwritten before it is used.
"""

from __future__ import annotations

from typing import Any

from gpuodt.backends.cpu.bits import is_set
from gpuodt.backends.cpu.lattice.leaves import Pricing, count_leaves, score_leaves
from gpuodt.backends.cpu.simd import (
    lanes_of,
    load,
    minimum,
    no_unrolling,
    offset,
    pointer,
    register,
    store,
)
from gpuodt.backends.cpu.target import entry, inline

# The columns of `levels`: an axis' atoms, the lines from one state to the next, the size of one
# state's sums, and where the sums of its states past the atoms begin.
_ATOMS, _STRIDE, _SIZE, _OWN = range(4)


@inline
def _sums_of(state: int, level: Any, atoms: int) -> int:
    """The sums of an axis' atoms are those of the present state of the axis before it."""
    if state < level[_ATOMS]:
        return atoms + state * level[_SIZE]
    return level[_OWN] + (state - level[_ATOMS]) * level[_SIZE]


@inline
def _split_across(start: Any, costs: Any, sides: Any, n_sides: int, width: int, line: Any) -> None:
    """The least of `start` and the splits whose sides are other lines."""
    no_unrolling()
    like = register(line)
    for at in range(0, width, lanes_of(like)):
        best = load(start, at, like)
        for no in range(0, n_sides, 2):
            both = load(costs, sides[no] + at, like) + load(costs, sides[no + 1] + at, like)
            best = minimum(best, both)
        store(line, at, best)


@entry
def fill(
    tables: Any,
    levels: Any,
    within: Any,
    starts: Any,
    pricing: Pricing,
    counted: Any,
    scoring: Any,
    all_sums: Any,
    scratch: Any,
    all_costs: Any,
    stop: Any,
) -> None:
    """One of `counted` and `scoring` is None, and `starts` is empty with no depth limit."""
    no_unrolling()
    first_state, first_split, splits = pointer(tables[0]), pointer(tables[1]), pointer(tables[2])
    sums, costs, first_layer = pointer(all_sums), pointer(all_costs), pointer(starts)
    n_axes, room, is_limited = levels.shape[0], scratch.shape[1], starts.shape[0] > 0
    width = first_state[n_axes + 1] - first_state[n_axes]
    states = pointer(scratch)
    places = offset(states, room)  # [axes + 1]: where the sums of each axis' atoms lie
    ends = offset(places, room)  # [axes + 1]: the `steps` that earlier axes have
    steps = offset(ends, room)  # the lines from this one to each side of each split
    sides = offset(steps, room)  # the same as places in `costs`
    like, inner = register(sums), pointer(within)

    number = changed = 0
    while changed >= 0 and not is_set(pointer(stop)):
        for axis in range(changed, n_axes):
            level, state, atoms = offset(pointer(levels), 4 * axis), states[axis], places[axis]
            place = places[axis + 1] = _sums_of(state, level, atoms)
            begin = 2 * first_split[first_state[axis] + state]
            count = 2 * first_split[first_state[axis] + state + 1] - begin
            for side in range(count):
                steps[ends[axis] + side] = (splits[begin + side] - state) * level[_STRIDE]
            ends[axis + 1] = ends[axis] + count
            if count:
                no = _sums_of(splits[begin], level, atoms)
                yes = _sums_of(splits[begin + 1], level, atoms)
                for at in range(0, level[_SIZE], lanes_of(like)):
                    store(sums, place + at, load(sums, no + at, like) + load(sums, yes + at, like))

        first, n_layers = number, 1
        if is_limited:
            first, n_layers = first_layer[number], first_layer[number + 1] - first_layer[number]
        line, own, may_split = offset(costs, first * width), offset(sums, places[n_axes]), False
        if n_layers:
            if counted is not None:
                may_split = count_leaves(own, width, pricing, line)
            if scoring is not None:
                may_split = score_leaves(own, width, pricing, scoring, line)
        n_sides = ends[n_axes] if may_split else 0
        for side in range(n_sides):
            other = number + steps[side]
            sides[side] = (first_layer[other] if is_limited else other) * width
        for layer in range(n_layers - 1 if is_limited else int(may_split)):
            source = offset(line, layer * width)
            target = offset(source, width if is_limited else 0)
            _split_across(source, offset(costs, layer * width), sides, n_sides, width, target)
            for at in range(0, 3 * within.shape[0] if may_split else 0, 3):
                cell, both = inner[at], source[inner[at + 1]] + source[inner[at + 2]]
                target[cell] = both if both < target[cell] else target[cell]

        number, changed = number + 1, n_axes - 1
        while changed >= 0:
            states[changed] += 1
            if states[changed] < first_state[changed + 1] - first_state[changed]:
                break
            states[changed] = 0
            changed -= 1
