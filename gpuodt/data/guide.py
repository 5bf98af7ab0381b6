"""What the data layer needs to know of an objective."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Answers, Bitsets


class Guide(NamedTuple):
    """What cuts are chosen to predict: class numbers, or else real values."""

    classes: NDArray[np.uint8] | None  # [rows], from 0
    values: NDArray[np.float64] | None  # [rows, outputs], scored by squared error
    weights: NDArray[np.float64] | None  # [rows], all positive; None if they are equal


class Target(Protocol):
    @property
    def leaf_seconds(self) -> float:
        """A rough time to cost one leaf outside the kernels; 0 if the kernels do it."""

    @property
    def guide(self) -> Guide: ...

    def pack(self, answers: Answers, n_tests: int) -> Bitsets:
        """Lay out the rows' answers, which come as `bitsets.pack` takes them."""
