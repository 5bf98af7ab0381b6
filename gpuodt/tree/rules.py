"""Each leaf's path as one rule, in which every column appears once."""

from __future__ import annotations

from typing import Any

from gpuodt.data.schema import Column, Condition
from gpuodt.tree.structure import Tree
from gpuodt.tree.wording import cut_in_words, is_prefix, set_in_words, shown

_Step = tuple[Condition, bool]  # and the path's answer to it


def rules(tree: Tree) -> dict[int, str]:
    """By leaf, in the order of `Tree.walk`."""
    found = {}
    path: list[Any] = []
    for node, depth, parent, answer in tree.walk():
        if depth:
            path[depth - 1 :] = [(tree.conditions[parent], answer)]
        if tree.conditions[node] is None:
            by_column: dict[int, list[_Step]] = {}
            for step in path:
                by_column.setdefault(step[0].column, []).append(step)
            parts = [_part(tree.schema.columns[at], steps) for at, steps in by_column.items()]
            if len(parts) > 1:
                parts = [f"({each})" if each.endswith(" or missing") else each for each in parts]
            found[node] = " and ".join(parts) or "all rows"
    return found


def _part(column: Column, steps: list[_Step]) -> str:
    name = shown(column.name)
    on_values = [step for step in steps if step[0].operator != "is missing"]
    if any(answer for each, answer in steps if each.operator == "is missing"):
        return f"{name} is missing"
    if not on_values:
        return f"{name} is not missing"
    if column.kind == "boolean":
        answers = {answer for _, answer in on_values}
        text = f"{name} is {str(answers.pop()).lower()}" if len(answers) == 1 else None
    elif column.kind == "category" and not all(is_prefix(each, column) for each, _ in on_values):
        text = _categories(name, column, on_values)
    else:
        text = _interval(name, column, on_values)
    if text is None:
        return f"{name} is missing"
    takes_missing = all(each.missing == answer for each, answer in steps)
    return f"{text} or missing" if takes_missing and column.has_missing else text


def _categories(name: str, column: Column, steps: list[_Step]) -> str | None:
    """None if no category is left."""
    excluded = {code for each, answer in steps if not answer for code in each.codes}
    required = [set(each.codes) for each, answer in steps if answer]
    codes = set.intersection(*required) - excluded if required else excluded
    members = set_in_words(column.levels[code] for code in sorted(codes))
    return f"{name} {'in' if required else 'not in'} {members}" if codes else None


def _interval(name: str, column: Column, steps: list[_Step]) -> str | None:
    """None if no value is left."""

    def place(condition: Condition) -> Any:
        return len(condition.codes) if column.ordered else condition.threshold

    low = max((each for each, answer in steps if not answer), key=place, default=None)
    high = min((each for each, answer in steps if answer), key=place, default=None)
    if low and high:
        text = f"{cut_in_words(low, column)} < {name} <= {cut_in_words(high, column)}"
        return text if place(low) < place(high) else None
    if high:
        return f"{name} <= {cut_in_words(high, column)}"
    return f"{name} > {cut_in_words(low, column)}" if low else None
