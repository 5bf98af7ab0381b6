"""What cross-validation tries besides the depth and the size."""

from __future__ import annotations

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpuodt.data.effort import Effort, auto_size
from gpuodt.estimators.tuning.folds import Folds

TUNED = ("min_samples_leaf", "max_thresholds", "shrinkage")
PLAIN = {"min_samples_leaf": 1, "max_thresholds": "auto", "shrinkage": 0.0}

# An optimal tree fits the noise of a small table more closely than a greedy one does. Larger
# leaves and fewer cuts hold it back. The lists are short, since a choice among many is mostly
# noise there, and each is in the order that settles ties.
_SMALL_ROWS = 4000
_LEAF_SHARES, _LARGE_LEAF = (0.06, 0.02), 20
_COARSE_CUTS = (3, 12)
_STRENGTHS = (10.0, 100.0, 0.0)


class Grid(NamedTuple):
    searches: list[dict[str, Any]]  # each needs searches of its own
    strengths: list[float]  # of shrinkage, which are all tried on each tree
    chosen: tuple[str, ...]  # the parameters that the user left open

    @classmethod
    def of(cls, model: Any, folds: Folds, estimates: bool) -> Grid:
        """`estimates` says that the leaves' values are scored, rather than just their labels."""
        listed = {name: _listed(name, getattr(model, name)) for name in TUNED}
        left_open = [name for name in TUNED if _is_auto(getattr(model, name))]
        automatic = _automatic(folds, model.max_depth) if estimates and left_open else {}
        listed |= {name: automatic.get(name, [PLAIN[name]]) for name in left_open}
        chosen = (
            name for name in TUNED if listed[name] != [PLAIN[name]] and not _is_one(model, name)
        )
        pairs = product(listed["min_samples_leaf"], listed["max_thresholds"])
        searches = [{"min_samples_leaf": leaf, "max_thresholds": cuts} for leaf, cuts in pairs]
        return cls(searches, listed["shrinkage"], tuple(chosen))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_one(model: Any, name: str) -> bool:
    value = getattr(model, name)
    return not (_is_auto(value) or isinstance(value, list | tuple | range | np.ndarray))


def _listed(name: str, value: Any) -> list[Any]:
    values = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(values, list | tuple | range):
        return [values]
    if not len(values):
        raise ValueError(f"The {name!r} parameter is an empty list. Give it a value to try.")
    return list(values)


def _automatic(folds: Folds, depth: int | None) -> dict[str, list[Any]]:
    n_rows = len(folds.y) if folds.weights is None else int(np.count_nonzero(folds.weights))
    if n_rows >= _SMALL_ROWS:
        return {"min_samples_leaf": [n_rows // 100, _LARGE_LEAF], "shrinkage": list(_STRENGTHS)}
    return {
        "min_samples_leaf": list({max(1, round(share * n_rows)): 0 for share in _LEAF_SHARES}),
        "max_thresholds": _coarse_cuts(folds, n_rows, depth),
        "shrinkage": list(_STRENGTHS),
    }


def _coarse_cuts(folds: Folds, n_rows: int, depth: int | None) -> list[Any]:
    """Together the columns get no more tests than "auto" could afford to choose."""
    table = folds.table
    columns = (table.read(column, table.name(column)) for column in range(table.shape[1]))
    n_cuts = np.array([len(set(series.values.tolist())) - 1 for series in columns])
    outputs = len(folds.labels.classes) if folds.labels else folds.y[0].size
    room = auto_size(n_rows, outputs, depth, 2, Effort(outputs + 1))
    affordable = [n for n in range(1, max(_COARSE_CUTS) + 1) if n_cuts.clip(0, n).sum() <= room]
    limits = (min(most, len(affordable)) for most in _COARSE_CUTS)
    return list({(limit if 0 < limit < n_cuts.max() else "auto"): 0 for limit in limits})
