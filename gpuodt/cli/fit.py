"""`gpuodt fit`."""

from __future__ import annotations

import json
import math
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import typer

from gpuodt.cli import fit_options as of_fit
from gpuodt.cli import options
from gpuodt.cli.console import DEVICE_FAILED, INTERRUPTED, note, plain_messages
from gpuodt.cli.goal import Goal
from gpuodt.cli.method import PARAMETERS, refuse_foreign
from gpuodt.cli.outputs import check_outputs, save_plot

if TYPE_CHECKING:
    from pathlib import Path

    from gpuodt.cli.training import Data


def fit(
    context: typer.Context,
    table: of_fit.Table = None,
    example: of_fit.Example = None,
    out: of_fit.Out = None,
    plot: of_fit.Plot = None,
    as_json: of_fit.Json = False,
    task: of_fit.Task = None,
    method: of_fit.Method = "optimal",
    target: of_fit.Target = None,
    reward: of_fit.Reward = None,
    time: of_fit.Time = None,
    event: of_fit.Event = None,
    weights: of_fit.Weights = None,
    objective: of_fit.Objective = None,
    class_weight: of_fit.ClassWeight = None,
    cost_matrix: of_fit.CostMatrix = None,
    depth: of_fit.Depth = "3",
    min_leaf: of_fit.MinLeaf = "1",
    max_leaves: of_fit.MaxLeaves = None,
    split_penalty: of_fit.SplitPenalty = 0.0,
    max_thresholds: of_fit.MaxThresholds = "auto",
    strategy: of_fit.Strategy = "auto",
    time_limit: of_fit.TimeLimit = "600",
    memory_limit: of_fit.MemoryLimit = "auto",
    checkpoint: of_fit.Checkpoint = None,
    backend: of_fit.Backend = "auto",
    devices: of_fit.Devices = None,
    jobs: of_fit.Jobs = None,
    scheduler: of_fit.Scheduler = None,
    criterion: of_fit.Criterion = "gini",
    lookahead: of_fit.Lookahead = 1,
    target_error: of_fit.TargetError = None,
    cuts: of_fit.Cuts = "at_most",
    pricing: of_fit.Pricing = "enumeration",
    seed: of_fit.Seed = 0,
    add_constraints: of_fit.AddConstraints = None,
    complete: of_fit.Complete = False,
    search: of_fit.Search = True,
    boosting: of_fit.Boosting = "lpboost",
    max_trees: of_fit.MaxTrees = "100",
    regularization: of_fit.Regularization = "auto",
    ignore: of_fit.Ignore = None,
    keep: of_fit.Keep = None,
    text: of_fit.Text = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = "utf-8",
    skip: options.Skip = 0,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    thousands: options.Thousands = None,
    date_format: options.DateFormat = None,
    missing: options.Missing = None,
) -> None:
    """Find the best tree for the training rows, and prove it. Ctrl-C keeps the best so far."""
    if (table is None) == (example is None):
        raise typer.BadParameter("Name either a table, or an --example such as breast-cancer.")
    goal = Goal(
        task or ("regression" if example == "diabetes" else "classification"),
        target or (),
        reward or (),
        time,
        event,
        weights,
        objective,
        class_weight or (),
        cost_matrix,
        method,
        add_constraints,
    )
    if plot and method == "forest":
        raise typer.BadParameter(
            "--plot draws one tree. Save a forest with --out, then use show --tree N --plot."
        )
    # What is not given is left to the estimator, since the methods' defaults differ.
    given = [name for name in context.params if _is_given(context, name)]
    values = context.params | {
        "memory_limit": int(memory_limit) if memory_limit.isdecimal() else memory_limit
    }
    parameters = {PARAMETERS[name]: values[name] for name in given if name in PARAMETERS}
    if method == "column-generation":
        parameters["random_state"] = seed
    if example and (goal.columns or ignore or keep or text):
        raise typer.BadParameter("Options that name a column go with a table, not --example.")
    layout = options.Layout(delimiter, encoding, skip, sheet, header)
    notation = options.Notation(decimal, thousands, date_format or (), missing or ())
    with plain_messages():
        from gpuodt.cli.training import Choices, load_example, load_table

        refuse_foreign(goal.estimator_class, method, given)
        check_outputs([out, plot, checkpoint], [table, *goal.files])
        if table:
            choices = Choices(ignore or (), keep or (), text or ())
            data = load_table(table, goal, choices, layout, notation)
        else:
            data = load_example(str(example), goal.task)
        model = goal.estimator(data.y, **parameters)
        interrupted = _fit(model, data)
        _deliver(model, data, out, plot, as_json)
    if interrupted or model.result_.status == "error":
        raise typer.Exit(INTERRUPTED if interrupted else DEVICE_FAILED)


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _fit(model: Any, data: Data) -> bool:
    """Whether Ctrl-C ended the search, and left a tree."""
    weights = {} if data.weights is None else {"sample_weight": data.weights}
    try:
        model.fit(data.X, data.y, **weights)
    except KeyboardInterrupt:
        if not hasattr(model, "result_"):
            raise
        return True
    return False


def _deliver(model: Any, data: Data, out: Path | None, plot: Path | None, as_json: bool) -> None:
    # Each output is tried whatever became of the last, so a closed pipe or full disk loses only
    # one. Callbacks run last to first.
    with ExitStack() as outputs:
        if plot:
            outputs.callback(save_plot, model, plot)
        outputs.callback(_print, model, data, as_json)
        if out:
            model.save(out)
            note(f"Saved the model to {out}.")


def _print(model: Any, data: Data, as_json: bool) -> None:
    from gpuodt.cli.baseline import fit_cart
    from gpuodt.cli.report import summary

    interrupted = model.result_.status == "interrupted"
    if as_json:
        print(json.dumps(_finite(model.result_.to_dict())))
        if interrupted:
            note(model.export_text())
        return
    print(model.export_text(), flush=True)
    cart = None
    try:
        cart = None if interrupted else fit_cart(model, data)  # Ctrl-C does not wait for it
    finally:
        print(summary(model, data, cart))


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the bound of an objective that promises none."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
