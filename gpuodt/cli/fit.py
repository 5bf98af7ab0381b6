"""`gpuodt fit`."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gpuodt.cli import fit_options as of_fit
from gpuodt.cli import options
from gpuodt.cli.console import DEVICE_FAILED, INTERRUPTED, note, plain_messages
from gpuodt.cli.goal import Goal
from gpuodt.cli.groups import with_groups
from gpuodt.cli.method import RENAMED, fit_model, refuse_foreign
from gpuodt.cli.outputs import check_outputs, deliver, save_plot

if TYPE_CHECKING:
    from gpuodt.cli.training import Data


@with_groups
def fit(
    context: typer.Context,
    table: Annotated[Path | None, typer.Argument(help=options.FORMATS)] = None,
    example: Annotated[
        Literal["breast-cancer", "iris", "wine", "digits", "diabetes"] | None,
        typer.Option(help="Use a data set of scikit-learn's, not a table."),
    ] = None,
    out: of_fit.Out = None,
    plot: of_fit.Plot = None,
    as_json: of_fit.Json = False,
    *,
    goal: Goal,
    chosen: of_fit.MethodOptions,
    ignore: of_fit.Ignore = None,
    keep: of_fit.Keep = None,
    text: Annotated[
        list[str] | None, options.reading("Read this column as categories. Repeatable.", "COLUMN")
    ] = None,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Find the best tree for the training rows, and prove it. Ctrl-C keeps the best so far."""
    if (table is None) == (example is None):
        raise typer.BadParameter("Name either a table, or an --example such as breast-cancer.")
    given = [name for name in context.params if _is_given(context, name)]
    task = "regression" if example == "diabetes" and "task" not in given else goal.task
    goal = replace(goal, task=task, add_constraints=chosen.add_constraints)
    if plot and goal.method == "forest":
        raise typer.BadParameter(
            "--plot draws one tree. Save a forest with --out, then use show --tree N --plot."
        )
    # What is not given is left to the estimator, since the methods' defaults differ.
    parameters = {RENAMED.get(name, name): x for name, x in vars(chosen).items() if name in given}
    if chosen.memory_limit.isdecimal():
        parameters["memory_limit"] = int(chosen.memory_limit)
    if goal.method == "column-generation":
        parameters["random_state"] = chosen.seed
    if example and (goal.columns or ignore or keep or text):
        raise typer.BadParameter("Options that name a column go with a table, not --example.")
    with plain_messages():
        from gpuodt.cli.training import Choices, load_example, load_table

        for_estimator = {*vars(chosen), "objective", "class_weight", "cost_matrix", "weights"}
        refuse_foreign(
            goal.estimator_class, goal.method, (name for name in given if name in for_estimator)
        )
        check_outputs([out, plot, chosen.checkpoint], [table, *goal.files])
        if table:
            choices = Choices(ignore or (), keep or (), text or ())
            data = load_table(table, goal, choices, layout, notation)
        else:
            data = load_example(str(example), goal.task)
        model = goal.estimator(data.y, **parameters)
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        interrupted = fit_model(model, data.X, data.y, **weights)
        deliver(model, out, partial(_print, model, data, as_json), plot, partial(save_plot, model))
    if interrupted or model.result_.status == "error":
        raise typer.Exit(INTERRUPTED if interrupted else DEVICE_FAILED)


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _print(model: Any, data: Data, as_json: bool) -> None:
    from gpuodt.cli.baseline import fit_cart
    from gpuodt.cli.report import summary

    interrupted = model.result_.status == "interrupted"
    if as_json:
        # JSON has no infinity, which is the bound of an objective that promises none.
        result = json.loads(json.dumps(model.result_.to_dict()), parse_constant=lambda _: None)
        print(json.dumps(result))
        if interrupted:
            note(model.export_text())
        return
    print(model.export_text(), flush=True)
    cart = None
    try:
        cart = None if interrupted else fit_cart(model, data)  # Ctrl-C does not wait for it
    finally:
        print(summary(model, data, cart))
