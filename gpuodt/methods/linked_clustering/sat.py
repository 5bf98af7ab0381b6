"""An incremental SAT solver that stops when it is told to."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.extras import solver_module
from gpuodt.methods.linked_clustering.points import Ints, Poll

# It heeds an interrupt at every decision. Glucose waits for a restart, which can be many seconds
# away, and PySAT cannot interrupt CaDiCaL. Neither was faster on these formulas.
BACKEND = "minisat22"
_POLL_SECONDS = 0.02


def pysat() -> Any:
    return solver_module("pysat.solvers", "ConstrainedTreeClustering")


class Sat:
    def __init__(self, poll: Poll) -> None:
        self._solver, self._poll = pysat().Solver(name=BACKEND), poll
        # On the main thread PySAT takes over SIGINT, and answers it by jumping out of the solver.
        self._thread = ThreadPoolExecutor(1, "gpuodt-sat")
        self.n_variables = self.n_clauses = 0

    def add(self, block: Ints) -> None:
        self._solver.append_formula(block.tolist())
        self.n_variables = max(self.n_variables, int(np.abs(block).max()))
        self.n_clauses += len(block)

    def prefer(self, literals: Ints) -> None:
        self._solver.set_phases(literals.tolist())

    @property
    def conflicts(self) -> int:
        return int(self._solver.accum_stats()["conflicts"])

    def solve(self, conflicts: int, assumptions: Sequence[int] = ()) -> bool | None:
        """None if so many conflicts did not settle it."""
        self._poll()
        self._solver.conf_budget(conflicts)
        call = self._thread.submit(self._solver.solve_limited, assumptions, expect_interrupt=True)
        while wait([call], _POLL_SECONDS).not_done:
            self._poll()
        return call.result()

    def truth(self, n_variables: int) -> NDArray[np.bool_]:
        """The last model, by variable."""
        model, truth = np.array(self._solver.get_model(), np.intp), np.zeros(n_variables + 1, bool)
        truth[model[model > 0]] = True
        return truth

    def core(self) -> list[int]:
        return list(self._solver.get_core() or ())

    def close(self) -> None:
        """Stop a call that is under way. The memory is freed behind it, on its own thread."""
        self._solver.interrupt()
        self._thread.submit(self._solver.delete)
        self._thread.shutdown()
