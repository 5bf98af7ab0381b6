"""Right-censored times: reading them, their hazard, and how well risks rank them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuodt.data.table import as_array, on_host
from gpuodt.data.weights import rescale
from gpuodt.estimators.fitting.inputs import check_length, check_values, read_reals

_FORM = (
    "Pass a structured array with two fields, or a table with two columns: first whether the "
    "event was seen, then the time."
)


@dataclass(frozen=True, eq=False)
class StepFunction:
    """A curve that takes the value `y[i]` from `x[i]` on. It is `start` before the first."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    start: float

    def __call__(self, times: ArrayLike) -> Any:
        times = np.asarray(times, np.float64)
        steps = np.searchsorted(self.x, times, side="right")
        values = np.where(steps > 0, self.y[steps - 1], self.start)
        return np.where(np.isnan(times), np.nan, values)[()]


def read_lifetimes(y: Any, n_rows: int) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Whether each row's event was seen, and its time."""
    if y is None:
        raise ValueError(
            f"This estimator requires y to be passed, but the target y is None. {_FORM}"
        )
    array = as_array(on_host(y), "y")
    if array.ndim == 1 and len(array.dtype.names or ()) == 2:
        columns = [array[name] for name in array.dtype.names or ()]
    elif array.ndim == 2 and array.shape[1] == 2:
        columns = list(array.T)
    else:
        raise ValueError(f"y has shape {array.shape} and type {array.dtype}. {_FORM}")
    check_length(array, n_rows, "y")
    events, times = read_reals(columns[0], "y's event"), read_reals(columns[1], "y's time")
    if events.ndim > 1 or times.ndim > 1:
        raise ValueError(f"y has the type {array.dtype}. {_FORM}")
    if (odd := (events != 0) & (events != 1)).any():
        raise ValueError(
            f"y's event is {events[odd.argmax()]:g} in row {odd.argmax()}, but must be true or "
            f"false, or 1 or 0. {_FORM}"
        )
    check_values(times, "y's time", signed=False)
    return events == 1, times


def nelson_aalen(
    events: NDArray[np.bool_], places: NDArray[np.intp], weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """The cumulative hazard at each distinct time. `places` numbers the rows' times from 0."""
    # In their common unit, so that the weights' scale changes no digit.
    weights = np.ones(len(events)) if weights is None else rescale(weights).values
    at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
    return (np.bincount(places, weights * events) / at_risk).cumsum()


def concordance(
    events: NDArray[np.bool_],
    times: NDArray[np.float64],
    risks: NDArray[np.float64],
    weights: NDArray[np.float64] | None,
) -> float:
    """An event is compared with every later row, and with those censored at its own time."""
    weights = np.ones(len(events)) if weights is None else weights / weights.max()
    _, stage = np.unique(times, return_inverse=True)
    stage = 2 * stage + ~events
    n_stages = stage.max() + 2

    def outliving(rows: Any) -> NDArray[np.float64]:
        """By stage, the weight of these rows that comes after it."""
        return np.bincount(stage[rows], weights[rows], n_stages)[::-1].cumsum()[::-1][1:]

    # A tree has few distinct risks, so one pass for each is quick.
    agreeing, safer = 0.0, np.zeros(n_stages - 1)
    for risk in np.unique(risks):
        rows = np.flatnonzero(risks == risk)
        equal, failed = outliving(rows), rows[events[rows]]
        agreeing += float(weights[failed] @ (safer + equal / 2)[stage[failed]])
        safer += equal
    comparable = weights[events] @ safer[stage[events]]
    if not comparable:
        raise ValueError("Concordance needs an event that another row outlives, and y has none.")
    return float(agreeing / comparable)
