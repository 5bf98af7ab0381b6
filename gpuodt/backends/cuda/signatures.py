"""The kernels' parameters and structs, read from their declarations in `kernels/`.

CuPy checks none of them, so every launch is encoded against these.
"""

from __future__ import annotations

import operator
import re
from collections import UserDict, namedtuple
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends.cuda import sources
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.objectives.leaves import LEAST_SUM, POISSON, SQUARED

LEAF_NAMES = {LEAST_SUM: "least", SQUARED: "squared", POISSON: "poisson"}

_KERNEL = r"\bKERNEL\((\w+).*?\)\s+(\w+)\((.*?)\)"
_SCALARS = {"*": "u8", "int": "i4", "i64": "i8", "double": "f8"}


class Signature(NamedTuple):
    file: str
    threads: int  # per block
    parameters: tuple[str, ...]  # their types


def _declared(text: str, separator: str) -> dict[str, str]:
    """The type of each name in a list of parameters or fields. Any pointer's type is "*"."""
    found = re.findall(rf"(\w+)(?:<\w+>)?(\*?) (\w+)\s*{separator}", text + separator)
    return {name: pointer or kind for kind, pointer, name in found}


class _Kernels(UserDict[str, Signature]):
    """By name. The sources are read at first use, so a fit on the CPU never needs them."""

    def __init__(self) -> None:
        pass

    @cached_property
    def data(self) -> dict[str, Signature]:  # type: ignore[override]
        found = {}
        for file, code in sources.declarations().items():
            constants = dict(re.findall(r"constexpr int (\w+) = (\d+)", code))
            for threads, name, listed in re.findall(_KERNEL, code, re.S):
                parameters = tuple(_declared(listed, ",").values())
                found[name] = Signature(file, int(constants.get(threads, threads)), parameters)
        return found


KERNELS = _Kernels()


@cache
def _fields(struct: str) -> dict[str, str]:
    """They come before its first method."""
    code = "".join(sources.declarations().values())
    (listed,) = re.findall(rf"struct {struct} \{{(.*?)(?:DEVICE|\}})", code, re.S)
    return _declared(listed, ";")


def _struct(name: str) -> Any:
    named = cache(lambda: namedtuple(name, _fields(name)))
    return lambda *values: named()(*values)


# Each makes a named tuple for the struct of its name, or for any other with the same fields.
Data: Any = _struct("Data")
Parents: Any = _struct("Parents")
Channels: Any = _struct("Channels")
Table: Any = _struct("Table")
Rows: Any = _struct("Rows")
Lower: Any = _struct("Lower")
Scores: Any = _struct("Scores")
Statistics: Any = _struct("Statistics")
Leaf: Any = _struct("Leaf")
Matrix: Any = _struct("Matrix")
Ranked: Any = _struct("Ranked")
Sorted: Any = _struct("Sorted")
Groups: Any = _struct("Groups")
Axes: Any = _struct("Axes")
Cells: Any = _struct("Cells")
Pricing: Any = _struct("Pricing")


@cache
def layout(kind: str) -> np.dtype[Any]:
    """How C lays out a parameter of this type."""
    if kind in _SCALARS:
        return np.dtype(_SCALARS[kind])
    return np.dtype([(name, layout(field)) for name, field in _fields(kind).items()], align=True)


def encode(kernel: str, arguments: tuple[Any, ...], device: int) -> tuple[Any, ...]:
    """NumPy scalars, and structs as arrays of one element, which CuPy passes by value."""
    encoded = []
    for kind, argument in zip(KERNELS[kernel].parameters, arguments, strict=True):
        value = np.array([_plain(kind, argument, device)], layout(kind))
        encoded.append(value[0] if kind in _SCALARS else value)
    return tuple(encoded)


def _plain(kind: str, value: Any, device: int) -> Any:
    if kind in ("int", "i64"):
        return operator.index(value)  # NumPy refuses a Python int that is out of range
    if kind == "double":
        return float(value)
    if kind == "*":
        if not isinstance(value, Buffer):
            raise TypeError(f"A kernel takes a Buffer where it was given {value!r}.")
        if value.device not in (device, None):
            raise ValueError(f"A kernel on device {device} was given memory of {value.device}.")
        return value.address
    if getattr(value, "_fields", None) != layout(kind).names:
        raise TypeError(f"A kernel takes a {kind} where it was given {value!r}.")
    kinds = _fields(kind).values()
    return tuple(_plain(field, item, device) for field, item in zip(kinds, value, strict=True))
