"""How values are spelt in text, and which spellings of a word count as one."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

# In lower case. These mean "no value" only among numbers, booleans and times: as text, NA may be
# Namibia.
NO_VALUE = (
    *("", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "na", "n/a", "n.a.", "<na>", "nan"),
    *("-nan", "nat", "null", "none", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#name?"),
    *("#num!", "#null!", "#spill!", "#calc!"),
)

_INTERVAL = re.compile(r"([\[(])(-?[0-9]+)(\.0)?, (-?[0-9]+)(\.0)?([\])])")


@dataclass(frozen=True)
class Notation:
    """What is known of the spelling in advance. A column's own values settle the rest."""

    decimal: str | None = None
    thousands: str | None = None
    date_formats: Sequence[str] = ()
    missing: Sequence[str] = ()

    @property
    def point(self) -> str:
        return self.decimal or ("," if self.thousands == "." else ".")


def tidy(text: str) -> str:
    """Without the differences that cannot be seen: outer spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", text).strip()


def folded(text: str) -> str:
    return " ".join(tidy(text).casefold().split())


def equal_intervals(text: str) -> list[str]:
    """pandas prints one interval as (0, 10] or as (0.0, 10.0], by the type of its ends."""
    if not (found := _INTERVAL.fullmatch(text)):
        return []
    opening, low, _, high, _, closing = found.groups()
    return [f"{opening}{low}{tail}, {high}{tail}{closing}" for tail in ("", ".0")]
