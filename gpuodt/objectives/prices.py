"""Errors plus a price per split, in whole numbers so that comparisons are exact."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

# These stand for "no such subtree", among 32-bit counts and among 64-bit ticks. Each exceeds any
# cost, and the sums of them that the search makes still fit.
ILLEGAL, ILLEGAL_TICKS = 2**29, 2**56
NO_BOUND = -(2**58)  # a lower bound that says nothing

_MAX_SPLITS = 2**24
_NO_PENALTY = Fraction(0)
_MAX_PRICE = 2**52  # ticks; no split gains as much


@dataclass(frozen=True)
class Prices:
    """A tree costs `error` per error and `split` per split."""

    error: int
    split: int
    penalty: Fraction  # the user's price of a split, in errors
    most_splits: int
    unit: float = 1.0  # the user's objective is `offset + unit * errors`
    offset: float = 0.0
    illegal: int = ILLEGAL  # errors
    least: int = 0  # the cost that no subtree falls below, or NO_BOUND
    # Where leaves are rounded, a split pays at least this, so that none is made for the rounding.
    rounding_price: int = 0
    repeatable: bool = True  # a leaf has the same errors each time that it is met

    @classmethod
    def of(cls, split_penalty: float, n_rows: int, unit: float = 1.0) -> Prices:
        """For errors that are counted."""
        if not split_penalty:
            return cls(1, 0, _NO_PENALTY, n_rows, unit)
        # The decimal as typed: ten splits at 0.1 are worth exactly one error.
        penalty = Fraction(str(min(split_penalty / unit, n_rows)))
        ratio = _small_equivalent(penalty)
        return cls(ratio.denominator, ratio.numerator, penalty, n_rows, unit)

    @classmethod
    def in_ticks(cls, split_penalty: float, tick: float, rounding_price: int) -> Prices:
        """For real costs, which are rounded to multiples of `tick`."""
        split = max(round(min(split_penalty / tick, _MAX_PRICE)), rounding_price)
        return cls(
            1, split, Fraction(split), 0, tick, illegal=ILLEGAL_TICKS, rounding_price=rounding_price
        )

    @property
    def rounds(self) -> bool:
        return self.illegal == ILLEGAL_TICKS

    def tolerance(self, splits: int, n_rows: int) -> float:
        """What rounding each row and each leaf can hide from the search, in the user's units."""
        return self.unit * (2 * n_rows + 2 * (splits + 1) * (self.rounding_price + 1))

    def cost(self, errors: int, splits: int) -> int:
        return errors * self.error + splits * self.split

    def objective(self, errors: int, splits: int) -> float:
        price, scale = self.penalty.as_integer_ratio()
        return self.offset + self.unit * ((int(errors) * scale + int(splits) * price) / scale)

    def as_objective(self, cost: int) -> tuple[float, float]:
        """The least and the greatest objective of a tree with this cost.

        They differ, slightly, only where the prices stand in for a penalty of many digits.
        """
        if cost < NO_BOUND // 2:
            return -math.inf, -math.inf
        low = high = float(cost)
        if self.split and self.most_splits:
            errors = Fraction(cost, self.error)
            drift = (self.penalty - Fraction(self.split, self.error)) * self.most_splits
            low, high = sorted((max(0.0, float(errors + drift)), float(errors)))
        return self.offset + self.unit * low, self.offset + self.unit * high


def _small_equivalent(penalty: Fraction) -> Fraction:
    """A fraction with a small denominator that ranks all trees as `penalty` does.

    Two trees change places only at ratios whose denominator is a number of splits. So any value
    between the two such ratios next to `penalty` will do, and their mediant is one.
    """
    near = penalty.limit_denominator(_MAX_SPLITS)
    if near == penalty:
        return near
    p, q = near.numerator, near.denominator
    side = 1 if penalty > near else -1
    # The neighbour r/s of p/q on that side has r*q - p*s == side, with the largest s allowed.
    s = -side * pow(p, -1, q) % q
    s += (_MAX_SPLITS - s) // q * q
    return Fraction(p + (side + p * s) // q, q + s)
