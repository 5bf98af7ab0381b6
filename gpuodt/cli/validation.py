"""The rows that judge a tree without having trained it: `--holdout` and `--cv`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuodt.cli.fit_options import panel, share
from gpuodt.cli.names import find

if TYPE_CHECKING:
    from gpuodt.cli.training import Data

# What each means when it is given without a value.
BARE = {"--cv": "5", "--holdout": "25%"}

# These scorers of scikit-learn's would take the class 1 for the positive one, whatever the labels.
_OF_ONE_CLASS: dict[str, tuple[str, dict[str, Any]]] = {
    "average_precision": ("average_precision_score", {"response_method": "predict_proba"}),
    "neg_brier_score": (
        "brier_score_loss",
        {"response_method": "predict_proba", "greater_is_better": False},
    ),
    **{
        name: (f"{name}_score", {"zero_division": 0})
        for name in ("f1", "precision", "recall", "jaccard")
    },
}

_option = panel("New rows")


@dataclass(frozen=True)
class Validation:
    cv: Annotated[
        int | None, _option("Choose the size by cross-validation: N folds, or 5.", "[N]")
    ] = None
    scoring: Annotated[
        str | None,
        _option("For --cv: a scorer such as roc_auc. By default, the objective.", "NAME"),
    ] = None
    holdout: Annotated[
        Any, _option("Score on rows that the fit leaves out: a share, or 25%.", "[SHARE]", share)
    ] = None

    def __post_init__(self) -> None:
        if self.cv is not None and self.cv < 2:
            raise typer.BadParameter("--cv takes a number of folds from 2.")
        if self.scoring and not self.cv:
            raise typer.BadParameter("--scoring goes with --cv.")
        if self.holdout in (0, 1):
            raise typer.BadParameter("--holdout must leave rows on both sides, as 25% does.")

    def parameters(self, classes: Sequence[Any], label: Any) -> dict[str, Any]:
        """Of the estimator. `classes` are those of the rows, and `label` the one that matters."""
        from sklearn import metrics

        if not self.scoring:
            return {"cv": self.cv} if self.cv else {}
        name = scorer = find(self.scoring.replace("-", "_"), metrics.get_scorer_names(), "scorer")
        if name in _OF_ONE_CLASS and len(classes) == 2:
            function, how = _OF_ONE_CLASS[name]
            positive = max(classes) if label is None else label
            scorer = metrics.make_scorer(getattr(metrics, function), pos_label=positive, **how)
        return {"cv": self.cv, "scoring": scorer}


def shuffled(data: Data, seed: int) -> Data:
    """The estimators take folds in order, and a file is often sorted by one of its columns."""
    import numpy as np

    return data.take(np.random.default_rng(seed).permutation(len(data.X)))


def hold_out(data: Data, part: float, seed: int, by_class: bool) -> tuple[Data, Data]:
    """The rows to train on, and the others. Every class keeps a row for training."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(seed)
    strata = pd.factorize(data.y)[0] if by_class else np.zeros(len(data.X), np.intp)
    is_held = np.zeros(len(strata), np.bool_)
    for stratum in range(strata.max() + 1):
        rows = rng.permutation(np.flatnonzero(strata == stratum))
        is_held[rows[: min(round(part * len(rows)), len(rows) - 1)]] = True
    if not is_held.any():
        raise ValueError(f"--holdout leaves none of the {len(strata):,} rows to score. Raise it.")
    return data.take(np.flatnonzero(~is_held)), data.take(np.flatnonzero(is_held))
