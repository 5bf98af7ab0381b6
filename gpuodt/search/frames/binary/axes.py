"""Groups a cover's tests into the axes of a lattice, from their bits alone.

Sets of rows are Python's integers, since a layout takes many small steps.
"""

from __future__ import annotations

from itertools import combinations
from math import prod
from typing import NamedTuple

from gpuodt.backends.lattice import Axis

_FULL_STATES = 512  # a group of this size takes no further test
_MERGED_STATES = 128
_MERGING_GAIN = 8  # about the most by which merging groups shrinks a lattice
_LINE_CELLS = 25  # a line should fill most of a vector
_LONG_LINE_CELLS = 256

Moves = list[dict[int, tuple[int, int]]]  # by state and test: the states for "no" and "yes"


class Group(NamedTuple):
    tests: dict[int, int]  # the rows that pass each
    states: set[int]

    def __mul__(self, other: Group) -> Group:  # type: ignore[override]
        states = {mine & theirs for mine in self.states for theirs in other.states}
        states.discard(0)
        return Group(self.tests | other.tests, states)


def group_tests(whole: int, tests: dict[int, int], most_cells: int) -> list[Group] | None:
    """Groups with few joint states, or None if the product of those is too large."""
    groups: list[Group] = []
    cells, n_rows = 1, whole.bit_count()
    # Even tests go first, since it is rare ones that nest in other columns' tests by chance.
    for test, yes in sorted(tests.items(), key=lambda item: abs(2 * item[1].bit_count() - n_rows)):
        if not 0 < yes < whole:
            continue
        alone = Group({test: yes}, {whole, yes, whole ^ yes})
        best, place, before = alone, len(groups), 1
        for at, group in enumerate(groups):
            if len(group.states) < _FULL_STATES and _crosses_none(whole, yes, group):
                grown = alone * group
                if len(grown.states) * before < len(best.states) * len(group.states):
                    best, place, before = grown, at, len(group.states)
        groups[place : place + 1] = [best]
        if (cells := cells // before * len(best.states)) > _MERGING_GAIN * most_cells:
            return None
    groups = _merge_related(groups)
    return groups if prod(len(group.states) for group in groups) <= most_cells else None


def _crosses_none(whole: int, yes: int, group: Group) -> bool:
    """Two tests cross if all four pairs of answers occur. Cuts or levels of a column never do."""
    for other in group.tests.values():
        if (both := yes & other) and both != yes and both != other and yes | other != whole:
            return False
    return True


def _merge_related(groups: list[Group]) -> list[Group]:
    """Merge pairs of small groups whose joint states are fewer than their product, best first."""
    while True:
        least, best = 1.0, None
        atoms = [_atoms(group) for group in groups]
        for i, j in combinations(range(len(groups)), 2):
            product = len(groups[i].states) * len(groups[j].states)
            if product <= _MERGED_STATES and not all(a & b for a in atoms[i] for b in atoms[j]):
                merged = groups[i] * groups[j]
                if (share := len(merged.states) / product) < least:
                    least, best = share, (i, j, merged)
        if best is None:
            return groups
        i, j, groups[i] = best
        del groups[j]


def _atoms(group: Group) -> list[int]:
    atoms = [max(group.states)]
    for yes in group.tests.values():
        atoms = [side for rows in atoms for side in (rows & yes, rows & ~yes) if side]
    return atoms


def with_line(groups: list[Group], whole: int) -> list[Group]:
    """The same with the smallest made into one last group, which is that of a line's cells.

    Kernels split across lines in vectors, and within a line one cell at a time.
    """
    groups = sorted(groups, key=lambda group: -len(group.states))
    line = Group({}, {whole})
    while len(groups) > 1 and len(line.states) < _LINE_CELLS:
        if line.tests and len(line.states) * len(groups[-1].states) > _LONG_LINE_CELLS:
            break
        line *= groups.pop()
    return [*groups, line]


def as_axis(group: Group) -> tuple[Axis, Moves, list[int]]:
    """Also the rows of each atom."""
    by_size = sorted(group.states)  # a subset is a smaller integer
    number = {rows: at for at, rows in enumerate(by_size)}
    moves: Moves = []
    heights: list[int] = []
    for rows in by_size:
        found, height = {}, -1
        for test, passing in group.tests.items():
            if (part := rows & passing) and part != rows:
                no, yes = found[test] = number[rows ^ part], number[part]
                height = max(height, heights[no], heights[yes])
        moves.append(found)
        heights.append(height + 1)

    order = sorted(range(len(heights)), key=heights.__getitem__)
    new = dict(zip(order, range(len(order)), strict=True))
    moves = [{test: (new[no], new[yes]) for test, (no, yes) in moves[old].items()} for old in order]
    splits = [list({min(sides): sides for sides in found.values()}.values()) for found in moves]
    asked = [len(group.tests)] * (len(order) - 1) + [0]
    for state in reversed(range(len(order))):
        below = asked[state] + 1
        for no, yes in splits[state]:
            asked[no], asked[yes] = min(asked[no], below), min(asked[yes], below)
    axis = Axis(splits, sorted(heights), asked)
    return axis, moves, [by_size[old] for old in order[: axis.n_atoms]]
