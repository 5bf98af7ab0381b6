"""Short thresholds that part two neighbouring values."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

_SECOND = 10**6
_TIME_STEPS = (86400 * _SECOND, 3600 * _SECOND, 60 * _SECOND, *(10**k for k in range(6, -1, -1)))


def short_threshold(low: Any, high: Any, whole: bool) -> int | float | str:
    """A short t with `low <= t < high`. `whole` says that the column holds only integers.

    It lies in the middle half of the interval where it can, so that neither value changes sides
    when it is rounded to float32 or printed.
    """
    if isinstance(low, np.datetime64):
        return _between_times(int(low.astype(np.int64)), int(high.astype(np.int64)))
    low, high = (value.item() if isinstance(value, np.generic) else value for value in (low, high))
    largest = sys.float_info.max
    if low == -math.inf:
        low = max(min(0, high - max(abs(high), 2)), -largest) if high < math.inf else -1
    if high == math.inf:
        high = min(low + max(abs(low), 2), largest)
    if low != high and not (whole and high - low < 2):
        number = _shortest_in_middle_half(low, high)
        if low <= number < high:
            return number
    return int(low) if whole and abs(low) < 2**63 else low


def _shortest_in_middle_half(low: float, high: float) -> int | float:
    """Ratios of integers keep this exact for adjacent floats and for integers past 2**53."""
    (a, p), (b, q) = low.as_integer_ratio(), high.as_integer_ratio()
    middle, slack, scale = 2 * (a * q + b * p), b * p - a * q, 4 * p * q
    step, parts = 10 ** len(str(int(max(abs(low), abs(high))))), 1
    while True:
        unit = step * scale
        count, rest = divmod(middle * parts, unit)
        if min(rest, unit - rest) <= slack * parts:
            break
        step, parts = (step // 10, 1) if step > 1 else (1, parts * 10)
    cut = step * (count + (2 * rest + count % 2 > unit))  # a half goes to the even side
    return cut // parts if cut % parts == 0 and abs(cut // parts) < 2**63 else cut / parts


def _between_times(low: int, high: int) -> str:
    middle = (low + high) // 2
    cuts = ((middle // step + up) * step for step in _TIME_STEPS for up in (0, 1))
    cut = next(cut for cut in cuts if low <= cut < high)
    return str(np.datetime64(cut, "us")).replace("T", " ").removesuffix(".000000")
