"""The user's own objective, as a parameter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.estimators.fitting.inputs import check_length
from gpuodt.objectives import Additive, RowFunction

Own = Additive | RowFunction


def read_objective(objective: Any, names: tuple[str, ...]) -> str | Own:
    if isinstance(objective, Own) or (isinstance(objective, str) and objective in names):
        return objective
    if callable(objective) and not isinstance(objective, type):
        return RowFunction(objective)
    raise ValueError(
        f"The 'objective' parameter must be one of {', '.join(map(repr, names))}, a function of a "
        f"leaf's row positions, or an object of gpuodt.objectives. Got {objective!r} instead."
    )


def on_rows(own: Own, rows: NDArray[np.intp] | None, n_rows: int) -> Own:
    """The objective for a fit on some of the table's rows. The user's code knows only the table."""
    if rows is None:
        return own
    if isinstance(own, Additive):
        if callable(own.statistics):
            return own
        statistics = np.atleast_1d(own.statistics)
        check_length(statistics, n_rows, "the objective's statistics")
        return replace(own, statistics=statistics[rows])

    def in_table(function: Any) -> Callable[[NDArray[np.intp]], Any]:
        return (lambda at: function(np.sort(rows[at]))) if callable(function) else function

    return replace(own, cost=in_table(own.cost), predict=in_table(own.predict))
