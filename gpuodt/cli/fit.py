"""`gpuodt fit`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import typer

from gpuodt.cli import fit_options as of_fit
from gpuodt.cli import options
from gpuodt.cli.console import DEVICE_FAILED, INTERRUPTED, plain_messages
from gpuodt.cli.demands import Demands
from gpuodt.cli.goal import Goal
from gpuodt.cli.groups import with_groups
from gpuodt.cli.job import Source, given_options, load_job, settled
from gpuodt.cli.method import fit_model, trees_of
from gpuodt.cli.outputs import deliver, save_plot
from gpuodt.cli.validation import Validation, hold_out, shuffled


@with_groups
def fit(
    context: typer.Context,
    *,
    source: Source,
    out: of_fit.Out = None,
    plot: of_fit.Plot = None,
    as_json: of_fit.Json = False,
    goal: Goal,
    method: Annotated[
        Literal["optimal", "greedy", "column-generation", "cp", "forest"],
        of_fit.panel("What to learn")("How to learn it. All but optimal are for classification."),
    ] = "optimal",
    validation: Validation,
    demands: Demands,
    chosen: of_fit.MethodOptions,
    columns: of_fit.ColumnOptions,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Find the best tree for the training rows, and prove it. Ctrl-C keeps the best so far."""
    given = given_options(context)
    goal = replace(
        settled(goal, source, given),
        method=method,
        add_constraints=chosen.add_constraints,
        is_tuned=bool(validation.cv),
    )
    if plot and method == "forest":
        raise typer.BadParameter(
            "--plot draws one tree. Save a forest with --out, then use show --tree N --plot."
        )
    if validation.holdout and goal.task == "clustering":
        raise typer.BadParameter("--holdout needs something to predict, which clustering lacks.")
    if "seed" in given and method != "column-generation":
        if not (validation.holdout or validation.cv):
            raise typer.BadParameter(
                "--seed goes with --method column-generation, --holdout or --cv."
            )
        given.remove("seed")
    with plain_messages():
        from gpuodt.cli.report import print_fit
        from gpuodt.tree.outputs import position_of

        reading, outputs = (columns, layout, notation), [out, plot, chosen.checkpoint]
        job = load_job(source, goal, chosen, demands, reading, given, outputs)
        if method == "column-generation":
            job.parameters["random_state"] = chosen.seed
        data, held = job.data, None
        tuning = validation.parameters(job.classes, job.label)
        model = goal.estimator(data.y, **job.parameters, **tuning)
        if validation.holdout:
            by_class = goal.task == "classification"
            data, held = hold_out(data, validation.holdout, chosen.seed, by_class)
        if validation.cv:
            data = shuffled(data, chosen.seed)
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        interrupted = fit_model(model, data.X, data.y, **weights)
        for tree in trees_of(model):
            tree.targets = data.targets
            if job.label is not None:
                focus = position_of(job.label, tree.classes, "classes with any weight")
                tree.outcome = replace(tree.outcome, focus=focus)
        report = partial(
            print_fit, model, job._replace(data=data), held, demands, validation, as_json
        )
        deliver(model, out, report, plot, partial(save_plot, model))
    if interrupted or model.result_.status == "error":
        raise typer.Exit(INTERRUPTED if interrupted else DEVICE_FAILED)
