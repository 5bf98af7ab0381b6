"""The kernels' parameters and structs, read from their declarations in `kernels/`.

CuPy checks none of them, so every launch is encoded against these.
"""

from __future__ import annotations

import re
import struct
from collections import UserDict, namedtuple
from collections.abc import Iterator
from functools import cache, cached_property
from operator import index
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends.cuda import sources
from gpuodt.backends.cuda.seam import NULL, Buffer
from gpuodt.objectives.leaves import LEAST_SUM, POISSON, SQUARED

LEAF_NAMES = {LEAST_SUM: "least", SQUARED: "squared", POISSON: "poisson"}

_KERNEL = r"\bKERNEL\((\w+).*?\)\s+(\w+)\((.*?)\)"
_SCALARS: dict[str, Any] = {"*": np.uint64, "int": np.int32, "i64": np.int64, "double": np.float64}
_FORMATS = {"*": "Q", "int": "i", "i64": "q", "double": "d"}


class Signature(NamedTuple):
    file: str
    threads: int  # per block
    parameters: tuple[str, ...]  # their types


class _NoChildren(NamedTuple):
    stumps: Buffer = NULL
    triples: int = 0
    first: int = 0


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
def _fields(name: str) -> dict[str, str]:
    """They come before its first method."""
    code = "".join(sources.declarations().values())
    (listed,) = re.findall(rf"struct {name} \{{(.*?)(?:DEVICE|\}})", code, re.S)
    return _declared(listed, ";")


def _struct(name: str) -> Any:
    named: Any = cache(lambda: namedtuple(name, _fields(name)))
    return lambda *values: named()._make(values)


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
Costs: Any = _struct("Costs")
Children: Any = _struct("Children")
Shared: Any = _struct("Shared")
Refinement: Any = _struct("Refinement")
Round: Any = _struct("Round")
Binned: Any = _struct("Binned")
Boxes: Any = _struct("Boxes")
Answers: Any = _struct("Answers")

NO_CHILDREN = _NoChildren()


@cache
def layout(kind: str) -> np.dtype[Any]:
    """How C lays out a parameter of this type."""
    if kind in _SCALARS:
        return np.dtype(_SCALARS[kind])
    return np.dtype([(name, layout(field)) for name, field in _fields(kind).items()], align=True)


Encoded = dict[int, tuple[str, Any, Any]]  # by a struct's `id`: its kind, itself and its bytes


def encode(kernel: str, arguments: tuple[Any, ...], device: int, known: Encoded) -> tuple[Any, ...]:
    """NumPy scalars, and structs as arrays of one element, which CuPy passes by value.

    The element is opaque, since CuPy asks for an array's interface, and NumPy would list its fields
    there in Python at every launch. Most structs serve many launches, so `known` keeps them.
    """
    encoded: list[Any] = []
    for kind, argument in zip(KERNELS.data[kernel].parameters, arguments, strict=True):
        if kind == "*":
            encoded.append(np.uint64(_address(argument, device)))
        elif kind in _SCALARS:
            # NumPy refuses a Python int that is out of range.
            encoded.append(_SCALARS[kind](argument if kind == "double" else index(argument)))
        else:
            if (found := known.get(id(argument))) is None or found[0] != kind:
                packer, opaque = _packer(kind)
                packed = np.frombuffer(packer.pack(*_flatten(kind, argument, device)), opaque)
                found = known[id(argument)] = kind, argument, packed
            encoded.append(found[2])
    return tuple(encoded)


def _address(buffer: Any, device: int) -> int:
    if not isinstance(buffer, Buffer):
        raise TypeError(f"A kernel takes a Buffer where it was given {buffer!r}.")
    if buffer.device != device and buffer.device is not None:
        raise ValueError(f"A kernel on device {device} was given memory of {buffer.device}.")
    return buffer.address


def _flatten(kind: str, value: Any, device: int) -> list[Any]:
    """A struct's numbers and addresses, with those of the structs within it."""
    names, nested = _shape(kind)
    if getattr(value, "_fields", None) != names:
        raise TypeError(f"A kernel takes a {kind} where it was given {value!r}.")
    flat = list(value)
    for at, field in nested:
        if field == "*":
            flat[at] = _address(flat[at], device)
        else:
            flat[at : at + 1] = _flatten(field, flat[at], device)
    return flat


@cache
def _shape(kind: str) -> tuple[tuple[str, ...], list[tuple[int, str]]]:
    """The names of the fields, and those that are no numbers, from the last."""
    fields = _fields(kind)
    kinds = reversed(list(enumerate(fields.values())))
    return tuple(fields), [(at, each) for at, each in kinds if each == "*" or each not in _SCALARS]


@cache
def _packer(kind: str) -> tuple[struct.Struct, np.dtype[np.void]]:
    text, size = "=", layout(kind).itemsize
    for offset, scalar in _scalars(kind, 0):
        text += f"{offset - struct.calcsize(text)}x{_FORMATS[scalar]}"
    return struct.Struct(f"{text}{size - struct.calcsize(text)}x"), np.dtype((np.void, size))


def _scalars(kind: str, offset: int) -> Iterator[tuple[int, str]]:
    if kind in _SCALARS:
        yield offset, kind
        return
    places: Any = layout(kind).fields
    for name, field in _fields(kind).items():
        yield from _scalars(field, offset + places[name][1])
