"""What `gpuodt fit` is asked to learn, and the estimator that learns it."""

from __future__ import annotations

import csv
import os
import re
import runpy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import typer

import gpuodt
from gpuodt.cli.method import METHODS
from gpuodt.cli.names import find, listed

# Each task's estimator, and the fields of `Goal` that it takes besides `weights`.
_TASKS = {
    "classification": ("OptimalTreeClassifier", "target objective class_weight cost_matrix"),
    "regression": ("OptimalTreeRegressor", "target objective"),
    "clustering": ("OptimalTreeClustering", ""),
    "policy": ("OptimalPolicyTree", "reward"),
    "survival": ("OptimalSurvivalTree", "time event"),
}
_OWN = re.compile(r"(.+\.py):(\w+)")


@dataclass(frozen=True)
class Goal:
    """The fields are named as their options are."""

    task: str
    target: Sequence[str] = ()
    reward: Sequence[str] = ()
    time: str | None = None
    event: str | None = None
    weights: str | None = None
    objective: str | None = None
    class_weight: Sequence[str] = ()
    cost_matrix: str | None = None
    method: str = "optimal"
    add_constraints: str | None = None

    def __post_init__(self) -> None:
        if self.method != "optimal" and self.task != "classification":
            raise typer.BadParameter(
                f"--method {self.method} goes with --task classification, not {self.task}."
            )
        if self.add_constraints is not None and not _OWN.fullmatch(self.add_constraints):
            raise typer.BadParameter("--add-constraints takes FILE.py:NAME.")
        for name in (each.name for each in fields(self)):
            takers = [task for task, (_, names) in _TASKS.items() if name in names.split()]
            if getattr(self, name) and takers and self.task not in takers:
                raise typer.BadParameter(
                    f"--{name.replace('_', '-')} goes with --task {' or '.join(takers)}, "
                    f"not {self.task}."
                )
        if self.task == "classification" and len(self.target) > 1:
            raise typer.BadParameter("Only --task regression takes more than one --target.")

    @property
    def columns(self) -> list[str]:
        """Those that are named for a part other than being asked about."""
        single = filter(None, [self.event, self.time, self.weights])
        return [*self.target, *self.reward, *single]

    @property
    def files(self) -> list[Path]:
        """Those that the options name."""
        code = [_OWN.fullmatch(text or "") for text in (self.objective, self.add_constraints)]
        costs = self.cost_matrix if self.cost_matrix and not _inline(self.cost_matrix) else None
        return [Path(name) for name in (*(own[1] for own in code if own), costs) if name]

    @property
    def estimator_class(self) -> Any:
        return getattr(gpuodt, METHODS.get(self.method, _TASKS[self.task][0]))

    def estimator(self, y: Any, **search: Any) -> Any:
        """`y` has the classes that the options name."""
        from sklearn.exceptions import ConvergenceWarning

        # The report tells of a missing proof. `plain_messages` takes this filter away again.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if self.objective:
            search["objective"] = self._objective(self.objective)
        if self.class_weight:
            search["class_weight"] = _class_weight(self.class_weight, _classes(y))
        if self.cost_matrix:
            costs = _inline(self.cost_matrix) or _cost_file(Path(self.cost_matrix), _classes(y))
            search["cost_matrix"] = costs
        if self.add_constraints:
            search["add_constraints"] = _defined(*self.add_constraints.rsplit(":", 1))
        return self.estimator_class(**search)

    def _objective(self, text: str) -> Any:
        from gpuodt.estimators import regressor
        from gpuodt.estimators.tasks import classification

        if own := _OWN.fullmatch(text):
            return _defined(*own.groups())
        names = list(dict.fromkeys([*classification.OBJECTIVES, "f1", "mcc"]))
        if self.task == "regression":
            names = list(regressor.OBJECTIVES)
        if (name := text.lower().replace("-", "_")) not in names:
            raise ValueError(
                f"--objective for {self.task} is one of {listed(names)}, or your own as "
                f"FILE.py:NAME. Got {text!r} instead."
            )
        return name


def _defined(path: str, name: str) -> Any:
    defined = runpy.run_path(path)
    if name not in defined:
        raise ValueError(f"{path} defines no {name!r}.")
    return defined[name]


def _classes(y: Any) -> dict[str, Any]:
    """The labels by their spelling."""
    return {str(label): label for label in y.drop_duplicates().tolist()}


def _class(name: str, classes: dict[str, Any]) -> Any:
    return classes[find(name, list(classes), "label")]


def _number(text: str, where: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} in {where} is not a number.") from None


def _class_weight(given: Sequence[str], classes: dict[str, Any]) -> Any:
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


def _inline(text: str) -> list[list[float]] | None:
    """The costs, unless the text is the name of a file."""
    if ";" not in text or os.path.isfile(text):
        return None
    rows = [row.split(",") for row in text.strip("; ").split(";")]
    if len(set(map(len, rows))) > 1:
        raise ValueError("The rows of --cost-matrix differ in length.")
    return [[_number(cost, "--cost-matrix") for cost in row] for row in rows]


def _cost_file(path: Path, classes: dict[str, Any]) -> dict[Any, dict[Any, float]]:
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
