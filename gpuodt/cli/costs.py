"""The values of --class-weight, --cost-matrix and --label, as the estimators take them."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuodt.cli.names import find, listed


def classes_of(y: Any) -> dict[str, Any]:
    """The labels by their spelling."""
    return {str(label): label for label in y.drop_duplicates().tolist()}


def _class(name: str, classes: dict[str, Any]) -> Any:
    return classes[find(name, list(classes), "label")]


def label_of(name: str | None, tree: Any) -> Any:
    """The class, or the regressor's output, that `--label` names or that it named in the fit."""
    if name is None:
        focus = getattr(tree.outcome, "focus", None)
        return None if focus is None else tree.classes[focus]
    if tree.outcome.kind not in ("classes", "values"):
        raise ValueError(f"--label names a class, and this tree holds {tree.outcome.kind}.")
    labels = tree.classes if tree.outcome.kind == "classes" else tree.outcome.names
    return _class(name, {str(label): label for label in labels})


def _number(text: str, where: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} in {where} is not a number.") from None


def read_class_weight(given: Sequence[str], classes: dict[str, Any]) -> Any:
    if list(given) == ["balanced"]:
        return "balanced"
    weights = {}
    for each in given:
        name, equals, weight = each.rpartition("=")
        if not equals:
            raise ValueError(f"--class-weight takes CLASS=WEIGHT, or balanced alone; not {each!r}.")
        if (label := _class(name, classes)) in weights:
            raise ValueError(f"--class-weight names {name!r} twice.")
        weights[label] = _number(weight, "--class-weight")
    return weights


def inline_costs(text: str) -> list[list[float]] | None:
    """The costs, unless the text is the name of a file."""
    if ";" not in text or os.path.isfile(text):
        return None
    rows = [row.split(",") for row in text.strip("; ").split(";")]
    if len(set(map(len, rows))) > 1:
        raise ValueError("The rows of --cost-matrix differ in length.")
    return [[_number(cost, "--cost-matrix") for cost in row] for row in rows]


def read_cost_file(path: Path, classes: dict[str, Any]) -> dict[Any, dict[Any, float]]:
    """The predicted classes are in the header, and the true ones in the first column."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = [row for row in csv.reader(stream) if any(row)]
    except (csv.Error, UnicodeError) as error:
        raise ValueError(f"{path} is not a CSV file in UTF-8: {error}.") from error
    if {len(rows), *map(len, rows)} != {len(classes) + 1}:
        raise ValueError(
            f"{path} needs a header with the predicted classes after one spare cell, and a row "
            f"for each true class that begins with its name. The classes are {listed([*classes])}."
        )
    predicted = [_class(name, classes) for name in rows[0][1:]]
    return {
        _class(true, classes): {
            label: _number(cost, str(path)) for label, cost in zip(predicted, costs, strict=True)
        }
        for true, *costs in rows[1:]
    }
