"""The tree as Python source that needs only the standard library."""

from __future__ import annotations

import datetime
import decimal
import math
from typing import Any

from gpuodt.data.notation import NO_VALUE
from gpuodt.data.parsers import Marks
from gpuodt.data.schema import Column, Condition, Schema
from gpuodt.data.series import as_text
from gpuodt.tree.exportable import check_exportable
from gpuodt.tree.labels import plain_label
from gpuodt.tree.outputs import choose_output
from gpuodt.tree.structure import Tree

_MAX_NESTING = 50  # Python stops at 100 levels of indentation
_PLAIN_TYPES = (str, bytes, bool, int, float, datetime.date, datetime.datetime, datetime.timedelta)

_HELPERS = {
    "is_missing": """
def is_missing(value):
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True
""",
    "at_most": """
def at_most(value, limit, missing):
    if is_missing(value):
        return missing
    number = int(value) if hasattr(value, "__index__") else float(value)
    return missing if number != number else number <= limit
""",
    "is_true": """
def is_true(value, missing):
    return missing if is_missing(value) else float(value) != 0
""",
    "one_of": """
def one_of(value, members, missing):
    if is_missing(value):
        return missing
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if not hasattr(value, "__index__") and hasattr(value, "is_integer"):
        value = int(value) if value.is_integer() else float(value)  # 3, 3.0 and "3" are one
    return str(value) in members
""",
    "not_after": """
def not_after(value, limit, missing):
    if is_missing(value):
        return missing
    value = getattr(value, "start_time", value)  # a period of pandas
    if hasattr(value, "astype") and not isinstance(value, str):  # NumPy's may hold nanoseconds
        floor = value.astype("datetime64[us]")
        value = (floor + int(floor < value)).item()
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime.fromisoformat(str(value))
    # Python refuses to compare a time that has a zone with one that has none, as the model does.
    return value <= datetime.datetime.fromisoformat(limit)
""",
    "not_later": """
def not_later(value, limit, missing):
    if is_missing(value):
        return missing
    return datetime.time.fromisoformat(str(value)) <= datetime.time.fromisoformat(limit)
""",
    "unmarked": f"""
def unmarked(value):
    if not isinstance(value, str):
        return value
    return None if value.strip().lower() in NO_VALUE else value.strip()


NO_VALUE = {NO_VALUE!a}
""",
    "as_number": """
def as_number(value, point):
    if not isinstance(value, str):
        return value
    digits = value.removesuffix("%").strip().replace("\\u2212", "-").replace(point, ".")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
""",
}


def to_python(tree: Tree, output: str = "prediction", label: Any = None) -> str:
    (predictions, noun), leaves = choose_output(tree, output, label), tree.leaves_below()
    helpers, modules = set(), set()
    # The noun may name a class, whose text must not end the docstring.
    noun = noun.replace("\\", "\\\\").replace('"', '\\"')
    row = "a mapping from column names to values" if tree.schema.named else "a sequence of values"
    lines = ["def predict(row):", f'    """The {noun} of one row, given as {row}."""']
    stack = [(0, 1)]
    while stack:
        node, level = stack.pop()
        indent, condition = "    " * level, tree.conditions[node]
        if condition is None:
            answer = plain_label(predictions[node])
            modules.add(type(answer).__module__)
            lines.append(f"{indent}return {_literal(answer)}")
            continue
        value, readers = _value(condition, tree.schema)
        helper, arguments = _call(value, condition, tree.schema.columns[condition.column])
        helpers |= {helper, "is_missing", *readers}
        no, yes = tree.children[node].tolist()
        # Nesting the smaller branch adds at most log2(leaves) further levels.
        negate = level >= _MAX_NESTING and leaves[no] < leaves[yes]
        lines.append(f"{indent}if {'not ' if negate else ''}{helper}({arguments}):")
        stack += [(yes, level), (no, level + 1)] if negate else [(no, level), (yes, level + 1)]

    if helpers & {"not_after", "not_later"}:
        modules.add("datetime")
    imports = "\n".join(f"import {module}" for module in sorted(modules - {"builtins"}))
    definitions = [source.strip() for name, source in _HELPERS.items() if name in helpers]
    return "\n\n\n".join(filter(None, [imports, "\n".join(lines), *definitions])) + "\n"


def _value(condition: Condition, schema: Schema) -> tuple[str, list[str]]:
    """The expression for the value that a condition asks about, and the helpers that it calls."""
    column = schema.columns[condition.column]
    check_exportable(condition, column, as_sql=False)
    value = f"row[{column.name if schema.named else condition.column!r}]"
    if not column.spelling:
        return value, []
    if column.kind != "number":
        return f"unmarked({value})", ["unmarked"]
    point = Marks.of(column.spelling).point
    return f"as_number(unmarked({value}), {point!r})", ["unmarked", "as_number"]


def _call(value: str, condition: Condition, column: Column) -> tuple[str, str]:
    """The helper that answers a condition, and its arguments."""
    missing = f"missing={condition.missing}"
    if condition.operator == "is missing":
        return "is_missing", value
    if condition.operator == "is true":
        return "is_true", f"{value}, {missing}"
    if condition.operator == "in":
        members = ", ".join(repr(as_text(member)) for member in condition.spellings(column))
        return "one_of", f"{value}, {{{members}}}, {missing}"
    if column.kind == "datetime":
        limit = f"{condition.threshold}{'+00:00' if column.utc else ''}"
        return "not_after", f"{value}, {limit!r}, {missing}"
    helper = "not_later" if column.kind == "time" else "at_most"
    return helper, f"{value}, {condition.threshold!r}, {missing}"


def _literal(label: Any) -> str:
    if isinstance(label, list):
        return f"[{', '.join(map(_literal, label))}]"
    if isinstance(label, float) and not math.isfinite(label):
        return f"float('{label}')"
    if isinstance(label, decimal.Decimal):
        return f"decimal.{label!r}"
    # A subclass, such as an enumeration, has a repr that only its own module could read.
    if type(label) in _PLAIN_TYPES:
        return repr(label)
    raise ValueError(f"The label {label!r} cannot be written as Python. Fit with text labels.")
