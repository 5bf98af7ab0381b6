"""Send rows down a tree with NumPy alone.

Asking a question of every row costs far less per row than picking out the rows that reach it. So
the busiest splits, the crown, are asked of all rows, a cache-sized chunk at a time, and combined
without branches. Only below the crown are rows partitioned.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.schema import Condition, Rows

_CROWN_SPLITS = 63  # below 256, so that a byte numbers the exits
_CHUNK_ROWS = 1 << 14


def route(
    conditions: Sequence[Condition | None],
    children: NDArray[np.intp],
    sizes: NDArray[np.int64],
    rows: Rows,
) -> NDArray[np.intp]:
    """The leaf that each row reaches. `sizes` counts the training rows of each node."""
    crown, exits = _choose_crown(conditions, children, sizes)
    taken = _cross_crown(children, crown, exits, rows)
    reached = np.array(exits, np.intp).take(taken)
    if all(conditions[node] is None for node in exits):
        return reached

    ends = np.bincount(taken, minlength=len(exits)).cumsum()
    stack = list(zip(exits, np.split(np.argsort(taken, kind="stable"), ends[:-1]), strict=True))
    while stack:
        node, here = stack.pop()
        condition = conditions[node]
        if condition is None:
            reached[here] = node
        elif len(here):
            answers = condition.holds(rows.values[condition.column][here])
            no, yes = children[node].tolist()
            stack += [(no, here.compress(~answers)), (yes, here.compress(answers))]
    return reached


def _choose_crown(
    conditions: Sequence[Condition | None], children: NDArray[np.intp], sizes: NDArray[np.int64]
) -> tuple[dict[int, Condition], list[int]]:
    """The splits that most training rows reached, parents first, and the nodes just below them."""
    crown: dict[int, Condition] = {}
    exits: list[int] = []
    waiting = [(-sizes[0], 0)]
    while waiting:
        _, node = heapq.heappop(waiting)
        condition = conditions[node]
        if condition is None or len(crown) == _CROWN_SPLITS:
            exits.append(node)
            continue
        crown[node] = condition
        for child in children[node].tolist():
            heapq.heappush(waiting, (-sizes[child], child))
    return crown, exits


def _cross_crown(
    children: NDArray[np.intp], crown: dict[int, Condition], exits: list[int], rows: Rows
) -> NDArray[np.uint8]:
    """The position in `exits` at which each row leaves the crown."""
    taken = np.empty(rows.n_rows, np.uint8)
    columns = {condition.column for condition in crown.values()}
    upwards = [(node, crown[node], children[node].tolist()) for node in reversed(crown)]
    numbers = {node: np.array(number, np.uint8) for number, node in enumerate(exits)}
    for start in range(0, rows.n_rows, _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        # The columns of a row-major table share cache lines, so they are copied out together.
        values = {column: np.ascontiguousarray(rows.values[column][chunk]) for column in columns}
        exit_from = dict(numbers)
        for node, condition, (no, yes) in upwards:
            answers = condition.holds(values[condition.column]).view(np.uint8)
            if_no, if_yes = exit_from.pop(no), exit_from.pop(yes)
            exit_from[node] = if_no ^ (answers * (if_no ^ if_yes))
        taken[chunk] = exit_from[0]
    return taken
