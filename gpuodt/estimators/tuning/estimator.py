"""The fit that the cross-validated estimators share."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, Self

from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators.fitting.constructor import with_parameters
from gpuodt.estimators.fitting.convergence import warn
from gpuodt.estimators.fitting.estimating import EstimatingTree
from gpuodt.estimators.fitting.optimal import SearchEstimator
from gpuodt.estimators.fitting.parameters import read_settings, refuse_unsaved
from gpuodt.estimators.tuning.folds import Folds
from gpuodt.estimators.tuning.grid import PLAIN, Grid
from gpuodt.estimators.tuning.trials import NoScore, shortfall, tabulate, unproven
from gpuodt.estimators.tuning.tuner import Tuner
from gpuodt.search.budget import Budget

_AFTER_CTRL_C = 1.0  # seconds for the tree on all rows


@with_parameters
class TunedTree(SearchEstimator):
    """A subclass names its plain estimator, and says what that is to minimise."""

    _: KW_ONLY
    cv: Any = 5
    scoring: Any = None
    min_samples_leaf: Any = "auto"
    max_thresholds: Any = "auto"
    shrinkage: Any = "auto"
    monotonic_cst: Any = None

    _plain: ClassVar[type[EstimatingTree]]

    def _objective_for(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """The objective, if it was left open and is not the plain estimator's own."""
        return {}

    def _estimates(self, objective: Any) -> bool:
        """As in `Grid.of`."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Choose the parameters, then fit with them on all rows.

        `groups` goes to the splitter. `sample_weight` weighs the rows in fits and scores alike.

        On Ctrl-C, once a fold has been scored, the best choice so far gets a second to be fitted on
        all rows. That model is kept, with the status "interrupted", and KeyboardInterrupt is
        raised.
        """
        refuse_unsaved(self)
        parameters = self.get_params(deep=False) | PLAIN
        del parameters["cv"], parameters["scoring"]
        fixed = self._objective_for(parameters)
        problem, options, *_ = read_settings(base := self._model(parameters, **fixed))
        folds = Folds(base, X, y, sample_weight, self.cv, groups)
        grid = Grid.of(self, folds, self._estimates(base.objective))
        model = partial(self._model, parameters | fixed | grid.searches[0])
        for search in grid.searches:
            read_settings(model(**search))
        for strength in grid.strengths:
            model(shrinkage=strength)._read_shrinkage()

        depths = [*range(1, problem.max_depth or 0), problem.max_depth]
        tuner = Tuner(model, folds, grid, self.scoring, budget := Budget(options))
        fits: list[tuple[Any, dict[str, Any]]] = []

        def fit_best(time_limit: float) -> None:
            results = tabulate(tuner.trials, grid, fixed)
            best = results["params"][self._best(results)]
            best = {"shrinkage": grid.strengths[0], **best, "time_limit": time_limit}
            fits.append((model(**best), results))
            tuner.fit_on_all(fits[-1][0], y, sample_weight)

        try:
            tuner.try_depths(depths)
            fit_best(tuner.share(1))
        except KeyboardInterrupt:
            if tuner.trials and not (fits and hasattr(fits[-1][0], "tree_")):
                with suppress(InfeasibleError, NoTreeFoundError, NoScore):
                    fit_best(_AFTER_CTRL_C)
            if fits and hasattr(fits[-1][0], "tree_"):
                self._keep(*fits[-1], "interrupted", budget)
            raise
        last, dropped = fits[-1][0].result_, [d for d in depths if d not in tuner.trials]
        statuses = [last.status, *["time_limit"] * len(dropped)]
        statuses += [trial.status for each in tuner.trials.values() for trial in unproven(each)]
        status = next((each for each in statuses if each != "optimal"), "optimal")
        self._keep(*fits[-1], status, budget)
        if status != "optimal":
            warn(shortfall(status, self.time_limit, dropped, tuner.trials, last), stacklevel=3)
        return self

    def _best(self, results: dict[str, Any]) -> int:
        best = int(results["rank_test_score"].argmin())
        if results["mean_test_score"][best] > -math.inf:
            return best
        message = f"No size has a tree in every fold that meets {self.constraints!r}"
        if results["all_optimal"].all():
            raise InfeasibleError(f"{message}. A fold has fewer rows than X. Loosen a constraint.")
        raise NoTreeFoundError(f"{message}, so far as the search got. Raise time_limit.")

    def _keep(self, model: Any, results: dict[str, Any], status: str, budget: Budget) -> None:
        best = self._best(results)
        self.cv_results_, self.best_params_ = results, results["params"][best]
        self.best_score_ = float(results["mean_test_score"][best])
        self.best_estimator_, model.time_limit = model, self.time_limit
        self._adopt(model.tree_, replace(model.result_, status=status, seconds=budget.seconds()))

    def _model(self, parameters: dict[str, Any], **changes: Any) -> Any:
        model = self._plain(**parameters | changes)
        if "_clock" in vars(self):
            model._clock = self._clock
        return model
