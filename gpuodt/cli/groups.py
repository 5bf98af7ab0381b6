"""Options in groups, which typer lacks: a command takes each group as one dataclass."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any, get_origin


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the `Annotated` fields of each dataclass parameter in that parameter's place."""
    shown: list[inspect.Parameter] = []
    groups: dict[str, tuple[Any, list[inspect.Parameter]]] = {}
    for name, each in inspect.signature(command, eval_str=True).parameters.items():
        if is_dataclass(each.annotation):
            fields = inspect.signature(each.annotation, eval_str=True).parameters.values()  # type: ignore[arg-type]
            options = [field for field in fields if get_origin(field.annotation) is Annotated]
            groups[name] = each.annotation, options
            shown += map(_for_typer, options)
        else:
            shown.append(each)

    @wraps(command)
    def run(**values: Any) -> None:
        for name, (group, options) in groups.items():
            given = {each.name: values.pop(each.name) for each in options}
            given |= {each.name: given[each.name] or () for each in options if each.default == ()}
            values[name] = group(**given)
        command(**values)

    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    return run


def _for_typer(field: inspect.Parameter) -> inspect.Parameter:
    if field.default == ():  # a repeatable option, which typer wants as a list or None
        annotation = Annotated[list[str] | None, *field.annotation.__metadata__]
        field = field.replace(annotation=annotation, default=None)
    return field.replace(kind=field.KEYWORD_ONLY)
