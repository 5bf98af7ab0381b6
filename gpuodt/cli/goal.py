"""What `gpuodt fit` is asked to learn, and the estimator that learns it."""

from __future__ import annotations

import re
import runpy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import gpuodt
from gpuodt.cli.costs import classes_of, inline_costs, read_class_weight, read_cost_file
from gpuodt.cli.fit_options import panel
from gpuodt.cli.method import METHODS, takes
from gpuodt.cli.names import listed

# Each task's estimator, and the fields of `Goal` that it takes besides `weights`.
_TASKS = {
    "classification": ("OptimalTreeClassifier", "target objective class_weight cost_matrix label"),
    "regression": ("OptimalTreeRegressor", "target objective"),
    "clustering": ("OptimalTreeClustering", ""),
    "policy": ("OptimalPolicyTree", "reward"),
    "survival": ("OptimalSurvivalTree", "time event"),
}
_TUNED = ("classification", "regression")
_option = panel("What to learn")
_OWN = re.compile(r"(.+\.py):(\w+)")


@dataclass(frozen=True)
class Goal:
    """The fields are named as their options are."""

    task: Annotated[
        Literal["classification", "regression", "clustering", "policy", "survival"],
        _option("The kind of tree."),
    ] = "classification"
    target: Annotated[
        Sequence[str], _option("The column to predict. Repeatable for regression.", "COLUMN")
    ] = ()
    reward: Annotated[
        Sequence[str], _option("For a policy: what one action earns. Repeatable.", "COLUMN")
    ] = ()
    time: Annotated[
        str | None, _option("For survival: the time of event or censoring.", "COLUMN")
    ] = None
    event: Annotated[
        str | None, _option("For survival: 1 or true if the event was seen.", "COLUMN")
    ] = None
    weights: Annotated[str | None, _option("The weight of each row.", "COLUMN")] = None
    objective: Annotated[
        str | None,
        _option(
            "error for labels, brier or log_loss for probabilities, balanced_accuracy, f1 or mcc "
            "for a rare class; squared_error or absolute_error; or FILE.py:NAME.",
            "NAME",
        ),
    ] = None
    class_weight: Annotated[
        Sequence[str], _option("A class's weight, or balanced. Repeatable.", "CLASS=WEIGHT")
    ] = ()
    cost_matrix: Annotated[
        str | None, _option("A row for each true class, as '0,1;5,0' or in a CSV file.", "COSTS")
    ] = None
    label: Annotated[
        str | None,
        _option("The class whose probability matters; by default the last.", "CLASS"),
    ] = None
    # Only `fit` has options for these.
    method: str = "optimal"
    add_constraints: str | None = None
    is_tuned: bool = False

    def __post_init__(self) -> None:
        if self.method != "optimal" and self.task != "classification":
            raise typer.BadParameter(
                f"--method {self.method} goes with --task classification, not {self.task}."
            )
        if self.is_tuned and (self.method != "optimal" or self.task not in _TUNED):
            raise typer.BadParameter(
                f"--cv goes with --method optimal, and --task {' or '.join(_TUNED)}."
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
        costs = None if inline_costs(self.cost_matrix or "") else self.cost_matrix
        return [Path(name) for name in (*(own[1] for own in code if own), costs) if name]

    @property
    def estimator_class(self) -> Any:
        name = METHODS.get(self.method, _TASKS[self.task][0])
        return getattr(gpuodt, name + "CV" * self.is_tuned)

    def refuse_foreign(self, given: Iterable[str]) -> None:
        """An option is never ignored in silence."""
        for option in given:
            if takes(self.estimator_class, option):
                continue
            spelt = "--search/--no-search" if option == "search" else f"--{option}"
            spelt = spelt.replace("_", "-")
            if takes(replace(self, is_tuned=False).estimator_class, option):
                raise typer.BadParameter(f"{spelt} does not go with --cv.")
            by_task = {task: name for task, (name, _) in _TASKS.items()}
            by_method = {"optimal": by_task["classification"]} | METHODS
            for kind, own, every in [
                ("method", self.method, by_method),
                ("task", self.task, by_task),
            ]:
                takers = [
                    key for key, name in every.items() if takes(getattr(gpuodt, name), option)
                ]
                if takers and own not in takers:
                    raise typer.BadParameter(
                        f"{spelt} goes with --{kind} {' or '.join(takers)}, not {own}."
                    )

    def estimator(self, y: Any, **search: Any) -> Any:
        """`y` has the classes that the options name."""
        if self.objective:
            search["objective"] = self._objective(self.objective)
        if self.class_weight:
            search["class_weight"] = read_class_weight(self.class_weight, classes_of(y))
        if self.cost_matrix:
            text = self.cost_matrix
            search["cost_matrix"] = inline_costs(text) or read_cost_file(Path(text), classes_of(y))
        if self.add_constraints:
            search["add_constraints"] = _defined(*self.add_constraints.rsplit(":", 1))
        return self.estimator_class(**search)

    def _objective(self, text: str) -> Any:
        from gpuodt.estimators import regressor
        from gpuodt.estimators.tasks import classification

        if own := _OWN.fullmatch(text):
            return _defined(*own.groups())
        names = list(classification.OBJECTIVES)
        if self.task == "regression":
            names = list(regressor.OBJECTIVES)
        if (name := re.sub("[- ]", "_", text.lower())) not in names:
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
