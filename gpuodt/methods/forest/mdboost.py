"""MDBoost's master: the margins' mean, less their variance over twice the regularization.

Each pair of a row and a wrong class is one margin, and a row's weight is split evenly among its
pairs. The program is quadratic in the trees' weights alone, so its size is that of the forest. The
duals are the value's gradient: negative for a margin far above the mean, which pricing then lowers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.extras import solver_module
from gpuodt.methods.forest.programs import open_highs, run_for
from gpuodt.methods.forest.sample import (
    Answer,
    Ballot,
    MasterFailed,
    Poll,
    Reals,
    Sample,
    as_weights,
)

_ENTERS = 1e-9  # the reduced cost at which a tree of no weight is offered to the solver again
_ITERATIONS_PER_TREE = 50  # an active-set method can cycle


class MeanVariance:
    """Implements `Master`."""

    def __init__(self, sample: Sample, regularization: float) -> None:
        self._sample, self._regularization = sample, regularization
        self._highspy = solver_module("highspy", 'OptimalForestClassifier(method="mdboost")')
        self._highs = open_highs(self._highspy)
        self._shares = sample.spread(sample.shares)
        self._ballots: list[Ballot] = []
        self._means, self._weights = np.empty(0), np.empty(0)
        self._covariance = np.empty((0, 0))

    def add(self, ballot: Ballot) -> None:
        sample = self._sample
        margins = sample.margins([ballot], np.ones(1))
        mean = float(np.vdot(self._shares, margins))
        self._ballots.append(ballot)
        # A covariance is the other tree's edge, with this one's centred margins as duals.
        rewards = sample.rewards(self._shares * (margins - mean)).ravel()
        starts = np.arange(0, len(rewards), sample.n_classes)
        self._covariance = np.pad(self._covariance, (0, 1))
        self._covariance[-1] = [rewards[starts + each].sum() for each in self._ballots]
        self._covariance[:, -1] = self._covariance[-1]
        self._means, self._weights = np.append(self._means, mean), np.append(self._weights, 0)

    def solve(self, poll: Poll) -> Answer:
        weights, hessian = self._weights, self._covariance / self._regularization
        offered = weights > 0
        offered[-1] = True
        while True:
            trees = np.flatnonzero(offered)
            weights = np.zeros(len(weights))
            weights[trees] = self._weigh(hessian[np.ix_(trees, trees)], self._means[trees], poll)
            edges = self._means - hessian @ weights
            entering = ~offered & (edges > edges @ weights + _ENTERS)
            if not entering.any():
                break
            offered |= entering
        self._weights = weights
        margins = self._sample.margins(self._ballots, weights)
        above = margins - np.vdot(self._shares, margins)
        duals = self._shares * (1 - above / self._regularization)
        return Answer(weights, self.value(margins), duals)

    def value(self, margins: Reals) -> float:
        mean = np.vdot(self._shares, margins)
        variance = np.vdot(self._shares, np.square(margins - mean))
        return float(mean - variance / (2 * self._regularization))

    def allowance(self, duals: Reals) -> float:
        # The conjugate of the value, which is finite because the duals add up to 1.
        counted = self._shares > 0
        shares = self._shares[counted]
        return self._regularization / 2 * float((np.square(duals[counted] - shares) / shares).sum())

    def _weigh(self, hessian: Reals, means: Reals, poll: Poll) -> Reals:
        highs, n = self._highs, len(means)
        trees = np.arange(n, dtype=np.int32)
        highs.clearModel()
        highs.addCols(n, -means, np.zeros(n), np.full(n, np.inf), 0, [], [], [])
        highs.addRow(1.0, 1.0, n, trees, np.ones(n))
        highs.passHessian(n, *_triangle(hessian, self._highspy.HessianFormat.kTriangular.value))
        highs.setOptionValue("qp_iteration_limit", 1000 + _ITERATIONS_PER_TREE * n)
        status = run_for(highs, poll())
        if status != self._highspy.HighsModelStatus.kOptimal:
            poll()
            raise MasterFailed(highs.modelStatusToString(status))
        return _polish(hessian, means, as_weights(np.array(highs.getSolution().col_value)))


def _triangle(hessian: Reals, kind: int) -> tuple[int, int, NDArray[Any], NDArray[Any], Reals]:
    """The lower triangle by columns, as HiGHS takes it."""
    columns, rows = np.triu_indices(len(hessian))
    starts = np.searchsorted(columns, np.arange(len(hessian))).astype(np.int32)
    return len(rows), kind, starts, rows.astype(np.int32), hessian[rows, columns]


def _polish(hessian: Reals, means: Reals, weights: Reals) -> Reals:
    """One Newton step on the trees in use, since the gap is first order in the weights' error."""
    used = np.flatnonzero(weights)
    system = np.pad(hessian[np.ix_(used, used)], (0, 1), constant_values=1.0)
    system[-1, -1] = 0
    edges = means - hessian @ weights
    try:
        step = np.linalg.solve(system, np.append(edges[used] - edges @ weights, 0))[:-1]
    except np.linalg.LinAlgError:
        return weights
    if not (weights[used] + step >= 0).all():
        return weights
    weights[used] += step
    return as_weights(weights)
