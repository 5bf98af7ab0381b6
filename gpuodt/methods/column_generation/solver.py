"""The whole method: sample candidates, generate columns, and read off the best tree."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from gpuodt.data.features import Test
from gpuodt.methods.column_generation import candidates
from gpuodt.methods.column_generation.candidates import Path
from gpuodt.methods.column_generation.cart import Sampler, full_cart
from gpuodt.methods.column_generation.cp_sat import cp_model
from gpuodt.methods.column_generation.cuts import Separator
from gpuodt.methods.column_generation.master import Master
from gpuodt.methods.column_generation.options import TOLERANCE, USER, Options
from gpuodt.methods.column_generation.pricing import Enumeration, random_paths
from gpuodt.methods.column_generation.problem import Problem
from gpuodt.methods.column_generation.subproblems import Subproblems
from gpuodt.methods.column_generation.training import Splits, Training
from gpuodt.methods.ending import Ending
from gpuodt.methods.extras import solver_module
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.options import SearchOptions
from gpuodt.search.result import Result
from gpuodt.tree import Tree

_CANDIDATE_ROWS, _INITIAL_ROWS = 0.7, 0.8
# The shares of the time limit at which each stage ends. Setting up takes a third in all.
_SAMPLING_ENDS, _INITIALISATION_ENDS, _BRANCHING_STARTS = 0.24, 0.32, 0.8
_CUT_EVERY = 10


def solve(X: Any, y: Any, options: Options, search_options: SearchOptions) -> tuple[Tree, Result]:
    """After Ctrl-C this returns the best tree so far, with the status "interrupted"."""
    solver_module("highspy", USER)
    if options.pricing != "enumeration" or options.cuts == "generated":
        cp_model()
    budget = Budget(search_options)
    run = _Run(Training.read(X, y), options, budget)
    return run.conclude(Ending(budget, run.generate))


class _Run:
    def __init__(self, data: Training, options: Options, budget: Budget) -> None:
        self.data, self.options, self.budget = data, options, budget
        self.rng = np.random.default_rng(options.seed)
        self.cart = Splits()
        if options.depth and data.features:
            self.cart = full_cart(data, options.depth, lambda: budget.left() <= 0)
        self.splits, self.errors = self.cart, data.errors(self.cart)
        self.cart_errors, self.bound = self.errors, 0
        self.lp_bound: float | None = None
        self.lists: list[list[Test]] = []
        self.master: Master | None = None
        self.separator: Separator | None = None
        self.iterations = self.n_sampled = 0

    def generate(self) -> None:
        options, budget = self.options, self.budget
        if not self.cart:
            # No split is allowed, possible or needed.
            self.bound = self.errors
            return
        budget.record(self.errors, self.bound)
        self.lists = candidates.choose(self.cart, [], options.depth)
        if not self.errors:
            return
        master = self.master = self._set_up()
        if options.integer_master == "recursion":
            self._relax(master)
            return
        closed = False
        with suppress(OutOfTime), budget.until(_BRANCHING_STARTS * budget.time_limit):
            self._relax(master)
            closed = True
        if self.errors > self.bound:
            picks, finished = master.solve_integer()
            if picks is not None:
                splits = master.problem.splits(picks)
                self._offer(splits, self.data.errors(splits))
            if not (closed and finished):
                raise OutOfTime

    def _set_up(self) -> Master:
        options, budget, depth = self.options, self.budget, self.options.depth
        samples, starts = [], []
        sampling_ends = _SAMPLING_ENDS * budget.time_limit
        with suppress(OutOfTime), budget.until(_INITIALISATION_ENDS * budget.time_limit):
            with budget.until(sampling_ends):
                sampler = Sampler(self.data, depth, budget.poll)
                with suppress(OutOfTime):
                    for _ in range(options.n_subsamples):
                        samples.append(sampler.grow(_CANDIDATE_ROWS, self.rng))
            for _ in range(options.n_initial_trees):
                starts.append(sampler.grow(_INITIAL_ROWS, self.rng))
        self.lists, self.n_sampled = candidates.choose(self.cart, samples, depth), len(samples)
        budget.poll()
        master = Master(Problem(self.data, self.lists, options.preprocess), budget)
        # CART's tree, padded to full depth, keeps the master feasible under every cut.
        master.add_paths(Path(leaf, (0,) * depth) for leaf in range(2**depth))
        master.add_paths(candidates.initial_paths(self.lists, starts, depth))
        self._take_best(master)
        return master

    def _relax(self, master: Master) -> None:
        """Price and separate until neither finds anything, or the tree meets the bound."""
        options, problem = self.options, master.problem
        separator = self.separator = Separator(master, options.cuts, self.budget)
        exact = (
            Enumeration(problem, self.budget)
            if options.pricing == "enumeration"
            else Subproblems(problem, self.budget, merged=options.pricing == "merged")
        )
        if isinstance(exact, Enumeration) and options.add_best_tree:
            master.add_paths(exact.best_tree())
            self._take_best(master)
        while self.errors > self.bound:
            self.iterations += 1
            master.solve()
            if self.iterations % _CUT_EVERY == 0:
                separator.separate()
            paths = master.improving(random_paths(problem, options.n_random_paths, self.rng))
            if not paths:
                paths, slack = exact.price(master)
            if paths:
                master.add_paths(paths)
                self._take_best(master)
                continue
            self.lp_bound = problem.n_rows - master.value
            most_correct = math.floor(master.duals.offset + slack + TOLERANCE)
            self.bound = max(self.bound, problem.n_rows - most_correct)
            self.budget.record(self.errors, self.bound)
            if self.errors > self.bound and not separator.separate():
                return

    def _take_best(self, master: Master) -> None:
        self.budget.work = len(master.paths)
        errors = self.data.n_rows - master.pool.correct
        if self.options.integer_master == "recursion" and errors < self.errors:
            self._offer(master.problem.splits(master.pool.picks()), errors)

    def _offer(self, splits: Splits, errors: int) -> None:
        if errors < self.errors:
            self.splits, self.errors = splits, errors
            self.budget.record(errors, self.bound)

    def conclude(self, ending: Ending) -> tuple[Tree, Result]:
        tree, master = self.data.tree(self.splits), self.master
        errors = self.data.n_rows - int(tree.counts[tree.children[:, 0] < 0].max(axis=1).sum())
        tests = {test for tests in self.lists for test in tests}
        conditions = {test: self.data.condition(test) for test in tests}
        scope = f"all trees of depth at most {self.options.depth}"
        if self.lists:
            scope += (
                " whose every split is in its node's list of candidates "
                f"({sum(map(len, self.lists)):,} in all)"
            )
        details = {
            "lp_bound": self.lp_bound,
            "cart_objective": float(self.cart_errors),
            "n_subsamples": self.n_sampled,
            "n_iterations": self.iterations,
            "n_paths": len(master.paths) if master else 0,
            "n_cuts": master.answers.shape[1] if master else 0,
            "n_generated_cuts": self.separator.n_generated if self.separator else 0,
            "candidates": [[conditions[test].to_dict() for test in each] for each in self.lists],
        }
        engine = "highs", f"{self.options.pricing} pricing"
        return tree, ending.result(errors, self.bound, scope, engine, details)
