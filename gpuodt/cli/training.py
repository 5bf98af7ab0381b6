"""The rows that `gpuodt fit` learns from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gpuodt.cli.columns import Choices, read_features
from gpuodt.cli.console import note
from gpuodt.cli.demands import column_and_group
from gpuodt.cli.fit_options import ColumnOptions
from gpuodt.cli.goal import Goal
from gpuodt.cli.names import listed
from gpuodt.cli.options import Layout, Notation

if TYPE_CHECKING:
    from gpuodt.cli.tables import ParquetTable, TextTable


class Data(NamedTuple):
    X: pd.DataFrame
    y: Any  # as the task's estimator takes it
    weights: pd.Series | None = None
    targets: tuple[str, ...] = ()  # the columns that `y` came from
    groups: pd.DataFrame | None = None  # the columns of --fair, where `X` has only the tree's own

    def take(self, rows: Any) -> Data:
        X, y, weights = (x if x is None else x.take(rows, axis=0) for x in self[:3])
        return self._replace(X=X, y=y, weights=weights)


def load_example(name: str, task: str) -> Data:
    """One of the data sets that come with scikit-learn."""
    from sklearn import datasets

    own_task = "regression" if name == "diabetes" else "classification"
    if task not in (own_task, "clustering"):
        raise ValueError(f"The example {name} is for --task {own_task} or clustering, not {task}.")
    if name == "diabetes":
        return Data(*datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False))
    data = getattr(datasets, f"load_{name.replace('-', '_')}")()
    features = pd.DataFrame(data.data, columns=data.feature_names)
    return Data(features, pd.Series(data.target_names[data.target]))


def load_table(
    path: Path,
    goal: Goal,
    columns: ColumnOptions,
    layout: Layout,
    notation: Notation,
    fair: Sequence[str],
) -> Data:
    from gpuodt.cli.opening import open_table

    with open_table(path, goal.columns, layout, notation) as table:
        if table.target and not goal.target and goal.task in ("classification", "regression"):
            goal = replace(goal, target=[table.target])
            note(f"The target is column {table.target!r}, as usual in this format; see --target.")
        if lacking := _lacking(goal):
            raise ValueError(f"Pass {lacking}: {listed(table.names)}.")
        if len(table.names) == 1 and goal.columns:
            raise ValueError(
                f"{path} reads as the one column {listed(table.names)}. If it has more, look for a "
                "quotation mark that is never closed, or pass --delimiter or --skip."
            )
        taken = Counter(table.find(name) for name in goal.columns)
        if twice := [name for name, count in taken.items() if count > 1]:
            raise ValueError(f"Column {twice[0]!r} is named twice, but can play only one part.")
        # The fit needs the groups of --fair to compare them, and keeps them out of the tree itself.
        compared = {column_and_group(text, table.names)[0] for text in fair}
        if both := sorted(compared & set(taken)):
            raise ValueError(f"Column {both[0]!r} is named twice, but can play only one part.")
        ignored = [name for name in columns.ignore if table.find(name) not in compared]
        choices = Choices(ignored, [*columns.keep, *compared], columns.text)
        features = read_features(table, path, choices, taken)
        as_text = set(map(table.find, choices.text))
        y = read_target(table, goal, as_text)
        weights = read_numbers(table, goal.weights, "weight", minimum=0) if goal.weights else None
    targets = tuple(name for name in taken if not goal.weights or name != table.find(goal.weights))
    return Data(features, y, weights, targets)


def _lacking(goal: Goal) -> str | None:
    if goal.task in ("classification", "regression") and not goal.target:
        return "--target with the column to predict"
    if goal.task == "policy" and len(goal.reward) < 2:
        return "--reward with the column of each action, at least twice"
    if goal.task == "survival" and not (goal.time and goal.event):
        return "--time and --event with their columns"
    return None


def read_target(table: ParquetTable | TextTable, goal: Goal, as_text: Collection[str] = ()) -> Any:
    if goal.task == "classification":
        target = table.find(goal.target[0])
        labels = table.text(target) if target in as_text else table.labels(target)
        return _checked_labels(labels, target)
    if goal.event and goal.time:
        events = read_numbers(table, goal.event, "event")
        _refuse(events, ~events.isin([0, 1]), "event", "It must be 1 or true, or else 0 or false")
        return np.stack([events, read_numbers(table, goal.time, "time", minimum=0)], axis=1)
    part = "reward" if goal.reward else "target"
    columns = [read_numbers(table, name, part) for name in goal.reward or goal.target]
    return pd.concat(columns, axis=1) if columns else None


def check_labelled(labels: pd.Series, target: str) -> None:
    if (unlabelled := labels.isna()).any():
        raise ValueError(
            f"The target {target!r} has no value in data row {unlabelled.argmax() + 1:,} "
            f"({unlabelled.sum():,} in all). Label or delete such rows, and any row of units "
            "or totals."
        )


def _checked_labels(labels: pd.Series, target: str) -> pd.Series:
    check_labelled(labels, target)
    if labels.dtype.kind == "f" and (fractional := labels % 1 != 0).any():
        raise ValueError(
            f"The target {target!r} holds measurements such as {labels[fractional].iloc[0]}, but "
            "a classifier predicts classes. Pass --task regression, or name it in --text if they "
            "are classes."
        )
    return labels


def read_numbers(
    table: ParquetTable | TextTable, name: str, part: str, minimum: float = -np.inf
) -> pd.Series:
    name = table.find(name)
    column = table.numbers(name, f"The {part}").rename(name)
    if (missing := column.isna()).any():
        raise ValueError(
            f"The {part} {name!r} has no value in data row {missing.argmax() + 1:,} "
            f"({missing.sum():,} in all). Fill in or delete such rows."
        )
    if column.dtype.kind in "Mm":
        raise ValueError(f"The {part} {name!r} holds times. Give it as a number, such as of days.")
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(np.float64)
    _refuse(column, ~np.isfinite(numbers), part, "It must be a finite number")
    _refuse(numbers, numbers < minimum, part, "It must not be negative")
    return numbers


def _refuse(column: pd.Series, faults: pd.Series, part: str, rule: str) -> None:
    if faults.any():
        row = faults.argmax()
        raise ValueError(
            f"The {part} {column.name!r} holds {column.tolist()[row]!r} in data row {row + 1:,}. "
            f"{rule}."
        )
