"""What cross-validation tries besides the depth and the size."""

from __future__ import annotations

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpuodt.data.table import Table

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
    def of(cls, model: Any, table: Table, n_rows: int, estimates: bool) -> Grid:
        """`estimates` says that the leaves' values are scored, rather than just their labels."""
        listed = {name: _listed(name, getattr(model, name)) for name in TUNED}
        left_open = [name for name in TUNED if _is_auto(getattr(model, name))]
        automatic = _automatic(table, n_rows) if estimates and left_open else {}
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


def _automatic(table: Table, n_rows: int) -> dict[str, list[Any]]:
    if n_rows >= _SMALL_ROWS:
        leaves = [max(n_rows // 100, 2 * _LARGE_LEAF), _LARGE_LEAF]
        return {"min_samples_leaf": leaves, "shrinkage": list(_STRENGTHS)}
    leaves = list(dict.fromkeys(max(1, round(share * n_rows)) for share in _LEAF_SHARES))
    columns = (table.read(column, table.name(column)) for column in range(table.shape[1]))
    most_cuts = max(len(set(series.values.tolist())) for series in columns) - 1
    cuts: list[Any] = [each for each in _COARSE_CUTS if each < most_cuts]
    cuts += ["auto"] * (len(cuts) < len(_COARSE_CUTS))
    return {"min_samples_leaf": leaves, "max_thresholds": cuts, "shrinkage": list(_STRENGTHS)}
