"""Match the names that a user or a model asks for to those in a header."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from gpuodt.data.notation import folded, tidy


def find(name: str, names: Sequence[str], what: str = "column") -> str:
    """The one of `names` that is meant. Letter case and spaces count only to settle a choice."""
    for spelling in (str, tidy, folded):
        matches = [each for each in names if spelling(each) == spelling(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{name!r} could be any {what} of {listed(matches)}. Rename one.")
    by_spelling = {folded(each): each for each in names}
    close = difflib.get_close_matches(folded(name), by_spelling, n=1)
    hint = f" Did you mean {by_spelling[close[0]]!r}?" if close else ""
    raise ValueError(f"There is no {what} {name!r}.{hint} The {what}s are {listed(names)}.")


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name if len(name) <= 60 else name[:57] + "...") for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
