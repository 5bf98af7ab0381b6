"""The words for conditions, names and counts, shared by everything that people read."""

from __future__ import annotations

import math
import textwrap
from typing import Any

from gpuodt.data.schema import Column, Condition


def question(condition: Condition, column: Column) -> str:
    """The condition as a person would write it."""
    name = shown(column.name)
    if condition.operator == "is missing":
        return f"{name} is missing"
    if condition.operator == "is true":
        text = f"{name} is true"
    elif column.ordered and condition.codes == tuple(range(len(condition.codes))):
        text = f"{name} <= {shown(condition.members(column)[-1])}"
    elif condition.operator == "in":
        members = (shown(member, reserved=",{}") for member in condition.members(column))
        text = f"{name} in {{{', '.join(members)}}}"
    elif column.kind == "datetime":
        moment = str(condition.threshold).removesuffix(" 00:00:00")
        text = f"{name} <= {moment}{' UTC' if column.utc else ''}"
    elif column.kind == "time":
        text = f"{name} <= {str(condition.threshold).removesuffix(':00')}"
    else:
        unit = "%" if column.is_percentage else ""
        text = f"{name} <= {str(condition.threshold).removesuffix('.0')}{unit}"
    return f"{text} or missing" if condition.missing and column.has_missing else text


def shown(value: Any, reserved: str = "") -> str:
    """A name or value on one line: as it is, or quoted where that would hide something."""
    text = str(value)
    plain = text and text.isprintable() and text == text.strip() and not set(reserved) & set(text)
    return text if plain else repr(text)


def counted(number: Any, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def percent(share: float) -> str:
    """With two digits that tell it from none and from all, however near it lies to either."""
    nearest = min(share, 1 - share)
    decimals = max(-math.floor(math.log10(nearest)) - 1, 1) if nearest > 0 else 0
    return f"{share:.{min(decimals, 8)}%}"


def wrapped(text: str, width: int) -> list[str]:
    """Break a title into lines, keeping a comparison sign with its number."""
    # Titles are printable, so a NUL can stand in for the space that must not break.
    text = text.replace("<= ", "<=\0").replace(") = ", ")\0=\0")
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
