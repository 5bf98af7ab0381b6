"""An estimator's `__init__`, written from its annotated attributes."""

from __future__ import annotations

import inspect
from dataclasses import field, make_dataclass
from typing import Any, TypeVar, dataclass_transform

Estimator = TypeVar("Estimator", bound=type)


@dataclass_transform(eq_default=False)
def with_parameters(cls: Estimator) -> Estimator:
    """Give `cls` the `__init__` of a dataclass: its public fields, then the parameters it inherits.

    The class itself must not be a dataclass. Dask identifies and copies one by its fields alone, so
    it would confuse two fits with equal parameters. The defaults stay on the class, where a pickle
    that predates a parameter finds them.
    """
    fields: dict[str, tuple[Any, Any]] = {}
    by_keyword = False
    for name, annotation in inspect.get_annotations(cls).items():
        by_keyword |= annotation == "KW_ONLY"
        if not name.startswith("_"):
            fields[name] = annotation, field(default=vars(cls)[name], kw_only=by_keyword)
    for name, each in inspect.signature(cls).parameters.items():
        inherited = field(default=each.default, kw_only=each.kind is each.KEYWORD_ONLY)
        fields.setdefault(name, (each.annotation, inherited))
    model = make_dataclass(cls.__name__, [(name, *rest) for name, rest in fields.items()])
    cls.__init__ = vars(model)["__init__"]  # type: ignore[misc]
    return cls
