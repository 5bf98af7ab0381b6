"""A model on rows that it was not fitted on, for `score` and `fit --holdout`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from gpuodt.cli import printing
from gpuodt.cli.console import note
from gpuodt.cli.demands import Groups
from gpuodt.cli.measures import Measures, disparities, measure
from gpuodt.cli.method import is_forest
from gpuodt.cli.printing import Line
from gpuodt.cli.training import Data


class Evaluation(NamedTuple):
    measures: Measures
    disparities: list[Measures]
    leaves: pd.DataFrame | None

    def to_dict(self) -> dict[str, Any]:
        found = self.measures | ({"fairness": self.disparities} if self.disparities else {})
        if self.leaves is not None:
            found["leaves"] = self.leaves.reset_index().to_dict("records")
        return found

    def in_words(self, heading: Line, rivals: Sequence[Line] = ()) -> str:
        scores = printing.in_words(self.measures)
        lines = [heading, *(("Score" * (not at), each) for at, each in enumerate(scores)), *rivals]
        text = printing.labelled([*lines, *printing.fairness_lines(self.disparities)])
        return text if self.leaves is None else f"{text}\n\n{printing.leaves_in_words(self.leaves)}"


def evaluate(
    model: Any, data: Data, groups: Sequence[Groups], label: Any, fairness: str
) -> Evaluation:
    measures, leaves = measure(model, data), None
    if not is_forest(model):
        y = data.y if model.tree_.outcome.kind in ("classes", "values") else None
        leaves = model.leaf_table(data.X, y, data.weights, label=label)
    if measures.get("log_loss") == math.inf:
        cause = "Note: The log loss is infinite, since some row's class has a probability of 0."
        remedy = " A fit with --shrinkage leaves every class of the training rows a chance."
        note(cause + remedy * (not getattr(model, "shrinkage", 0)))
    is_balanced = getattr(model, "objective", None) == "balanced_accuracy"
    if "log_loss" in measures and (is_balanced or getattr(model, "class_weight", None)):
        note(
            "Note: This model's probabilities follow its class weights, so they are not the rates "
            "to expect. For those, fit with --objective brier and without class weights."
        )
    return Evaluation(measures, disparities(model, data, groups, label, fairness), leaves)
