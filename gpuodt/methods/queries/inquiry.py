"""One query from start to finish: its back ends, its clock and its result."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends import choose_backend
from gpuodt.backends.protocol import BackendError
from gpuodt.data.bitsets import pack_weighted
from gpuodt.methods.ending import Ending, Stopped
from gpuodt.methods.queries.below import SWEPT
from gpuodt.methods.queries.binding import bind
from gpuodt.methods.queries.branching import Branching
from gpuodt.methods.queries.collectors import Best, Collector, Relay
from gpuodt.methods.queries.joins import OutOfRoom
from gpuodt.methods.queries.journal import Journal
from gpuodt.methods.queries.labels import by_kinds, chooser
from gpuodt.methods.queries.listing import Listing
from gpuodt.methods.queries.meter import Meter
from gpuodt.methods.queries.parity import least_costs
from gpuodt.methods.queries.places import ByKind, Indices, Places, Pricer, Tally
from gpuodt.methods.queries.rules import Term
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.trees import Trees
from gpuodt.objectives.choices import Clipped
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.rewards import Rewards
from gpuodt.objectives.rounded import Rounded
from gpuodt.objectives.sums import TICK_BITS
from gpuodt.search import plan
from gpuodt.search.batch import block_seconds
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.driver import Driver
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import PRECISION, round_for
from gpuodt.search.progress import Standing
from gpuodt.search.result import Result, Solution, Step
from gpuodt.search.solver import new_run, open_driver

# A query whose sweeps take less is answered at once. Others work up from shallower trees.
_QUICK_SECONDS = 0.05
_GRACE_SECONDS = 0.25  # for the stumps, when the time ran out before them
_COARSEST_GRAIN = 1e-8  # as a share of the lone leaf's errors


class Size(NamedTuple):
    depth: int
    leaves: int  # 0 for no limit


Stage = Callable[[Size], None]


class Inquiry:
    """`stack` closes its back ends."""

    def __init__(
        self,
        subject: Subject,
        problem: Problem,
        options: SearchOptions,
        stack: ExitStack,
        rounded: Rounded | None = None,
        level: float = math.inf,
        parent: Inquiry | None = None,
    ) -> None:
        """`rounded` stands in for the subject's objective, with ticks that suit this `level`.

        An inquiry with a `parent` is over some of its tests, and shares its budget and journal.
        """
        self.subject, self.options, self._stack = subject, options, stack
        data = self._data = subject.prepared.bits
        deepest = min(data.n_tests, data.n_rows // problem.min_leaf - 1)
        leaves = min(problem.max_leaves or 0, data.n_rows // problem.min_leaf)
        depth = deepest if problem.max_depth is None else min(problem.max_depth, deepest)
        depth = min(depth, leaves - 1 if leaves else depth)
        self.size = Size(depth, 0 if leaves >> depth else leaves)
        self.rounded = rounded or round_for(subject.objective, data, problem)
        self._problem = replace(problem, max_depth=depth, objective=self.rounded.searched)
        self._n_classes = len(subject.labelled.classes) if subject.labelled else None
        self.budget: Budget = parent.budget if parent else Budget(options)
        budget = self.budget
        if not parent:
            stack.callback(budget.close)
            budget.standing = self._standing
        self._driver, _ = stack.enter_context(open_driver(data, self._problem, options, budget))
        self.n_tests, self._backend = data.n_tests, self._driver.space.backend
        self.journal: Journal = (
            parent.journal if parent else Journal(subject, problem, options, self._driver)
        )
        choose = chooser(self.rounded.objective, subject.labelled)
        self.base = Pricer(self._driver.space, self._n_classes, budget.memory.limit, choose=choose)
        self.rules = bind(subject, self._tally)
        # The errors of the lone leaf, with each label.
        self.leaf_errors = Places.root().read(self.base).errors[:, 1, 0, 0].astype(np.float64)
        self.meter = Meter(self.base, self.rules, len(self.leaf_errors))
        prices = self.base.prices
        self.range = float(np.abs(self.leaf_errors).max()) * prices.unit or 1.0
        # Values of real numbers that differ by less count as equal.
        share = min(32 * data.n_rows / 2**TICK_BITS, _COARSEST_GRAIN)
        self.rounding = min(share * self.range, max(PRECISION / 8 * level, self.range / 2**50))
        self.rounding += 1e-14 * abs(prices.offset)

        self.collectors: list[Collector] = []
        self.best: Best | None = None  # for the history and the progress line
        self.bound: Callable[[], float] = lambda: -math.inf
        self.status = "optimal"
        self._priced = stack.enter_context(ExitStack())  # closes the last listing's own back end
        self._last: tuple[bytes, Listing] | None = None
        self._subtrees, self._busiest = 0, self._driver.executor

    def run(self, stage: Stage, stage_on: Callable[[Inquiry], Stage] | None = None) -> None:
        """Answer the query for some shallower trees, and then for all. This sets `status`.

        With `stage_on`, which gives the stage for another inquiry, coarser cuts come first.
        """
        done: list[Size] = []

        def climb(inquiry: Inquiry, stage: Stage) -> None:
            with self.journal.saving():
                for size in [inquiry.size] if done else inquiry._stages():
                    stage(size)
                    done.append(size)

        def every_stage() -> None:
            self.recall(self.size)
            for columns in self.subject.prepared.rungs if stage_on else ():
                assert stage_on
                with self._on_rung(columns) as rung:
                    climb(rung, stage_on(rung))
            climb(self, stage)

        self.guard(every_stage)
        if not done and self.status == "time_limit" and self.size.depth > 1:
            self.budget.time_limit = self.budget.seconds() + _GRACE_SECONDS
            with suppress(OutOfTime, Stopped, OutOfRoom):
                stage(self._within(1))
            self._abandon()

    def guard(self, work: Callable[[], None]) -> None:
        """Do some work until it ends or is stopped. This sets `status`."""

        def to_the_end() -> str:
            self._driver.executor.connect()
            work()
            return "optimal"

        try:
            self.status = Ending(self.budget, to_the_end).status
        except OutOfRoom:
            self.status = "heuristic"
            message = "The search ran out of memory_limit before its proof, and keeps what it has."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        except BackendError as error:
            self.status = "error"
            warnings.warn(f"{error} The best tree so far is kept.", RuntimeWarning, stacklevel=2)
        finally:
            if self.status != "optimal":
                self._abandon()

    def offer(self, trees: Trees) -> None:
        if not len(trees.place):
            return
        for collector in self.collectors:
            collector.offer(trees)
            if self.journal.is_saved:
                self.journal.trees.update((tree.plan, None) for tree in collector.trees)
        last = self.budget.history[-1].objective if self.budget.history else math.inf
        if self.best and self.best.value < last:
            self.budget.record(self.best.value, min(self.best.value, self.bound()))

    def adopt(self, tree: plan.Plan) -> None:
        """Offer a tree that was found elsewhere, at what it costs here."""
        _, found, children = plan.as_arrays(plan.unfold(tree))
        zero = np.zeros(self.meter.size)
        listing = Listing(Branching(self._driver, self.base, self.meter, zero))
        for trees in listing.follow(found, children, relabel=False):
            self.offer(trees)

    def recall(self, size: Size) -> None:
        """Offer again the saved trees of up to this size, on which the saved progress rests."""
        for tree in list(self.journal.trees):
            depth, leaves = max(map(len, plan.unfold(tree))), plan.leaves(tree)
            if depth <= size.depth and leaves <= (size.leaves or leaves):
                self.adopt(tree)

    def listing(self, row_costs: Reals | None, multipliers: Reals) -> Listing:
        """For an objective with the terms at these prices. It serves until another is asked for."""
        key = multipliers.tobytes() + (b"" if row_costs is None else row_costs.tobytes())
        if self._last and self._last[0] == key and self._last[1].meter is self.meter:
            return self._last[1]
        self._last = None
        self.journal.watch(self._driver)
        self._priced.close()
        terms, problem = self.rules.terms, self._problem
        priced = [
            (u, term) for u, term in zip(multipliers, terms, strict=True) if u and term.signed
        ]
        driver, pricer = self._driver, self.base
        if row_costs is not None or priced:
            costs = self._row_costs() if row_costs is None else row_costs.copy()
            for multiplier, term in priced:
                costs[term.label] += multiplier * term.by_row
            penalty = problem.split_penalty if row_costs is None else 0.0
            problem = replace(problem, objective=Rewards(-costs.T), split_penalty=penalty)
            opened = open_driver(self._data, problem, self.options, self.budget)
            driver, _ = self._priced.enter_context(opened)
            self._priced.callback(self._release, driver)
            pricer = Pricer(
                driver.space, self._n_classes, self.budget.memory.limit, self._by_kind(costs)
            )
        rates = np.zeros(self.meter.size)
        rates[self.meter.terms] = multipliers * [not term.signed for term in terms]
        self.journal.watch(driver)
        self._last = key, Listing(Branching(driver, pricer, self.meter, rates / pricer.worth))
        return self._last[1]

    def parity_floor(self, term: Term) -> Callable[[Reals], Reals]:
        """From magnitudes of a disparity's amount to values that no tree within them is below."""
        if not self.base.has_labels:
            return lambda most: np.full(len(most), -np.inf)
        prices, floor = self.base.prices, least_costs(term, self._row_costs())
        return lambda most: floor(most) - prices.rounds * prices.unit * self._data.n_rows

    def slack(self, listing: Listing) -> float:
        """More than rounding can put between a tree's cost in this listing and its value."""
        pricer = listing.pricer
        slack = pricer.worth * listing.grain / 2 + 4e-15 * (self.range + abs(pricer.prices.offset))
        if pricer is not self.base:
            ticks = sum(each.prices.unit for each in (pricer, self.base) if each.prices.rounds)
            slack += 2 * self._data.n_rows * ticks
        return slack

    def search(self, listing: Listing, size: Size, share: float) -> tuple[Solution, bool]:
        """The ordinary search in a share of the time that is left, and whether Ctrl-C ended it."""
        driver, chore = listing.driver, self.budget.chore
        root = driver.space.node(driver.space.survey([()])[0], *size)
        run = new_run(driver, root, self.options, self.journal.beside(driver, *size))
        try:
            return run.solve(self.budget.after(share)), run.is_interrupted
        finally:
            self.budget.chore = chore

    def result(self, value: float, details: dict[str, Any]) -> Result:
        if self._last and self._last[1].driver is not self._driver:
            self._abandon()  # so that its work is counted
        bound = value if self.status == "optimal" else min(value, self.bound())
        cache, seconds = self._driver.cache, self.budget.seconds()
        result = Result(
            value,
            bound,
            self.status,
            "",
            self._backend.name,
            self._backend.kernels,
            seconds,
            (*self.budget.history, Step(seconds, value, bound)),
            self._subtrees + self._driver.executor.subtrees,
            cache.hits,
            cache.evictions,
            self.budget.memory.peak,
            details,
        )
        return self._busiest.describe(result)

    def _abandon(self) -> None:
        """Stop the kernels."""
        self._last = None
        self._priced.close()
        self._driver.abandon()

    def _row_costs(self) -> Reals:
        objective, labelled = self.rounded.objective, self.subject.labelled
        assert labelled
        return (
            objective.regrets().copy() if isinstance(objective, Clipped) else labelled.row_costs()
        )

    @cached_property
    def _by_kind(self) -> Callable[[Reals], ByKind | None]:
        return by_kinds(self.subject, self._tally)

    @contextmanager
    def _on_rung(self, columns: Indices) -> Iterator[Inquiry]:
        """The same inquiry over some of the tests. Its best trees are offered here."""
        with ExitStack() as stack:
            subject, options = self.subject.on_rung(columns), self.options
            rung = Inquiry(subject, self._problem, options, stack, self.rounded, parent=self)
            rung.collectors = [Relay(rung.meter, columns, self.adopt)]
            try:
                yield rung
            finally:
                rung._abandon()
                self._subtrees += rung._subtrees
                self._release(rung._driver)
                self.journal.watch(self._driver)

    def _standing(self) -> Standing:
        best = self.best.value if self.best else math.inf
        subtrees = self._subtrees + self._driver.executor.subtrees
        return Standing(best, min(best, self.bound()), None, subtrees)

    def _release(self, driver: Driver) -> None:
        self._subtrees += driver.executor.subtrees
        self._busiest = max(self._busiest, driver.executor, key=lambda each: each.subtrees)

    def _tally(self, kinds: NDArray[np.integer], n_kinds: int) -> Tally:
        data, options = pack_weighted(self._data, kinds, n_kinds, None), self.options
        name = options.backend if options.client is None else self._backend.name
        backend = choose_backend(name, data, 1, 0, options.n_jobs, options.devices)
        self._stack.callback(backend.close)
        return Tally(backend, data, self.budget.memory.limit)

    def _within(self, depth: int) -> Size:
        return Size(depth, 0 if self.size.leaves >> depth else self.size.leaves)

    def _stages(self) -> Iterator[Size]:
        depth, data = self.size.depth, self._data
        seconds = block_seconds(self._backend, data.n_tests, data.n_rows, min(max(depth, 1), SWEPT))
        shallower = 1 if depth > SWEPT or seconds > _QUICK_SECONDS else depth
        while shallower < depth:
            yield self._within(shallower)
            shallower += 1 if shallower < 6 else shallower
        yield self.size
