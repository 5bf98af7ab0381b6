"""A solution in an objective's own units, recounted from the rows of the table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets, unpack
from gpuodt.objectives.protocol import Leaves
from gpuodt.search.result import Nodes, Result, Step

_UNPACK_UP_TO = 64  # bits for each row that is wanted; past that, picking them out is faster
_UNDERFLOW = 1e-290  # squares of tiny targets vanish in floating point, though not in ticks


def rows_by_node(data: Bitsets, nodes: Nodes) -> list[NDArray[np.intp]]:
    """The ascending rows of the table that reach each node. `data` is from `pack_groups`."""
    assert data.slots is not None
    reached = [np.arange(data.n_rows)] * len(nodes.test)
    columns = data.column_of(nodes.test)
    for node, (no, yes) in enumerate(nodes.children.tolist()):
        if no >= 0:
            rows = reached[node]
            if len(rows) * _UNPACK_UP_TO < data.n_rows:
                answers = data.answers_of(rows, columns[node])
            else:
                answers = unpack(data.columns[columns[node]]).take(data.slots.take(rows))
            reached[no], reached[yes] = rows.compress(~answers), rows.compress(answers)
    return reached


def leaf_rows(nodes: Nodes, members: Sequence[NDArray[np.intp]]) -> Leaves:
    """From `rows_by_node`."""
    return [rows for rows, test in zip(members, nodes.test.tolist(), strict=True) if test < 0]


def check_recount(value: float, result: Result, slack: float) -> None:
    """Far looser than the ticks: this catches faults, and functions that change their answers."""
    size = max(abs(result.history[0].objective), abs(value), result.tolerance * 1e8)
    if abs(value - result.objective) > 1e-6 * size + 2 * slack + _UNDERFLOW:
        raise RuntimeError(
            f"The tree's objective is {value!r} from its rows, but was {result.objective!r} in the "
            "search, so it is withheld. An objective of your own must give a leaf the same cost "
            "each time; otherwise this is a fault in gpuodt, and please report it."
        )


def restate(result: Result, value: float, bound: float, status: str) -> Result:
    """The result with a recounted objective and its true bound, which no earlier step passes."""
    steps = [Step(at, max(best, value), min(low, bound)) for at, best, low in result.history[:-1]]
    history = (*steps, Step(result.seconds, value, bound))
    return replace(result, objective=value, lower_bound=bound, status=status, history=history)
