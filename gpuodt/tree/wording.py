"""The words for a node, shared by everything that people read."""

from __future__ import annotations

import numbers
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuodt.data.schema import Column, Condition

if TYPE_CHECKING:
    from gpuodt.tree.structure import Tree, Visit


class Caption(NamedTuple):
    visit: Visit
    title: str  # a split's question, or a leaf's prediction
    detail: str
    is_leaf: bool


def captions(tree: Tree, max_depth: int | None = None) -> list[Caption]:
    """Describe the nodes down to `max_depth`, in the order of `Tree.walk`."""
    if max_depth is not None and not (isinstance(max_depth, numbers.Integral) and max_depth >= 0):
        raise ValueError(f"max_depth must be None or a whole number from 0, not {max_depth!r}.")
    outcome, leaves = tree.outcome, tree.leaves_below()
    described = []
    for visit in tree.walk(max_depth):
        condition, detail = tree.conditions[visit.node], outcome.size(visit.node)
        if condition is None:
            title = outcome.title(visit.node)
            detail += ", " + outcome.quality(visit.node)
        else:
            title = question(condition, tree.schema.columns[condition.column])
            if visit.depth == max_depth:
                detail += f", {leaves[visit.node]:,} leaves not shown"
        described.append(Caption(visit, title, detail, condition is None))
    return described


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


def counted(number: Any, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def wrapped(text: str, width: int) -> list[str]:
    """Break a title into lines, keeping a comparison sign with its threshold."""
    # Titles are printable, so a NUL can stand in for the space that must not break.
    lines = textwrap.wrap(text.replace("<= ", "<=\0"), width, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
