"""`gpuodt score`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from gpuodt.cli import options
from gpuodt.cli.console import note, plain_messages
from gpuodt.cli.demands import Fair, Fairness, read_groups
from gpuodt.cli.fit_options import Json
from gpuodt.cli.groups import with_groups
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.outputs import check_outputs
from gpuodt.cli.spreadsheet import check_csv_name, frame_lines, write_csv


@dataclass(frozen=True)
class _Comparison:
    fair: Fair = ()
    fairness: Fairness = "parity"


@with_groups
def score(
    model: options.Model,
    table: Annotated[Path, typer.Argument(help=options.FORMATS)],
    target: Annotated[
        list[str] | None,
        typer.Option(
            help="The true values, if not named as in the fit. Repeat it for each output or "
            "reward, or for the event and then the time.",
            metavar="COLUMN",
        ),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="The weight of each row.", metavar="COLUMN")
    ] = None,
    label: options.Label = None,
    out: Annotated[Path | None, typer.Option(help="Save the table of leaves, as CSV.")] = None,
    as_json: Json = False,
    *,
    compared: _Comparison,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Say how well a saved model does on a table with known outcomes, in all and leaf by leaf."""
    if compared.fairness != "parity" and not compared.fair:
        raise typer.BadParameter("--fairness goes with --fair.")
    with plain_messages():
        from gpuodt.cli import printing
        from gpuodt.cli.costs import label_of
        from gpuodt.cli.evaluation import evaluate
        from gpuodt.cli.outcomes import load_known
        from gpuodt.estimators.persistence import load

        check_csv_name(out, "Leaves")
        check_outputs([out], [model, table])
        trees = trees_of(fitted := load(model))
        kind = trees[0].outcome.kind
        if kind == "clusters":
            raise ValueError(f"{model} holds clusters, which have no true values to be scored on.")
        if compared.fair and kind != "classes":
            raise ValueError(f"--fair is for a classifier, and {model} holds none.")
        if out and is_forest(fitted):
            raise ValueError(f"--out saves one tree's leaves, and {model} holds a forest.")
        chosen = label_of(label, trees[0])
        data = load_known(table, trees, target or (), weights, compared.fair, layout, notation)
        groups = [] if data.groups is None else read_groups(compared.fair, data.groups)
        found = evaluate(fitted, data, groups, chosen, compared.fairness)
        if out and found.leaves is not None:
            write_csv(frame_lines(found.leaves), out)
            note(f"Saved the leaves to {out}.")
        if as_json:
            print(printing.as_json(found.to_dict()))
        else:
            outcomes = ", ".join(map(repr, data.targets))
            print(found.in_words(("Rows", f"{len(data.X):,}, with the outcome in {outcomes}")))
