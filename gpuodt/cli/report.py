"""What `gpuodt fit` prints."""

from __future__ import annotations

from typing import Any

from gpuodt.cli import printing
from gpuodt.cli.accounts import account_of
from gpuodt.cli.advice import objective_advice
from gpuodt.cli.baseline import Baseline, fit_cart
from gpuodt.cli.console import note
from gpuodt.cli.demands import Demands
from gpuodt.cli.evaluation import evaluate
from gpuodt.cli.job import Job
from gpuodt.cli.measures import disparities
from gpuodt.cli.method import RENAMED, is_forest, trees_of
from gpuodt.cli.printing import Line
from gpuodt.cli.training import Data
from gpuodt.cli.validation import Validation
from gpuodt.estimators.fitting.parameters import parse_penalty
from gpuodt.search.result import chosen_tests
from gpuodt.tree.outcomes.base import rounded
from gpuodt.tree.wording import counted, shown

_STOPPED = {
    "time_limit": "the time limit was reached",
    "interrupted": "the search was interrupted",
    "error": "the device or cluster failed",
    "heuristic": "the method ended without a proof",
    "imprecise": "the values span too wide a range for the arithmetic",
}
_ADVICE = {
    "time_limit": "Raise --time-limit, or lower --depth.",
    "imprecise": "Clip or drop the most extreme targets, weights or costs.",
}


def print_fit(
    model: Any, job: Job, held: Data | None, demands: Demands, validation: Validation, as_json: bool
) -> None:
    """`job.data` has the rows of the fit, and `held` any others."""
    interrupted = model.result_.status == "interrupted"
    chosen = getattr(model, "best_estimator_", model)
    fairness = job.groups, job.label, demands.fairness
    if as_json:
        result = model.result_.to_dict()
        if chosen is not model:
            result["cv"] = {"best_params": model.best_params_, "best_score": model.best_score_}
        if held:
            result["holdout"] = evaluate(model, held, *fairness).to_dict()
        print(printing.as_json(result))
        if interrupted:
            note(model.export_text())
    else:
        print(model.export_text(), flush=True)
        cart = None
        try:
            # Ctrl-C does not wait for it.
            cart = None if interrupted else fit_cart(chosen, job.data, held)
        finally:
            lines = [
                *_quality(chosen, job, cart),
                *_tuning(model, validation),
                *_monotone(model, job),
            ]
            lines += printing.fairness_lines(disparities(model, job.data, *fairness))
            print(printing.labelled([*lines, *_proof(model, job)]))
        if held:
            heading = (
                "Held out",
                f"{counted(len(held.X), 'row')}, which the model was not fitted on",
            )
            rival = printing.in_words(cart.held_out) if cart and cart.held_out else []
            rivals = [("CART" * (not at), each) for at, each in enumerate(rival)]
            print("\n" + evaluate(model, held, *fairness).in_words(heading, rivals))
    if advice := objective_advice(chosen):
        note(f"Note: {advice}")


def _quality(model: Any, job: Job, cart: Baseline | None) -> list[Line]:
    trees, account = trees_of(model), account_of(model, job.data)
    size = counted(sum(each.n_leaves for each in trees), "leaf", "leaves")
    if is_forest(model):
        size += f" in {counted(len(trees), 'tree')}"
    depth = max(each.max_depth for each in trees)
    lines = [(account.label, f"{account.words}, {size}, depth {depth}")]
    if cart and account.of_loss:
        remarks = ["scikit-learn, same limits", cart.remark]
        remarks += ["not shrunk"] * bool(getattr(model, "shrinkage", 0))
        remarks += ["not held to --fair"] * bool(job.groups)
        remarks += ["not held to --monotone"] * bool(job.directions)
        words = f"{account.of_loss(cart.loss)}, {counted(cart.n_leaves, 'leaf', 'leaves')}"
        lines.append(("CART", f"{words} ({'; '.join(filter(None, remarks))})"))
    penalised = any(parse_penalty(getattr(model, "split_penalty", 0))) and trees[0].n_leaves > 1
    meanings = [account.objective, "with the split penalties" if penalised else None]
    meanings += ["before shrinkage"] * bool(getattr(model, "shrinkage", 0))
    if any(meanings):
        value = f"{model.result_.objective:,.10g}"
        lines.append(("Objective", ", ".join([value, *filter(None, meanings)])))
    return lines


def _tuning(model: Any, validation: Validation) -> list[Line]:
    """The choice, as the options that would make it again."""
    if not hasattr(model, "best_params_"):
        return []
    option_of = {parameter: option for option, parameter in RENAMED.items()}
    chosen = " ".join(
        f"--{option_of.get(name, name).replace('_', '-')} {str(value).lower()}"
        for name, value in model.best_params_.items()
        if value is not None or name != "max_leaf_nodes"
    )
    score = f"mean {validation.scoring or 'score'} {rounded(model.best_score_)}"
    return [("Chosen", f"{chosen}, by cross-validation ({score})")]


def _monotone(model: Any, job: Job) -> list[Line]:
    if not job.directions:
        return []
    subject = "the prediction"
    if hasattr(model, "classes_"):
        subject = f"P({shown(model.classes_[-1] if job.label is None else job.label)})"
    parts = [
        f"never {'falls' if direction > 0 else 'rises'} as {shown(name)} grows"
        for name, direction in job.directions.items()
    ]
    return [("Monotone", f"{subject} {', and '.join(parts)}")]


def _proof(model: Any, job: Job) -> list[Line]:
    result, scope = model.result_, model.result_.scope
    if job.directions and job.classes:  # whichever class --label names
        scope += f", those values being P({shown(model.classes_[-1])})"
    return [
        ("Status", _status(model)),
        ("Scope", scope),
        ("Back end", f"{result.backend} ({result.kernels})"),
        ("Time", f"{result.seconds:.2f} s"),
    ]


def _status(model: Any) -> str:
    result = model.result_
    if result.optimal:
        tests = chosen_tests(result)
        return f"optimal over {tests} only, proven" if tests else "optimal, proven"
    words = (
        f"not proven: {_STOPPED.get(result.status, result.status)}; "
        f"lower bound {result.lower_bound:,.10g}, gap {result.gap:,.10g}"
    )
    advice = _ADVICE.get(result.status)
    if is_forest(model) and result.status == "heuristic":
        advice = "Raise --max-trees."
    return f"{words}. {advice}" if advice else words
