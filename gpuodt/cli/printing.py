"""Measures and tables as the commands print them."""

from __future__ import annotations

import json
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpuodt.tree.outcomes.base import digits_for, rounded
from gpuodt.tree.wording import percent, shown

if TYPE_CHECKING:
    import pandas as pd

Line = tuple[str, str]  # a label, and what stands beside it

_WIDTH = 100
_NAMES = {
    "roc_auc": "AUC",
    "brier_score": "Brier score",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "mean_reward": "mean reward",
    "concordance": "concordance",
}
_SHARES = ("share", "probability", "rate", "weighted_rate")


def labelled(lines: Iterable[Line]) -> str:
    return "\n".join(
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"{label + ':' * bool(label):<11}",
            subsequent_indent=" " * 11,
        )
        for label, text in lines
    )


def as_json(value: Any) -> str:
    """JSON has neither infinity nor NaN, so they become null."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def in_words(measures: dict[str, Any]) -> list[str]:
    """A sentence on the estimates, and for a classifier one on its predictions."""
    parts = [
        f"{name} {rounded(measures[key]) if measures[key] < math.inf else 'infinite'}"
        for key, name in _NAMES.items()
        if key in measures
    ]
    sentences = [", ".join(parts)] * bool(parts)
    if "accuracy" in measures:
        sentences.append(
            f"accuracy {percent(measures['accuracy'])} (the commonest class alone: "
            f"{percent(measures['commonest_class_share'])}), balanced accuracy "
            f"{percent(measures['balanced_accuracy'])}"
        )
    return sentences


def fairness_lines(disparities: Iterable[dict[str, Any]]) -> list[Line]:
    lines = []
    for each in disparities:
        column, label = shown(each["column"]), shown(each["label"])
        among = "" if each["fairness"] == "parity" else f" that are {label}"
        if math.isnan(each["disparity"]):
            lines.append(("Fairness", f"One group of {column} has no rows{among}."))
            continue
        (first, second), (one, other) = each["groups"], map(percent, each["rates"])
        means = " and ".join(map(percent, each["mean_probabilities"]))
        words = (
            f"{label} is predicted for {one} of the rows{among} where {column} is {shown(first)}, "
            f"and {other} where it is {'not' if second is None else shown(second)}: a disparity of "
            f"{percent(each['disparity'])}. Their mean probabilities are {means}."
        )
        lines.append(("Fairness", words))
    return lines


def aligned(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Numbers to the right, and the last column, which is text of any length, to the left."""
    table = [header, *rows]
    widths = [max(len(row[at]) for row in table) for at in range(len(header) - 1)]
    return "\n".join("  ".join([*map(str.rjust, row, widths), row[-1]]).rstrip() for row in table)


def leaves_in_words(leaves: pd.DataFrame) -> str:
    """`leaf_table`, cut to what a terminal has room for."""
    is_rate = "probability" in leaves
    sizes = leaves.filter(["prediction", "mean"]).select_dtypes("float").stack().dropna()
    digits = digits_for(sizes.to_numpy()) if len(sizes) else 4

    def cell(name: str, value: Any) -> str:
        if not isinstance(value, float) or (is_rate and name in ("prediction", "label")):
            return f"{value:,}" if name == "rows" else shown(value)
        if math.isnan(value):
            return ""
        if name in _SHARES or (is_rate and name in ("low", "high")):
            return percent(value)
        return f"{value:.2f}" if name == "lift" else rounded(value, digits)

    table = leaves.reset_index().drop(columns=["share", "cases"], errors="ignore")
    title = ""
    if "label" in table and table["label"].nunique() == 1:
        what = "Probabilities and rates" if is_rate else "Predictions and means"
        title = f"{what} are of {shown(table.pop('label').iloc[0])}. "
    if "low" in table:
        title += "From low to high is the 95% interval."
    names = [name for name in table if name != "rule"]
    rows = ([*(cell(x, row[x]) for x in names), row["rule"]] for row in table.to_dict("records"))
    text = aligned([name.replace("_", " ") for name in [*names, "rule"]], rows)
    return f"{text}\n{title}".rstrip()
