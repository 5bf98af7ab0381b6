"""The `expert` parameter: switches on the search, for experiments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuodt.search import bounds
from gpuodt.search.frames.binary import orders
from gpuodt.search.options import SearchOptions

_CHOICES: dict[str, tuple[Any, ...]] = {
    "value_order": orders.NAMES,
    "cache": (True, False),
    "pruning": (True, False),
    "block_depth": (1, 2, 3, 4),
}


def tuned(options: SearchOptions, expert: Any) -> SearchOptions:
    if expert is None:
        return options
    if not isinstance(expert, Mapping):
        raise ValueError(f"The 'expert' parameter must be a dict or None. Got {expert!r} instead.")
    for name, value in expert.items():
        if name not in _CHOICES:
            raise ValueError(f"expert has no switch {name!r}. It has {', '.join(_CHOICES)}.")
        if value not in _CHOICES[name]:
            raise ValueError(f"expert[{name!r}] must be one of {_CHOICES[name]}. Got {value!r}.")
    return replace(
        options,
        value_order=expert.get("value_order", options.value_order),
        block_depth=int(expert.get("block_depth", options.block_depth)),
        cache_entries=None if expert.get("cache", True) else 0,
        bounds_off=frozenset(() if expert.get("pruning", True) else bounds.NAMES),
    )
