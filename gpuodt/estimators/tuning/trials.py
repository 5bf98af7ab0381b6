"""The scores of the trees that were tried, and the table that they make."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuodt.estimators.fitting.convergence import explain
from gpuodt.estimators.fitting.training import NoTree
from gpuodt.estimators.frontier import status_of
from gpuodt.estimators.tuning.grid import Grid
from gpuodt.search.result import Result


class NoScore(ValueError):
    """The scorer judged none of the folds."""


class Trial(NamedTuple):
    """The best tree of one fold, depth and size."""

    scores: Sequence[float]  # by shrinkage; minus infinity if no tree met the constraints
    status: str = "optimal"
    gap: float = 0.0

    @classmethod
    def without_tree(cls, why: NoTree, n_scores: int) -> Trial:
        return cls(
            [-np.inf] * n_scores, status_of(why), 0.0 if why is NoTree.INFEASIBLE else np.inf
        )


# By depth, then by fold, by the grid's search and by size. All depths have the same folds.
Trials = dict[int | None, list[list[list[Trial]]]]


def unproven(folds: list[list[list[Trial]]]) -> list[Trial]:
    trials = (trial for fold in folds for sizes in fold for trial in sizes)
    return [trial for trial in trials if trial.status != "optimal"]


def tabulate(trials: Trials, grid: Grid, fixed: dict[str, Any]) -> dict[str, Any]:
    """In the order of preference: by size, by depth, and then as in the grid."""
    places = [
        (leaves, depth, search)
        for depth, folds in trials.items()
        for search in range(len(grid.searches))
        for leaves in range(1, max(len(fold[search]) for fold in folds) + 1)
        # A tree of so few leaves is no deeper than a depth that was tried before.
        if depth is None or depth <= 1 or leaves > depth
    ]
    places.sort()
    # A frontier ends where more leaves cannot help, so its last tree stands for larger sizes.
    cells = [[fold[search][:n][-1] for fold in trials[depth]] for n, depth, search in places]
    scores = np.array([[trial.scores for trial in cell] for cell in cells], np.float64)
    scores = scores.swapaxes(1, 2).reshape(-1, scores.shape[1])
    # A fold that the scorer cannot judge, such as one class under ROC AUC, favours no entry.
    judged = scores[:, ~np.isnan(scores).any(axis=0)]
    if not judged.size:
        raise NoScore("The scorer gave NaN on every fold. Choose another `scoring` or `cv`.")
    mean = judged.mean(axis=1)
    with np.errstate(invalid="ignore"):  # a size with no feasible tree scores minus infinity
        spread = judged.std(axis=1)
    # Targets of any scale keep twelve digits.
    sizes = np.abs(mean[np.isfinite(mean) & (mean != 0)])
    scale = 2.0 ** np.frexp(np.median(sizes))[1] if len(sizes) else 1
    falling = -(mean / scale).round(12)

    params = []
    for leaves, depth, search in places:
        for strength in grid.strengths:
            tried = grid.searches[search] | {"shrinkage": strength}
            size = {"max_depth": depth, "max_leaf_nodes": leaves}
            params.append(size | {name: tried[name] for name in grid.chosen} | fixed)
    is_proven = np.array([all(trial.status == "optimal" for trial in cell) for cell in cells])
    return {
        "params": params,
        **{f"param_{name}": _column([each[name] for each in params]) for name in params[0]},
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": mean,
        "std_test_score": spread,
        "rank_test_score": 1 + np.sort(falling).searchsorted(falling),
        "all_optimal": is_proven.repeat(len(grid.strengths)),
    }


def _column(values: list[Any]) -> Any:
    return np.array(values, object if len(set(map(type, values))) > 1 else None)


def shortfall(
    status: str, time_limit: float | None, dropped: list[int | None], trials: Trials, last: Result
) -> str:
    """What was left undone, and what to change."""
    cause, advice = explain(status, time_limit, "lower max_depth, cv or max_thresholds")
    sentences = [f"Cross-validation ended without a proof: {cause}."]
    if len(dropped) == 1:
        sentences.append(f"Depth {dropped[0]} was not tried.")
    elif dropped:
        sentences.append(f"Depths {dropped[0]} to {dropped[-1]} were not tried.")
    for depth, folds in trials.items():
        if gaps := [trial.gap for trial in unproven(folds)]:
            count = sum(bool(unproven([fold])) for fold in folds)
            sentences.append(
                f"At {'any depth' if depth is None else f'depth {depth}'}, {count} of "
                f"{len(folds)} folds are unproven, with a gap of up to {max(gaps):,.10g}."
            )
    sentences.append(f"The tree of the chosen size has a gap of {last.gap:,.10g} on all rows.")
    return " ".join([*sentences, advice])
