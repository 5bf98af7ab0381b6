"""`time <= cut` in SQL that means the same whether a database holds times as times or as text.

SQLite has no type for times, and its functions for them exist in no other database, which would
refuse the whole statement for naming one. So only comparisons, casts and SUBSTR are used.
"""

from __future__ import annotations

import numpy as np


def not_after(name: str, threshold: str, zoned: bool) -> str:
    """The test on the column whose quoted name is `name`. It is never true for NULL."""
    day, clock = str(np.datetime64(threshold, "us")).split("T")
    if zoned:
        # Only SQLite tells the number 1 from the text '1'.
        return (
            f"CASE WHEN 1 = '1' THEN {name} <= '{threshold}+00:00'\n"
            f"     ELSE {_zoned_text_not_after(name, day, clock)} END"
        )
    # With all six decimals, the cut sorts after every spelling of its own instant. The second
    # comparison is for text with a "T", which sorts after the whole day's text with a space.
    return f"({name} <= '{day} {clock}' OR {name} BETWEEN '{day}T00:00' AND '{day}T{clock}')"


def _zoned_text_not_after(name: str, day: str, clock: str) -> str:
    """For "YYYY-MM-DD HH:MM:SS.ffffff+HH:MM", where the offset may be "Z" or absent for UTC."""
    text = f"CAST({name} AS TEXT)"

    def two_digits(at: int) -> str:
        return f"CAST(SUBSTR({text}, {at}, 2) AS INTEGER)"

    # No offset reaches 24 hours, so the date alone settles all days but three.
    before, after = np.datetime64(day) - 1, np.datetime64(day) + 1
    hours = (
        f"CASE SUBSTR({text}, 1, 10) WHEN '{before}' THEN -24 WHEN '{day}' THEN 0 "
        f"WHEN '{after}' THEN 24\n"
        f"         ELSE CASE WHEN {text} < '{day}' THEN -99 ELSE 99 END END"
    )
    sign = f"CASE SUBSTR({text}, -6, 1) WHEN '+' THEN 1 WHEN '-' THEN -1 ELSE 0 END"
    minutes = (
        f"60 * ({hours}\n"
        f"       + {two_digits(12)}) + {two_digits(15)}\n"
        f"       - {sign}\n"
        f"       * (60 * {two_digits(-5)} + {two_digits(-2)})"
    )
    hour, minute, seconds = clock.split(":")
    # SQLite's cast reads the seconds and stops at the offset.
    return (
        f"CAST(SUBSTR({text}, 18) AS DOUBLE PRECISION) <= {seconds} - 60 * (\n"
        f"       {minutes} - {60 * int(hour) + int(minute)})"
    )
