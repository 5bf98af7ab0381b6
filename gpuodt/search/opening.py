"""Opens the search space that suits the data."""

from __future__ import annotations

from contextlib import ExitStack

from gpuodt.data.bitsets import Bitsets
from gpuodt.data.ranks import Ranks
from gpuodt.search.frames.binary.space import BinarySpace
from gpuodt.search.frames.protocol import Space
from gpuodt.search.frames.thresholds.space import ThresholdSpace
from gpuodt.search.options import Problem, SearchOptions


def open_space(data: Bitsets, problem: Problem, options: SearchOptions, stack: ExitStack) -> Space:
    """`stack` closes its back ends."""
    if isinstance(data, Ranks):
        return ThresholdSpace(data, problem, options, stack)
    return BinarySpace(data, problem, options, stack)
