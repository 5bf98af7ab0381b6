"""One fit: the search's tree and bound, then CP-SAT."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from joblib import effective_n_jobs

from gpuodt import search
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import Table
from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.methods.cp.answer import Answer
from gpuodt.methods.cp.cover import Cover, Offer, path_levels
from gpuodt.methods.cp.instance import Instance
from gpuodt.methods.cp.model import build
from gpuodt.methods.cp.outlook import Outlook, is_affordable
from gpuodt.methods.cp.variables import Variables, path_to
from gpuodt.methods.ending import Ending
from gpuodt.methods.extras import solver_module
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Result, Step
from gpuodt.tree import Tree
from gpuodt.tree.wording import counted

MAX_DEPTH = 8

_SEARCH_SHARE = 0.25  # of the time left
_SIDE_WORK = 0.5  # CP-SAT's deterministic seconds, for a solve that proves nothing
_OPENING_DEPTH, _OPENING_ROUNDS = 2, 4


@dataclass(frozen=True)
class Options:
    depth: int
    complete: bool
    use_search: bool
    add_constraints: Callable[[Any, Variables], object] | None


def solve(
    X: Any,
    table: Table,
    y: Any,
    wanted: CandidateOptions,
    options: Options,
    search_options: SearchOptions,
) -> tuple[Tree, Result]:
    """Ctrl-C gives the status "interrupted" if there is a tree to keep."""
    sat = solver_module("ortools.sat.python.cp_model", "CPTreeClassifier")
    instance = Instance.read(X, table, y, wanted, keep_equal=options.add_constraints is not None)
    path_levels(instance, options.depth)
    run = _Run(sat, instance, options, search_options)
    ending = Ending(run.budget, run.solve)
    if run.best is None and ending.status == "interrupted":
        raise KeyboardInterrupt
    if run.best is None:
        raise NoTreeFoundError(
            f"No tree that meets the constraints was found in {search_options.time_limit:g} s. "
            "Raise time_limit, or lower max_depth or max_thresholds."
        )
    tree = run.best.tree(instance)
    errors, scope = run.best.errors, _scope(instance, options)
    # The history runs to the end of the fit, though nothing may have moved since its last step.
    run.budget.history.append(Step(run.budget.seconds(), float(errors), float(run.bound)))
    return tree, ending.result(errors, run.bound, scope, run.engine, run.details, run.subtrees)


class _Run:
    """Holds the best tree and the bound, which CP-SAT's threads report as they come."""

    def __init__(
        self, sat: Any, instance: Instance, options: Options, search_options: SearchOptions
    ) -> None:
        self._sat, self._instance = sat, instance
        self._options, self._search_options = options, search_options
        self._lock = threading.Lock()
        # Only then is every tree of the search a solution of the model.
        self._is_plain = not options.complete and options.add_constraints is None
        self.budget = Budget(search_options)
        self.best: Answer | None = None
        self.bound = self.subtrees = 0
        self.engine = "cpu", "CP-SAT"
        self.details: dict[str, Any] = dict.fromkeys(("search_objective", "search_bound"))
        self.details |= dict.fromkeys(("n_variables", "n_constraints", "n_conflicts"), 0)

    @property
    def is_proven(self) -> bool:
        return self.best is not None and self.bound >= self.best.errors

    def solve(self) -> None:
        instance, options = self._instance, self._options
        if self._is_plain:
            totals = instance.totals([()])[0]
            self._offer(Answer(int(totals.sum() - totals.max()), {}, []))
        start = self._search() if options.use_search else None
        if self.is_proven:
            return
        self.engine = "cpu", "CP-SAT"
        self._build(start)
        if options.depth and not options.complete:
            self._open()
        self._widen(options.depth)
        if not self.is_proven:
            self._improve(self._up_to(options.depth), math.inf)
        if self.best and self.best.has_idle_split and not options.complete:
            with suppress(OutOfTime):
                self._tidy(self.best)

    def _build(self, start: Answer | None) -> None:
        """All but the cover relation, which each solve adds to a copy."""
        options = self._options
        free = options.add_constraints is not None
        model, v = build(self._sat, self._instance, options.depth, options.complete, free)
        if options.add_constraints is not None:
            options.add_constraints(model, v)
            if model.has_objective() or model.proto.assumptions:
                raise ValueError(
                    "add_constraints set an objective or assumptions, but the fit minimises "
                    "errors. Post only constraints."
                )
        if start:
            start.hint(model, v)
        self._base, self._v = model, v

    def _cover(self, model: Any) -> Cover:
        return Cover(self._sat, model, self._instance, self._v, self.budget.poll)

    def _up_to(self, depth: int) -> Any:
        model = self._base.clone()
        self._cover(model).post(depth, splits_pure=not self._is_plain)
        return model

    def _open(self) -> None:
        """Shallow trees come at once, where the whole model may take long to yield any."""
        depth = min(self._options.depth - 1, _OPENING_DEPTH)
        self._improve(self._up_to(path_levels(self._instance, depth)), None)
        if self._options.depth > _OPENING_DEPTH + 1:
            self._widen(_OPENING_DEPTH + 1)

    def _widen(self, depth: int) -> None:
        """Solve over the choices of the best unconstrained trees, and then over more and more."""
        if self.is_proven or not (
            self._options.use_search and is_affordable(self._instance, depth)
        ):
            return
        outlook = Outlook(self._instance, depth, self.budget.poll)
        proves = depth == self._options.depth
        for cap in islice(outlook.caps(), None if proves else _OPENING_ROUNDS):
            cap = min(cap, self.best.errors - 1) if self.best else cap
            model, beyond = self._base.clone(), outlook.beyond(cap)
            model.add_bool_and([~each for each in self._v.is_split[2**depth - 1 :]])
            self._cover(model).post_only(outlook.offers(cap))
            self._improve(model, beyond if proves else None)
            if self.is_proven or (self.best and self.best.errors <= beyond):
                return

    def _search(self) -> Answer:
        """Its bound holds under any constraint, which can only take trees away."""
        search_options, instance = self._search_options, self._instance
        if search_options.time_limit is not None:
            search_options = replace(search_options, time_limit=self.budget.after(_SEARCH_SHARE))
        problem = Problem(self._options.depth, instance.min_leaf)
        try:
            nodes, result = search.solve(instance.bits, problem, search_options)
        except search.Interrupted as stop:
            nodes, result = stop.solution
        start = Answer.of_search(nodes, instance)
        self.details |= {"search_objective": result.objective, "search_bound": result.lower_bound}
        self.engine, self.subtrees = (result.backend, result.kernels), result.subtrees
        self._offer(start if self._is_plain else None, result.lower_bound)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        return start

    def _improve(self, model: Any, beyond: float | None) -> None:
        """Seek a better tree. Those that the model lacks make `beyond` errors or more, if known."""
        if self.is_proven:
            return
        sat, solver, offer, v = self._sat, self._solver(), self._offer, self._v
        worst = self.best.errors - 1 if self.best else self._instance.bits.n_rows
        model.add_linear_constraint(v.errors[0], self.bound, worst)
        model.minimize(v.errors[0])
        self.details["n_variables"] = len(model.proto.variables)
        self.details["n_constraints"] = len(model.proto.constraints)

        class Listener(sat.CpSolverSolutionCallback):  # type: ignore[name-defined]
            def on_solution_callback(self) -> None:
                offer(Answer.of_solver(self, v))

        if beyond is None:
            solver.parameters.max_deterministic_time = _SIDE_WORK
        else:
            solver.best_bound_callback = lambda bound: offer(None, min(bound, beyond, worst + 1))

        def call() -> Any:
            status = solver.solve(model, Listener())
            self.details["n_conflicts"] += solver.num_conflicts
            return status

        status = self.budget.call(call, solver.stop_search)
        if status == sat.MODEL_INVALID:
            raise ValueError(f"CP-SAT refuses the model. Check add_constraints: {model.validate()}")
        if status in (sat.OPTIMAL, sat.FEASIBLE):
            offer(Answer.of_solver(solver, v))
        if beyond is None:
            return
        if status not in (sat.OPTIMAL, sat.INFEASIBLE):
            raise RuntimeError(f"CP-SAT ended with the status {solver.status_name(status)}.")
        if self.best is None and beyond == math.inf:
            raise InfeasibleError(
                f"No tree meets the constraints, among {_scope(self._instance, self._options)}. "
                "Relax them, or change max_depth, min_samples_leaf or max_thresholds."
            )
        offer(None, min(beyond, self.best.errors) if self.best else beyond)

    def _tidy(self, best: Answer) -> None:
        """Drop as many of the tree's splits as its errors and the side constraints allow."""
        model, v, splits = self._base.clone(), self._v, best.splits
        self._cover(model).post_only(
            Offer(node, tuple(splits[a] for a, _ in path_to(node)), [splits[node]])
            for node in sorted(splits)
        )
        model.add_bool_and([~v.is_split[node] for node in v.decision_nodes if node not in splits])
        model.add(v.errors[0] == best.errors)
        model.minimize(sum(v.is_split))
        best.hint(model, v)
        solver = self._solver()
        solver.parameters.max_deterministic_time = _SIDE_WORK
        status = self.budget.call(lambda: solver.solve(model), solver.stop_search)
        if status in (self._sat.OPTIMAL, self._sat.FEASIBLE):
            self.best = Answer.of_solver(solver, v)

    def _solver(self) -> Any:
        solver = self._sat.CpSolver()
        settings = solver.parameters
        settings.num_workers = effective_n_jobs(self._search_options.n_jobs or -1)
        settings.catch_sigint_signal = False
        # The linear relaxation bounds nothing here, and simplifying takes longer than it saves.
        settings.linearization_level = 0
        settings.cp_model_presolve = settings.use_sat_inprocessing = False
        settings.cp_model_probing_level = settings.symmetry_level = 0
        settings.search_branching = self._sat.PARTIAL_FIXED_SEARCH
        return solver

    def _offer(self, answer: Answer | None, bound: float = 0) -> None:
        with self._lock:
            if answer and (self.best is None or answer.errors < self.best.errors):
                self.best = answer
            if math.isfinite(bound):
                self.bound = max(self.bound, math.ceil(bound - 1e-6))
            if self.best:
                self.bound = min(self.bound, self.best.errors)
                self.budget.record(self.best.errors, self.bound)


def _scope(instance: Instance, options: Options) -> str:
    if options.complete:
        words = f"all complete trees of depth {options.depth}"
    else:
        words = f"all trees of depth at most {options.depth}"
    if instance.min_leaf > 1:
        words += f", at least {instance.min_leaf:,} rows a leaf"
    if options.add_constraints is not None:
        words += ", that meet the added constraints"
    words += f", over {counted(len(instance.tests), 'test')}"
    return f"{words} ({instance.words})" if instance.words else words
