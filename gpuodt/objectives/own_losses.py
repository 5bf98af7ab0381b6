"""A user's function as a loss: its answers checked, and rounded to ticks of a fitting size."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.by_rows import REFERENCE_BITS, ROUNDING_PRICE, ByRows
from gpuodt.objectives.leaves import IN_PYTHON, Reals
from gpuodt.objectives.protocol import Leaves, Objective
from gpuodt.objectives.sums import MAX_INPUTS, ROWS, SUM_BITS, Sums, by_stored_row, scale_to

# In ticks. A leaf that costs more is cut down to the first; `confirm` sees that this did no harm.
_FORBIDDEN, _LOWEST = 2.0**50, -(2.0**44)
_SAMPLED_TESTS = 16
_MEMO_BYTES = 1 << 26
_INCUMBENT_BITS = 42  # an incumbent's cost is scaled to this many bits
# A statistic is split into more whole numbers while this share of its small values is rounded off.
_COARSE = 2.0**-24
_SMALL_QUANTILE, _JUMP = 0.1, 256


class TicksTooFine(Exception):
    """A cost fell out of range. The objective has made its ticks coarser: search again."""


class Functions(NamedTuple):
    """What the user gave, as `Additive` and `RowFunction` describe it."""

    cost: Callable[[Any], Any]
    predict: Callable[[Any], Any] | None
    nonnegative: bool


class OwnObjective(Objective):
    def __init__(self, own: Functions, guide: Guide) -> None:
        for name in ("cost", "predict") if own.predict is not None else ("cost",):
            if not callable(getattr(own, name)):
                raise ValueError(f"The objective's {name!r} must be a function.")
        self._own, self._guide = own, guide
        self.nonnegative = own.nonnegative
        self._is_exact = False  # whether sums keep every digit of the statistics
        self._scale = 0.0  # ticks per unit of cost
        self._dearest = 0.0  # the greatest finite cost so far

    @property
    def guide(self) -> Guide:
        return self._guide

    def predict(self, rows: NDArray[np.intp]) -> Any:
        """What the user's `predict` makes of a leaf, or None if there is no such function."""
        raise NotImplementedError

    def excess(self, loss: Any, level: float) -> float:
        return 0.0

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        finer = copy.copy(self)
        size = max(abs(level), *(abs(self.cost(rows)) for rows in leaves))
        finer._scale, finer._is_exact = scale_to(_INCUMBENT_BITS, size), True
        return finer

    def confirm(self, leaves: Leaves) -> None:
        # Cutting costs down only lowers the other trees, so a tree with no cut leaf is still best.
        dearest, limit = max(map(self.cost, leaves)), _FORBIDDEN
        if dearest == np.inf:
            dearest, limit = self._dearest, -_LOWEST
        if dearest * self._scale > limit:
            self._scale = scale_to(REFERENCE_BITS, dearest)
            raise TicksTooFine

    def _checked(self, answer: Any, n_leaves: int) -> Reals:
        costs = np.asarray(answer)
        if costs.size != n_leaves or costs.dtype.kind not in "biuf":
            raise ValueError(
                f"The objective must give one number for each leaf, but gave {answer!r:.80} for "
                f"{n_leaves:,}."
            )
        costs = costs.astype(np.float64).reshape(n_leaves)
        lowest = costs.min(initial=np.inf)
        if np.isnan(lowest) or lowest == -np.inf:
            raise ValueError(
                f"The objective gave {'NaN' if np.isnan(lowest) else '-inf'} as a leaf's cost. "
                "Look for 0/0 or log(0), and return inf to forbid a leaf."
            )
        if lowest < 0 and self._own.nonnegative:
            raise ValueError(
                f"The objective is declared nonnegative, but gave {lowest:g} as a leaf's cost. If "
                "that is rounding, clip the cost at 0."
            )
        return costs

    def _ticks(self, costs: Reals) -> Reals:
        self._dearest = float(costs.max(initial=self._dearest, where=costs < np.inf))
        with np.errstate(over="ignore"):
            ticks = np.minimum(np.rint(costs * self._scale), _FORBIDDEN)
        if ticks.min(initial=0) < _LOWEST:
            self._scale = scale_to(REFERENCE_BITS, -costs.min())
            raise TicksTooFine
        return ticks

    def _choose_scale(self, data: Bitsets, min_leaf: int) -> None:
        """Ticks follow a typical cost, so that a huge one that forbids a leaf blurs no other."""
        if self._scale:
            return
        marks = data.answers(np.arange(min(data.n_tests, _SAMPLED_TESTS) + 1))
        leaves = [np.flatnonzero(side) for column in marks for side in (column, ~column)]
        sizes = np.abs([self.cost(rows) for rows in leaves if len(rows) >= min_leaf])
        finite = np.sort(sizes[(sizes > 0) & (sizes < np.inf)])
        typical = finite[(len(finite) - 1) // 2] if len(finite) else 1.0
        self._scale = scale_to(REFERENCE_BITS, min(typical, sizes[0] if sizes[0] else typical))
        # The lone leaf is the first incumbent, and may be far dearer or far cheaper than the rest.
        self._scale = min(self._scale, 2**6 * scale_to(REFERENCE_BITS, typical))


@dataclass(frozen=True)
class _OwnLeaf:
    owner: OwnSums
    units: Reals  # of each part
    statistic: NDArray[np.intp]  # that each part belongs to; the first parts come first, in order
    min_leaf: int
    kind = IN_PYTHON

    def scores(self, sums: Reals) -> Reals:
        legal = sums[0] >= self.min_leaf
        scores = np.zeros(legal.shape)
        if legal.any():
            inputs = np.stack([each[legal] for each in sums[1:]]) * self.units[:, None]
            width = self.statistic.max() + 1
            for part in range(width, len(inputs)):
                inputs[self.statistic[part]] += inputs[part]
            scores[legal] = -self.owner._ticks(self.owner.costs(inputs[:width].T))
        return scores


class OwnSums(OwnObjective):
    leaf_seconds = 3e-8
    _is_wide = False  # whether plain sums of the statistics would lose digits that matter

    def __init__(
        self, own: Functions, statistics: Any, y: Any, weights: Reals | None, guide: Guide
    ) -> None:
        super().__init__(own, guide)
        given = np.asarray(statistics(y) if callable(statistics) else statistics)
        if given.ndim not in (1, 2) or len(given) != len(y) or not given.size:
            raise ValueError(
                f"The objective's statistics have shape {given.shape}, but must have one row for "
                f"each of the {len(y):,} training rows."
            )
        if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
            raise ValueError("The objective's statistics must be finite numbers, without NaN.")
        self._statistics = given.reshape(len(y), -1).astype(np.float64)
        if weights is not None:
            self._statistics *= weights[:, None]

    def costs(self, sums: Reals) -> Reals:
        return self._checked(self._own.cost(sums), len(sums))

    def loss(self, data: Bitsets, min_leaf: int) -> Sums:
        self._choose_scale(data, min_leaf)
        parts, units, statistic = self._parts()
        self._is_wide = len(parts) > self._statistics.shape[1]
        statistics = by_stored_row(data, parts, ROWS + 1)
        leaf = _OwnLeaf(self, units, statistic, min_leaf)
        tick = 1 / self._scale
        return Sums(data, statistics, ROWS, leaf, tick, 0.0, ROUNDING_PRICE, self._own.nonnegative)

    def _parts(self) -> tuple[Reals, Reals, NDArray[np.intp]]:
        """The statistics as whole numbers [parts, rows], each part's unit, and its statistic.

        One huge value would round the others away, so what is rounded off may be a further part.
        """
        parts, units = [], []
        pending = list(enumerate(self._statistics.T))
        for statistic, values in pending:
            scale = scale_to(SUM_BITS, np.abs(values).sum())
            parts.append(np.rint(values * scale))
            units.append(1 / scale)
            rest = values - parts[-1] / scale
            if len(pending) < MAX_INPUTS and parts[-1].any() and rest.any():
                small = _small_size(self._statistics[:, statistic])
                if self._is_exact or np.abs(rest).max() > _COARSE * small:
                    pending.append((statistic, rest))
        return np.array(parts), np.array(units), np.array([statistic for statistic, _ in pending])

    def cost(self, rows: NDArray[np.intp]) -> float:
        return float(self.costs(self._sums(rows))[0])

    def _sums(self, rows: NDArray[np.intp]) -> Reals:
        """[1, statistics]"""
        if self._is_wide:
            return np.array([list(map(math.fsum, self._statistics[rows].T.tolist()))])
        return self._statistics[rows].sum(axis=0, keepdims=True)

    def noise(self, rows: NDArray[np.intp]) -> float:
        """How far the last bits of each sum move the cost. A jump on one side is a threshold."""
        (sums,) = self._sums(rows)
        nudges = np.diag(sums * 2.0**-48)
        with np.errstate(all="ignore"):
            moved = [np.ravel(self._own.cost(sums + sign * nudges)) for sign in (1, -1)]
            changes = np.fmin(*np.abs(np.array(moved) - self.cost(rows)))
        return float(changes[np.isfinite(changes)].sum())

    def predict(self, rows: NDArray[np.intp]) -> Any:
        if self._own.predict is None:
            return None
        return self._own.predict(self._sums(rows))[0]


def _small_size(values: Reals) -> float:
    """A low quantile of the magnitudes, or else the last one before they leap."""
    sizes = np.sort(np.abs(values[values != 0]))
    low = sizes[: int(_SMALL_QUANTILE * len(sizes)) + 1]
    return float(low[:-1][low[1:] > _JUMP * low[:-1]].min(initial=low[-1]))


class OwnRows(OwnObjective):
    leaf_seconds = 1e-5

    def __init__(self, own: Functions, weights: Reals | None, guide: Guide) -> None:
        super().__init__(own, guide)
        if weights is not None:
            raise ValueError(
                "A function of row positions cannot take sample_weight or class_weight. Apply the "
                "weights inside the function."
            )

    def loss(self, data: Bitsets, min_leaf: int) -> ByRows:
        self._choose_scale(data, min_leaf)

        # A leaf is met once for each of its tests that may come last.
        @lru_cache(_MEMO_BYTES // (200 + data.n_rows // 8))
        def cost(packed: bytes) -> float:
            return self.cost(np.flatnonzero(np.unpackbits(np.frombuffer(packed, np.uint8))))

        def errors(rows: NDArray[np.intp], marks: NDArray[np.bool_]) -> Reals:
            leaves = np.zeros((marks.shape[1], data.n_rows), np.bool_)
            leaves[:, rows] = marks.T
            return self._ticks(
                np.array([cost(bytes(each)) for each in np.packbits(leaves, axis=1)])
            )

        order = np.arange(data.n_rows)
        bounded = self._own.nonnegative
        return ByRows(data, order, errors, 1 / self._scale, bounded, self.leaf_seconds)

    def cost(self, rows: NDArray[np.intp]) -> float:
        answer = self._own.cost(rows)
        if isinstance(answer, float) and 0 <= answer < np.inf:
            return float(answer)
        return float(self._checked(answer, 1)[0])

    def predict(self, rows: NDArray[np.intp]) -> Any:
        return None if self._own.predict is None else self._own.predict(rows)
