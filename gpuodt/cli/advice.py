"""What to fit for instead, when counting errors is unlikely to be what the user needs."""

from __future__ import annotations

import shlex
from typing import Any

import numpy as np

from gpuodt.cli.method import is_forest
from gpuodt.tree.outcomes import Classes
from gpuodt.tree.wording import percent, shown

_RARE = 0.5  # of the share that each class would have if all were equally common


def objective_advice(model: Any) -> str | None:
    if is_forest(model) or not isinstance(outcome := model.tree_.outcome, Classes):
        return None
    if len(outcome.classes) < 2:
        return None
    shares, rarest = outcome.observed[0], int(outcome.observed[0].argmin())
    rare = shown(outcome.classes[rarest])
    answers = np.unique(outcome.chosen[model.tree_.children[:, 0] < 0])
    everywhere = f"The tree predicts {shown(outcome.labels[answers[0]])} for every row"
    objective = getattr(model, "objective", "error")
    heavier = f"--class-weight {shlex.quote(f'{outcome.classes[rarest]}={_factor(shares)}')}"
    if objective in ("brier", "log_loss"):
        if len(answers) > 1 or model.tree_.n_leaves == 1:
            return None
        return (
            f"{everywhere}, but its probabilities still rank them: see predict --proba. To have it "
            f"predict {rare} at a lower probability, say what a miss costs with --cost-matrix."
        )
    method = "" if hasattr(model, "objective") else "--method optimal "
    for_risks = f"For probabilities or a ranking by risk, pass {method}--objective brier."
    if objective != "error" or getattr(model, "cost_matrix", None) is not None:
        return f"{everywhere}. {for_risks}" if len(answers) == 1 else None
    if len(answers) > 1 and shares[rarest] * len(shares) >= _RARE:
        return None
    of_what = "weight is" if outcome.is_weighted else "rows are"
    is_rare = f"Only {percent(shares[rarest])} of the {of_what} {rare}"
    return (
        f"{is_rare if len(answers) > 1 else everywhere}, and counting errors overlooks a rare "
        f"class. {for_risks} To find more of {rare}, pass {method}--objective balanced_accuracy, "
        f"or a weight such as {heavier}."
    )


def _factor(shares: Any) -> int:
    return max(round(shares.max() / max(shares.min(), 1e-6)), 2)
