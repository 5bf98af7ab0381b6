"""Errors and warnings for values that were probably not meant as they would be read.

None of them changes how a value is read: they name the option that does.
"""

from __future__ import annotations

import re
import shlex
import unicodedata
import warnings

import numpy as np

from gpuodt.cli.names import listed
from gpuodt.data.notation import NO_VALUE, Notation
from gpuodt.data.schema import Column
from gpuodt.data.series import Series
from gpuodt.data.text import Doubt

_HELD = {"number": "numbers", "boolean": "true or false", "datetime": "dates", "time": "times"}
_GROUPED = re.compile(r"-?(0|[1-9]\d{0,2}(\.\d{3})?)")
_COMPARED = 1000  # the commonest categories, whose spellings are compared


def explained(doubt: Doubt, name: str, part: str = "Column") -> str:
    """The value, what is wrong with it, and the options that would have it read."""
    found = f"{part} {name!r} holds {doubt.value!r} in data row {doubt.row + 1:,}, {doubt}."
    return found + _advice(doubt)


def _advice(doubt: Doubt) -> str:
    if not doubt.fixes:
        return ""
    if not doubt.fixes[0].missing:
        return f" Pass {' or '.join(map(_as_options, doubt.fixes))}."
    advice = " Correct it" + " (or delete the row, if it holds units)" * (doubt.row == 0)
    if doubt.value.isprintable():
        advice += f", or pass --missing {shlex.quote(doubt.value)} if it means no value"
    return advice + "."


def _as_options(fix: Notation) -> str:
    given = [("decimal", fix.decimal), ("thousands", fix.thousands)]
    given += [("date-format", each) for each in fix.date_formats]
    return " ".join(f"--{option} {value!r}" for option, value in given if value)


def raise_or_warn(doubt: Doubt, name: str) -> None:
    """Of a training column that is about to be taken for categories."""
    found = explained(doubt, name)
    if doubt.sure:
        raise ValueError(f"{found} If it holds categories, pass --text {shlex.quote(name)}.")
    warnings.warn(f"{found} For now the column is read as categories.", stacklevel=1)


def not_as_fitted(doubt: Doubt, name: str, fitted: Column) -> ValueError:
    return ValueError(
        f"Column {name!r} holds {doubt.value!r} in data row {doubt.row + 1:,}, but held "
        f"{_HELD[fitted.kind]} when the tree was fitted: it is text {doubt}.{_advice(doubt)}"
    )


def check_points(text: Series, name: str, notation: Notation) -> None:
    """Beside 987, 1.234 may well be a thousand times larger than it reads."""
    cells = [str(cell) for cell in text.levels or ()]
    if notation.decimal or notation.thousands:
        return
    if not all(_GROUPED.fullmatch(cell) or cell.lower() in NO_VALUE for cell in cells):
        return
    dotted = min((cell for cell in cells if re.search(r"\.\d", cell)), default=None)
    plain = min((cell for cell in cells if re.fullmatch(r"-?\d{3}", cell)), default=None)
    if dotted and plain:
        warnings.warn(
            f"Column {name!r} holds {dotted} beside {plain}, and the point is read as a decimal "
            "mark. Pass --thousands '.' if it groups digits, or --decimal '.' if this is right.",
            stacklevel=1,
        )


def check_spellings(text: Series, name: str) -> None:
    levels = list(map(str, text.levels or ()))
    counts = np.bincount(text.values + 1, minlength=len(levels) + 1)[1:]
    commonest = np.argsort(-counts, kind="stable")[:_COMPARED].tolist()
    seen: dict[str, str] = {}
    for _, value in sorted((-counts[at], levels[at]) for at in commonest):
        letters = " ".join(unicodedata.normalize("NFKC", value).casefold().rstrip(".").split())
        first = seen.setdefault(letters, value)
        if first != value and len(value) > 1:
            warnings.warn(
                f"Column {name!r} holds both {first!r} and {value!r}, which count as different "
                "values. Correct the file if they are one.",
                stacklevel=1,
            )
            return


def check_unseen(name: str, unseen: list[str]) -> None:
    if unseen:
        warnings.warn(
            f"Column {name!r} holds values that the model does not know: {listed(unseen, 3)}. "
            "They answer no to every condition on it.",
            stacklevel=1,
        )
