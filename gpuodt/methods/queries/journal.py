"""What a listing has settled so far, and its checkpoint (`docs/checkpoint-format.md`)."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from gpuodt.methods.queries.subject import Subject
from gpuodt.objectives.leaves import Reals
from gpuodt.search import series
from gpuodt.search.checkpoint import Checkpoint
from gpuodt.search.driver import Driver
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.plan import Plan
from gpuodt.search.snapshot import Snapshot

Cut = tuple[float, Reals]  # a tree's value without the terms, and their amounts


@dataclass
class Progress:
    """How far one `Explorer` has come."""

    multipliers: list[float]
    step: float  # the next listing goes this far above `dual`
    dual: float = -math.inf
    is_priced: bool = False
    # Every feasible tree of no greater value has been offered, or one as good in its place.
    certified: float = -math.inf
    # The same holds up to `level` for the trees that begin with the splits in `done`.
    level: float = -math.inf
    done: list[list[int]] = field(default_factory=list)


class Journal:
    """Without a checkpoint it holds only the cuts."""

    def __init__(
        self, subject: Subject, problem: Problem, options: SearchOptions, driver: Driver
    ) -> None:
        self.cuts: list[Cut] = []  # of trees that were met; they price the next stage
        self.trees: dict[Plan, None] = {}  # every tree that was kept for a while
        self._progress: dict[str, Progress] = {}
        self._problem, self._options, self._budget = problem, options, driver.budget
        self._driver, self._saved = driver, ("", Snapshot())
        self._checkpoint = None
        if options.checkpoint:
            about = "listing", _fingerprint(subject, driver)
            self._checkpoint = Checkpoint(options.checkpoint, driver.space, problem, options, about)
            self._checkpoint.read(self._restore)

    @property
    def is_saved(self) -> bool:
        return self._checkpoint is not None

    def progress(self, fresh: Progress, *about: Any) -> Progress:
        """That of the explorer which these values and arrays describe."""
        if not self._checkpoint:
            return fresh
        parts = (e.tobytes() if isinstance(e, np.ndarray) else repr(e).encode() for e in about)
        return self._progress.setdefault(hashlib.sha256(b"/".join(parts)).hexdigest(), fresh)

    def watch(self, driver: Driver) -> None:
        """This driver's open work is saved from now on, and it takes up what was saved of it."""
        self._driver = driver
        if self._saved[0] and self._saved[0] == driver.space.fingerprint():
            driver.resume(self._saved[1])
            self._saved = "", Snapshot()

    def beside(self, driver: Driver, depth: int, leaves: int) -> Checkpoint | None:
        """The checkpoint of an ordinary search that the listing needs."""
        if not self._checkpoint:
            return None
        about = f"{driver.space.fingerprint()} {driver.space.prices.split} {depth} {leaves}"
        path = series.beside(self._checkpoint.path, about.encode())
        return Checkpoint(path, driver.space, self._problem, self._options)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save at intervals, at the end, and at each stop that comes between two steps."""
        if not self._checkpoint:
            yield
            return
        with self._checkpoint.at_intervals(self._budget, self._save):
            try:
                yield
            finally:
                if not self._budget.is_torn:
                    self._save()

    def _save(self) -> None:
        assert self._checkpoint
        fields = {
            "driver": self._driver.space.fingerprint(),
            "trees": [tree.hex() for tree in self.trees],
            "cuts": [[value, *amounts.tolist()] for value, amounts in self.cuts],
            "explorers": {key: asdict(progress) for key, progress in self._progress.items()},
        }
        self._checkpoint.write(self._driver, fields)

    def _restore(self, header: dict[str, Any], snapshot: Snapshot) -> None:
        self._saved = header["driver"], snapshot
        self.trees = dict.fromkeys(map(bytes.fromhex, header["trees"]))
        self.cuts = [(value, np.array(amounts)) for value, *amounts in header["cuts"]]
        self._progress = {key: Progress(**state) for key, state in header["explorers"].items()}


def _fingerprint(subject: Subject, driver: Driver) -> str:
    """Of the tests, the costs and the constraints with their columns, in any order of the rows."""
    needs, slots, metric = subject.requirements, subject.prepared.bits.slots, subject.metric
    assert slots is not None
    words = driver.space.fingerprint(), needs.describe(), needs.names, subject.column_of.tolist()
    score = metric and (metric.score, subject.positive)
    digest = hashlib.sha256(repr((words, score)).encode())
    by_row = [slots, *(groups.of_row for groups in needs.groups.values()), *needs.values.values()]
    rows = np.array(by_row + ([subject.labelled.numbers] if subject.labelled else []), np.int64)
    digest.update(rows[:, np.lexsort(rows)].tobytes())
    return digest.hexdigest()
