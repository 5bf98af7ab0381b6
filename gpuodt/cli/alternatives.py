"""`gpuodt alternatives`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from gpuodt.cli import fit_options as of_fit
from gpuodt.cli import options
from gpuodt.cli.console import DEVICE_FAILED, note, plain_messages
from gpuodt.cli.demands import Demands
from gpuodt.cli.goal import Goal
from gpuodt.cli.groups import with_groups
from gpuodt.cli.job import Source, given_options, load_job, settled
from gpuodt.cli.names import find
from gpuodt.cli.outputs import picture_path, save_figure


@with_groups
def alternatives(
    context: typer.Context,
    *,
    source: Source,
    within: Annotated[
        Any,
        typer.Option(
            help="How far above the best objective: in its units, or a percentage of it.",
            metavar="COST",
            parser=of_fit.COST,
        ),
    ] = "2%",
    without: Annotated[
        list[str] | None,
        typer.Option(help="Only the trees that avoid this column. Repeatable.", metavar="COLUMN"),
    ] = None,
    trees: Annotated[
        int, typer.Option(min=0, help="Also print this many, the best first.", metavar="N")
    ] = 0,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the set, as .png, .svg or .pdf.", callback=picture_path),
    ] = None,
    as_json: of_fit.Json = False,
    goal: Goal,
    demands: Demands,
    chosen: of_fit.SearchOptions,
    columns: of_fit.ColumnOptions,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Count all trees that are nearly as good as the best, and say which columns they use."""
    given = given_options(context)
    goal = settled(goal, source, given)
    with plain_messages():
        from gpuodt.cli import printing
        from gpuodt.cli.survey import in_words, survey

        job = load_job(source, goal, chosen, demands, (columns, layout, notation), given, [plot])
        data = job.data
        avoided = [find(name, list(data.X)) for name in without or ()]
        model = goal.estimator(data.y, **job.parameters)
        every = model.best_trees(data.X, data.y, data.weights, within=within)
        kept = every.avoiding(avoided) if avoided else every
        found = survey(every, kept, avoided, trees)
        print(printing.as_json(found) if as_json else in_words(found))
        if plot and not kept.count:
            note(f"There is no tree to draw, so {plot} was not written.")
        elif plot:
            from matplotlib.figure import Figure

            figure = Figure((10, 4), layout="constrained")  # pyplot's would look for a display
            kept.plot(figure.subplots(1, 2))
            save_figure(figure, plot)
    if every.cut_short == "error":
        raise typer.Exit(DEVICE_FAILED)
