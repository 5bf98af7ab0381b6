"""From the options that `fit` and `alternatives` share to an estimator and its rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from gpuodt.cli import options
from gpuodt.cli.costs import classes_of
from gpuodt.cli.demands import Demands, Groups, read_groups
from gpuodt.cli.fit_options import ColumnOptions, SearchOptions
from gpuodt.cli.goal import Goal
from gpuodt.cli.method import RENAMED
from gpuodt.cli.names import find
from gpuodt.cli.outputs import check_outputs

if TYPE_CHECKING:
    from gpuodt.cli.training import Data


@dataclass(frozen=True)
class Source:
    table: Annotated[Path | None, typer.Argument(help=options.FORMATS)] = None
    example: Annotated[
        Literal["breast-cancer", "iris", "wine", "digits", "diabetes"] | None,
        typer.Option(help="Use a data set of scikit-learn's, not a table."),
    ] = None

    def __post_init__(self) -> None:
        if (self.table is None) == (self.example is None):
            raise typer.BadParameter("Name either a table, or an --example such as breast-cancer.")


class Job(NamedTuple):
    data: Data
    parameters: dict[str, Any]  # of the estimator
    classes: list[Any]  # none, but for a classifier
    label: Any  # the class of interest, if one was named
    groups: list[Groups]
    directions: dict[str, int]  # of the monotone columns, for that class


def given_options(context: typer.Context) -> list[str]:
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return [name for name, source in sources.items() if source and source.name != "DEFAULT"]


def settled(goal: Goal, source: Source, given: list[str]) -> Goal:
    """The diabetes example is one of regression, without saying."""
    if source.example and (goal.columns or {"ignore", "keep", "text"} & set(given)):
        raise typer.BadParameter("Options that name a column go with a table, not --example.")
    if "fair" not in given and (lone := {"fairness", "tolerance"} & set(given)):
        raise typer.BadParameter(f"--{min(lone)} goes with --fair.")
    if source.example == "diabetes" and "task" not in given:
        goal = replace(goal, task="regression")
    if "fair" in given and goal.task != "classification":
        raise typer.BadParameter(f"--fair goes with --task classification, not {goal.task}.")
    return goal


def load_job(
    source: Source,
    goal: Goal,
    chosen: SearchOptions,
    demands: Demands,
    reading: tuple[ColumnOptions, options.Layout, options.Notation],
    given: list[str],
    outputs: Iterable[Path | None],
) -> Job:
    """Nothing is read before the options and the `outputs` are known to be usable."""
    from gpuodt.cli.training import load_example, load_table

    # What is not given is left to the estimator, since the methods' defaults differ.
    parameters = {RENAMED.get(name, name): x for name, x in vars(chosen).items() if name in given}
    if chosen.memory_limit.isdecimal():
        parameters["memory_limit"] = int(chosen.memory_limit)
    for_estimator = {*vars(chosen), "objective", "class_weight", "cost_matrix", "weights"}
    for_estimator |= {"fair", "monotone"}
    goal.refuse_foreign(name for name in given if name in for_estimator)
    check_outputs(outputs, [source.table, *goal.files])
    if source.table:
        data = load_table(source.table, goal, *reading, demands.fair)
    else:
        data = load_example(str(source.example), goal.task)

    label, classes = None, classes_of(data.y) if goal.task == "classification" else {}
    if goal.label is not None:
        label = classes[find(goal.label, list(classes), "label")]
    is_last = label is None or label == max(classes.values())
    if not is_last and (goal.objective or "").lower() == "f1":
        raise ValueError(f"F1 is about the last class, {max(classes.values())!r}, not {label!r}.")
    if groups := read_groups(demands.fair, data.X):
        if label is None and len(classes) > 2:
            raise ValueError("With more than two classes, --fair needs the --label to compare.")
        parameters["constraints"] = demands.constraints(groups, label)
    if directions := demands.directions(list(data.X)):
        # The estimator's directions are those of the last class.
        sign = 1 if is_last else -1
        parameters["monotonic_cst"] = {name: sign * each for name, each in directions.items()}
    return Job(data, parameters, list(classes.values()), label, groups, directions)
