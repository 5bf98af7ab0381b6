"""What goes to the workers, and what comes back.

These are dataclasses because Dask takes tuples and lists apart in search of its own keys.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.guide import Guide
from gpuodt.objectives.protocol import Loss, Objective
from gpuodt.search.batch import BlockRequest
from gpuodt.search.cache import Entries, NodeBounds
from gpuodt.search.node import Node
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.snapshot import Snapshot


@dataclass(frozen=True)
class Given(Objective):
    """An objective whose loss is already made."""

    made: Loss
    ranked_guide: Guide | None  # only ranked rows ask for it

    @property
    def guide(self) -> Guide:
        assert self.ranked_guide
        return self.ranked_guide

    def loss(self, data: Bitsets, min_leaf: int) -> Loss:
        return self.made


@dataclass(frozen=True)
class Work:
    """What every task of a fit needs. Each worker gets it once."""

    data: Bitsets
    problem: Problem
    options: SearchOptions


@dataclass(frozen=True)
class Blocks:
    """Whole blocks. The answer is an `Entry` for each, so their tables stay on the worker."""

    requests: list[BlockRequest]


@dataclass(frozen=True)
class Part:
    """A range of the roots of one block. The answer is the back end's."""

    job: Any
    relaxed: bool


@dataclass(frozen=True)
class Subtree:
    """A node above the blocks. Its frame comes back as a snapshot, once done or out of time."""

    node: Node
    known: NodeBounds
    bound: int  # only cheaper trees are of use
    level: int
    strategy: str
    seconds: float
    entries: Entries  # what is known below the node


Task = Blocks | Part | Subtree


@dataclass(frozen=True)
class Notice:
    """How the tasks stand. Each notice replaces all before it, so none has to arrive."""

    serial: int = 0
    issued: int = 0  # a task with a number below this that is not in `bounds` is cancelled
    bounds: dict[int, int] | None = None
    recalls: bool = False  # subtrees are to come back early


@dataclass(frozen=True)
class Report:
    answer: Any
    snapshot: Snapshot  # what was learned on the way
    subtrees: int
    seconds: float
    backend: str
    kernels: str
    worker: str = ""


@dataclass(frozen=True)
class Failure:
    """The search itself raised. Whatever Dask raises is the cluster's failure instead."""

    error: Exception
    scale: float = 0.0  # after `TicksTooFine`: the objective's coarser ticks
