"""The trade between a tree's size and its objective."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuodt.estimators.fitting.convergence import SMALLER_SEARCH, explain, warn
from gpuodt.estimators.fitting.parameters import parse_penalty
from gpuodt.estimators.fitting.training import NoTree
from gpuodt.search.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SizeFrontier(Sequence[Any]):
    """Fitted models: item i is the best tree with at most `n_leaves[i]` leaves.

    Attributes
    ----------
    n_leaves : ndarray
        1, 2, 3, ..., from the least size that the constraints allow. A tree has fewer leaves than
        that when the last ones would not help.
    objective, lower_bound : ndarray
        Those of each model's `result_`. They are equal where the tree is proven optimal.
    """

    def __init__(self, models: Sequence[Any]) -> None:
        self._models = list(models)
        self.n_leaves = np.array([model.max_leaf_nodes for model in models])
        self.objective = np.array([model.result_.objective for model in models])
        self.lower_bound = np.array([model.result_.lower_bound for model in models])

    def __len__(self) -> int:
        return len(self._models)

    def __getitem__(self, index: Any) -> Any:
        return self._models[index]

    def __repr__(self) -> str:
        pairs = zip(self.n_leaves, self.objective, strict=True)
        return f"<SizeFrontier, objective by leaves: {', '.join(f'{n}: {x:g}' for n, x in pairs)}>"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the objective against the leaves, and the lower bound if there is a gap."""
        import matplotlib.pyplot as plt
        from matplotlib.ticker import MaxNLocator

        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        ax.plot(self.n_leaves, self.objective, marker="o", label="best tree")
        if (self.lower_bound < self.objective).any():
            ax.plot(self.n_leaves, self.lower_bound, linestyle="--", label="lower bound")
            ax.legend()
        penalties = (
            " + split penalties" if any(parse_penalty(self._models[0].split_penalty)) else ""
        )
        ax.set(xlabel="leaves, at most", ylabel=f"training objective{penalties}")
        if self.lower_bound.min() >= 0:
            ax.set_ylim(bottom=0)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return ax


def status_of(size: Result | NoTree) -> str:
    """How the search of one size ended. To show that it has no tree is a proof too."""
    if isinstance(size, NoTree):
        return "optimal" if size is NoTree.INFEASIBLE else "time_limit"
    return size.status


def warn_of_sizes(sizes: Sequence[Result | NoTree], time_limit: float | None) -> None:
    """Warn once if some of the searches with 1, 2, ... leaves ended without a proof."""
    unproven = {n: size for n, size in enumerate(sizes, 1) if status_of(size) != "optimal"}
    if not unproven:
        return
    first = min(unproven)
    cause, advice = explain(status_of(unproven[first]), time_limit, SMALLER_SEARCH)
    gaps = [size.gap for size in unproven.values() if isinstance(size, Result)]
    found = [f"The greatest gap is {max(gaps):,.10g}."] if gaps else []
    if len(gaps) < len(unproven):
        found.append("Sizes for which no tree was found are left out, though they may have one.")
    warn(
        f"The frontier is not proven optimal at {len(unproven):,} of its {len(sizes):,} sizes, the "
        f"least of them {first:,}: {cause}. {' '.join(found)} {advice}",
        stacklevel=4,
    )
