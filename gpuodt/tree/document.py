"""The tree's part of a model file, as `docs/model-format.md` specifies it.

Every key is spelt out, here or by the outcome, so that no change to a class can alter the format.
Reading trusts nothing: thresholds and categories end up in exported SQL and Python.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from gpuodt.data.parsers import MARKS
from gpuodt.data.schema import DAY_ONE, Column, Condition, Schema
from gpuodt.data.text import IRREGULAR
from gpuodt.tree.fields import field, is_number, require, texts
from gpuodt.tree.outcomes import KINDS, Classes
from gpuodt.tree.structure import Tree

_OPERATORS = {
    "number": "<=",
    "datetime": "<=",
    "time": "<=",
    "category": "in",
    "boolean": "is true",
}
_CLOCK = r"\d\d:\d\d:\d\d(\.\d{6}|\.\d{9})?"
_TIMES = {"datetime": re.compile(rf"-?\d+-\d\d-\d\d {_CLOCK}"), "time": re.compile(_CLOCK)}
_EXAMPLES = {marks.example for marks in MARKS}
# A column's keys that are written only where they are true or not empty.
_OPTIONAL = {"ordered": bool, "has_other": bool, "spelling": str}


def tree_to_json(tree: Tree) -> dict[str, Any]:
    fields, arrays = tree.outcome.to_json()
    by_node = {key: array.tolist() for key, array in arrays.items()}
    nodes = []
    for node, (no, yes) in enumerate(tree.children.tolist()):
        condition = tree.conditions[node]
        split = condition and {"if": _condition_to_json(condition), "yes": yes, "no": no}
        nodes.append((split or {}) | {key: values[node] for key, values in by_node.items()})
    return {
        "named": tree.schema.named,
        "columns": [
            {
                "name": column.name,
                "kind": column.kind,
                "levels": list(column.levels),
                "has_missing": column.has_missing,
                "utc": column.utc,
            }
            | {key: getattr(column, key) for key in _OPTIONAL if getattr(column, key)}
            for column in tree.schema.columns
        ],
        **({"targets": list(tree.targets)} if tree.targets else {}),
        **fields,
        "nodes": nodes,
    }


def _condition_to_json(condition: Condition) -> dict[str, Any]:
    fields: dict[str, Any] = {"column": condition.column, "operator": condition.operator}
    if condition.operator == "<=":
        fields["threshold"] = condition.threshold
    if condition.operator == "in":
        fields["codes"] = list(condition.codes)
    return fields | {"missing": condition.missing}


def needs_version_3(tree: Tree) -> bool:
    """Whether a reader of version 2 could not predict with this tree as it was saved."""
    if isinstance(tree.outcome, Classes) and tree.outcome.adjusted is not None:
        return True
    thresholds = (each.threshold for each in tree.conditions if each is not None)
    return any(each.kind == "time" or each.spelling for each in tree.schema.columns) or any(
        isinstance(each, str) and len(each.partition(".")[2]) > 6 for each in thresholds
    )


def tree_from_json(fields: Any) -> Tree:
    """The inverse of `tree_to_json`. Raises a ValueError that says what is wrong."""
    columns = tuple(_column(each) for each in field(fields, "columns", list))
    require(len({each.name for each in columns}) == len(columns), "two columns have one name")
    kind = field(fields, "outcome", str) if "outcome" in fields else "classes"
    require(kind in KINDS, f"{kind!r} is not a known outcome")
    nodes = field(fields, "nodes", list)
    require(nodes, "the tree has no nodes")
    outcome = KINDS[kind].from_json(fields, nodes)

    conditions: list[Condition | None] = []
    children = []
    for number, node in enumerate(nodes):
        if "if" in node:
            conditions.append(_condition(field(node, "if", dict), columns))
            children.append((field(node, "no", int), field(node, "yes", int)))
            require(min(children[-1]) > number, f"node {number} comes after a child of its own")
        else:
            conditions.append(None)
            children.append((-1, -1))
    reached = sorted(child for pair in children for child in pair if child >= 0)
    require(reached == list(range(1, len(nodes))), "the nodes do not form one tree")

    tree = Tree(Schema(columns, field(fields, "named", bool)), conditions, children, outcome)
    if "targets" in fields:
        tree.targets = tuple(texts(fields, "targets"))
    splits = tree.children[:, 0] >= 0
    for name, totals in outcome.totals().items():
        require(
            np.allclose(totals[tree.children[splits]].sum(axis=1), totals[splits], 1e-9, 0),
            f"a node's {name} are not the sum of its children's",
        )
    return tree


def _column(fields: Any) -> Column:
    name, kind = field(fields, "name", str), field(fields, "kind", str)
    levels = tuple(field(fields, "levels", list))
    require(kind in _OPERATORS, f"column {name!r} is of the unknown kind {kind!r}")
    require(
        (all(isinstance(level, str) for level in levels) or all(map(is_number, levels)))
        and len(set(levels)) == len(levels),
        f"the levels of column {name!r} are not distinct texts or distinct numbers",
    )
    optional = {key: field(fields, key, of) for key, of in _OPTIONAL.items() if key in fields}
    has_missing, utc = field(fields, "has_missing", bool), field(fields, "utc", bool)
    column = Column(name, kind, levels, has_missing, utc, **optional)
    require(kind == "category" or not column.ordered, f"column {name!r} has no levels to order")
    require(
        kind != "number"
        or not column.spelling
        or column.spelling.removeprefix(IRREGULAR).removesuffix("%") in _EXAMPLES,
        f"column {name!r} has the unknown spelling {column.spelling!r}",
    )
    return column


def _condition(fields: Any, columns: tuple[Column, ...]) -> Condition:
    number, operator = field(fields, "column", int), field(fields, "operator", str)
    require(0 <= number < len(columns), f"there is no column {number}")
    column, missing = columns[number], field(fields, "missing", bool)
    require(
        operator == _OPERATORS[column.kind] or (operator == "is missing" and missing),
        f"{operator!r} does not apply to column {column.name!r}",
    )
    threshold, codes = None, []
    if operator == "in":
        codes = field(fields, "codes", list)
        require(
            codes and all(type(code) is int and 0 <= code < len(column.levels) for code in codes),
            f"a condition lists a level that column {column.name!r} lacks",
        )
    elif operator == "<=" and column.kind in _TIMES:
        threshold = field(fields, "threshold", str)
        require(_TIMES[column.kind].fullmatch(threshold), f"{threshold!r} is not a time")
        # This raises for a day that no calendar has, or an hour that no clock has.
        np.datetime64(DAY_ONE * (column.kind == "time") + threshold.partition(".")[0], "s")
    elif operator == "<=":
        threshold = field(fields, "threshold", int, float)
        require(is_number(threshold), "a threshold is not finite")
    return Condition(number, operator, threshold, tuple(codes), missing)
