"""The words for conditions, names and counts, shared by everything that people read."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from typing import Any

from gpuodt.data.schema import Column, Condition


def question(condition: Condition, column: Column) -> str:
    """The condition as a person would write it."""
    name = shown(column.name)
    if condition.operator == "is missing":
        return f"{name} is missing"
    if condition.operator == "is true":
        text = f"{name} is true"
    elif condition.operator == "in" and not is_prefix(condition, column):
        text = f"{name} in {set_in_words(condition.members(column))}"
    else:
        text = f"{name} <= {cut_in_words(condition, column)}"
    return f"{text} or missing" if condition.missing and column.has_missing else text


def is_prefix(condition: Condition, column: Column) -> bool:
    """Whether it lists the lowest of some ordered categories, and so reads as a cut."""
    return column.ordered and condition.codes == tuple(range(len(condition.codes)))


def cut_in_words(condition: Condition, column: Column) -> str:
    if column.kind == "category":
        return shown(condition.members(column)[-1])
    cut = str(condition.threshold)
    if column.kind == "datetime":
        return cut.removesuffix(" 00:00:00") + " UTC" * column.utc
    if column.kind == "time":
        return cut.removesuffix(":00")
    return cut.removesuffix(".0") + "%" * column.is_percentage


def set_in_words(members: Iterable[Any]) -> str:
    return "{" + ", ".join(shown(member, reserved=",{}") for member in members) + "}"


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
