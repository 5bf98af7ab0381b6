"""The rows that judge a tree without having trained it: `--holdout` and `--cv`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuodt.cli.fit_options import panel, share

if TYPE_CHECKING:
    from gpuodt.cli.training import Data

# What each means when it is given without a value.
BARE = {"--cv": "5", "--holdout": "25%"}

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

    def parameters(self) -> dict[str, Any]:
        from sklearn.metrics import get_scorer_names

        from gpuodt.cli.names import find

        if not self.scoring:
            return {"cv": self.cv} if self.cv else {}
        name = find(self.scoring.replace("-", "_"), get_scorer_names(), "scorer")
        return {"cv": self.cv, "scoring": name}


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
