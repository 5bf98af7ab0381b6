"""The rows that `gpuodt score` judges a saved model on."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from gpuodt.cli.demands import column_and_group
from gpuodt.cli.goal import Goal
from gpuodt.cli.names import listed
from gpuodt.cli.new_rows import read_model_columns
from gpuodt.cli.opening import open_table
from gpuodt.cli.options import Layout, Notation
from gpuodt.cli.tables import ParquetTable, TextTable
from gpuodt.cli.training import Data, check_labelled, read_numbers, read_target
from gpuodt.data.notation import folded
from gpuodt.data.schema import Column
from gpuodt.data.series import as_text
from gpuodt.tree import Tree
from gpuodt.tree.labels import plain_label
from gpuodt.tree.outcomes import Actions, Classes, Values


def load_known(
    path: Path,
    trees: list[Tree],
    targets: Sequence[str],
    weights: str | None,
    fair: Sequence[str],
    layout: Layout,
    notation: Notation,
) -> Data:
    tree = trees[0]
    expected = [*tree.schema.names, *(targets or tree.targets), *filter(None, [weights])]
    with open_table(path, expected, layout, notation) as table:
        names = [table.find(name) for name in targets] or _usual_targets(table, tree)
        if len(names) != (wanted := _count_targets(tree)):
            raise ValueError(f"This model needs --target {wanted} times, not {len(names)}.")
        weights = weights and table.find(weights)
        X = read_model_columns(table, path, trees, [*names, weights or ""])
        if tree.outcome.kind == "classes":
            y = _known_labels(table, names[0], tree)
        elif tree.outcome.kind == "risks":
            y = read_target(table, Goal("survival", event=names[0], time=names[1]))
        elif tree.outcome.kind == "actions":
            y = read_target(table, Goal("policy", reward=names)).to_numpy()
        else:
            y = read_target(table, Goal("regression", target=names))
        compared = [column_and_group(text, table.names)[0] for text in fair]
        groups = pd.DataFrame({name: table.feature(name)[0] for name in compared}) if fair else None
        by_row = read_numbers(table, weights, "weight", minimum=0) if weights else None
    return Data(X, y, by_row, tuple(names), groups)


def _count_targets(tree: Tree) -> int:
    if isinstance(tree.outcome, Actions):
        return len(tree.outcome.actions)
    return 2 if tree.outcome.kind == "risks" else len(tree.outcome.output_names)


def _usual_targets(table: ParquetTable | TextTable, tree: Tree) -> list[str]:
    """Those of the fit. A model that was fitted in Python may not know them."""
    outcome, names = tree.outcome, tree.targets
    if not names and isinstance(outcome, Values | Actions):
        names = tuple(map(str, outcome.names if isinstance(outcome, Values) else outcome.actions))
    with suppress(ValueError):
        if names:
            return [table.find(name) for name in names]
    others = [name for name in table.names if folded(name) not in map(folded, tree.schema.names)]
    if not tree.targets and tree.schema.named:
        if isinstance(outcome, Classes):
            classes = {folded(as_text(label)) for label in outcome.classes}
            others = [name for name in others if _spellings(table, name) <= classes]
        # The outcome is then the only column that can be it.
        if len(others) == _count_targets(tree) == 1:
            return others
    lacking = f"The table has no {listed(tree.targets)}, as the fit's had. " * bool(tree.targets)
    raise ValueError(f"{lacking}Pass --target with the true values: {listed(table.names)}.")


def _spellings(table: ParquetTable | TextTable, name: str) -> set[str]:
    return set(map(folded, set(table.as_written(name))))


def _known_labels(table: ParquetTable | TextTable, name: str, tree: Tree) -> pd.Series:
    """Each row's class, matched as a category is. Any other label stays text."""
    classes = list(map(plain_label, tree.classes))
    by_text = {as_text(label): label for label in classes}
    are_numbers = all(type(label) in (int, float) for label in classes)
    levels = tuple(classes if are_numbers else by_text)
    cells = table.like(name, Column(name, "category", levels, has_other=True)).astype(object)
    check_labelled(cells, name)
    texts = cells.map(as_text)
    if unknown := sorted(set(texts) - set(by_text)):
        found = f"The target {name!r} holds {listed(unknown, 3)}"
        known = f"the model's classes are {listed(list(by_text))}"
        if not texts.isin(list(by_text)).any():
            raise ValueError(f"{found}, but {known}. Spell them alike, or pass another --target.")
        warnings.warn(f"{found}, but {known}. Those rows count as errors.", stacklevel=1)
    return texts.astype(object).map(lambda text: by_text.get(text, text))
