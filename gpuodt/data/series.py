"""One column of any library's table, as NumPy arrays of one of the kinds."""

from __future__ import annotations

import datetime as dt
import math
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.schema import Kind, Level, is_missing

_EXACT_IN_FLOAT = 2**53
_FINE_UNITS = ("ns", "ps", "fs", "as")


class Series(NamedTuple):
    """Encoded as `schema` describes, but for categories: positions in `levels`, -1 if missing."""

    kind: Kind
    values: NDArray[Any]
    levels: list[Level] | None = None  # some may not occur
    utc: bool = False
    ordered: bool = False  # whether `levels` ascend; otherwise their order means nothing
    is_text: bool = False  # rather than declared categories, so that it may spell another kind
    spelling: str = ""  # as `Column.spelling`

    @property
    def missing(self) -> NDArray[np.bool_]:
        return is_missing(self.values) if self.levels is None else self.values < 0

    def distinct(self) -> tuple[NDArray[np.intp], list[Any]]:
        """Each row's position among the values that occur, or -1; and those values."""
        present, codes = ~self.missing, np.full(len(self.values), -1)
        found, codes[present] = np.unique(self.values[present], return_inverse=True)
        if self.levels is None:
            return codes, (found.astype(bool) if self.kind == "boolean" else found).tolist()
        return codes, [self.levels[at] for at in found]


def from_array(values: NDArray[Any], name: str) -> Series:
    if isinstance(values, np.ma.MaskedArray):
        series, masked = from_array(values.data, name), np.ma.getmaskarray(values)
        if series.kind in ("number", "boolean"):
            return _with_missing(series, masked)
        blank: Any = -1 if series.kind == "category" else np.datetime64("NaT", "us")
        return series._replace(values=np.where(masked, blank, series.values))
    kind = values.dtype.kind
    if kind in "biu":
        return Series("boolean" if kind == "b" else "number", values)
    if kind == "f":
        return Series("number", values if values.itemsize in (4, 8) else values.astype(np.float64))
    if kind == "M":
        return Series("datetime", _in_own_unit(values))
    if kind not in "OUST":
        raise _unsupported(name, str(values.dtype), is_duration=kind == "m")
    return from_distinct(*factorize(values, f"Column {name!r}"), name)


def from_pandas(column: Any, name: str) -> Series:
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, np.dtype | pd.SparseDtype):
        return from_array(column.to_numpy(), name)
    if isinstance(dtype, pd.CategoricalDtype):
        series = _category(column.cat.codes.to_numpy(), dtype.categories.tolist())
        return series._replace(ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.PeriodDtype):
        return from_pandas(column.dt.start_time, name)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_pandas(column.dt.tz_convert(None), name)._replace(utc=True)
    if isinstance(dtype, pd.ArrowDtype):
        import narwhals as nw
        import pyarrow as pa

        chunks = pa.table({"values": column})["values"]
        return from_narwhals(nw.from_native(chunks, series_only=True), name)
    if dtype.kind in "biuf":
        filled = column.to_numpy(dtype.numpy_dtype, na_value=0)
        return _with_missing(from_array(filled, name), column.isna().to_numpy())
    return from_distinct(*factorize(column, f"Column {name!r}"), name)


def from_narwhals(column: Any, name: str) -> Series:
    import narwhals as nw

    dtype = column.dtype
    if dtype.is_integer() or dtype == nw.Boolean:
        if dtype not in (nw.Int128, nw.UInt128):
            filled = column.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
            return _with_missing(from_array(filled, name), column.is_null().to_numpy())
    elif dtype.is_float() or dtype in (nw.Date, nw.Duration):
        return from_array(column.to_numpy(), name)
    elif dtype == nw.Datetime:
        if dtype.time_zone is None:
            return from_array(column.to_numpy(), name)
        in_utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return from_array(in_utc.to_numpy(), name)._replace(utc=True)
    elif dtype in (nw.Categorical, nw.Enum) and not column.implementation.is_polars():
        if nw.is_ordered_categorical(column):
            return from_pandas(column.to_arrow().to_pandas(), name)
        # Arrow's dictionaries may hold any type, which a cast to text would lose.
        return _category(*factorize(_objects(column.to_list()), f"Column {name!r}"))
    elif dtype in (nw.String, nw.Categorical, nw.Enum):
        text = column.cast(nw.String)
        if levels := text.drop_nulls().unique().to_list():
            codes = text.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
            is_text = dtype == nw.String
            return Series("category", codes.fill_null(-1).to_numpy(), levels, is_text=is_text)
    return from_array(_objects(column.to_list()), name)


def factorize(values: Any, what: str) -> tuple[NDArray[np.intp], list[Any]]:
    """Each row's position among the distinct values, or -1 where it is missing; and those."""
    import pandas as pd

    if isinstance(values, np.ndarray):
        values = values.astype(object, copy=False)
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise TypeError(
            f"{what} holds a collection ({error}), but each value of the argument must be a "
            "string, a number, a boolean or a time. Unpack it into columns."
        ) from error
    return codes, distinct.tolist()


def as_text(level: Any) -> str:
    """The spelling by which categories are matched: 3, 3.0 and "3" are one."""
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))
    return str(level)


def _objects(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def from_distinct(codes: NDArray[np.intp], distinct: list[Any], name: str) -> Series:
    """Find the kind of a column of Python objects."""
    types = set(map(type, distinct))

    def all_are(*classes: type) -> bool:
        return all(issubclass(each, classes) for each in types)

    if any(issubclass(each, dt.timedelta | np.timedelta64) for each in types):
        raise _unsupported(name, "timedelta", is_duration=True)
    if all_are(Real, Decimal, np.bool_):
        kind: Kind = "boolean" if types and all_are(bool, np.bool_) else "number"
        numbers = _numbers(distinct or [0], whole=all_are(Integral, np.bool_))
        return _with_missing(Series(kind, numbers[codes]), codes < 0)
    if all_are(dt.date, np.datetime64):
        return _times(codes, distinct, name)
    if any(issubclass(each, complex | np.complexfloating) for each in types):
        raise _unsupported(name, "complex")
    if types == {str}:
        return Series("category", codes, distinct, is_text=True)
    return _category(codes, [as_text(value) for value in distinct])._replace(is_text=True)


def _numbers(distinct: list[Any], whole: bool) -> NDArray[Any]:
    if whole:
        integers = [int(value) for value in distinct]
        fits = min(integers) >= -(2**63) and max(integers) < 2**63
        return np.array(integers, np.int64 if fits else object)
    rounded = np.array(distinct, np.float64)
    large = np.flatnonzero(np.abs(rounded) >= _EXACT_IN_FLOAT).tolist()
    if not (large := [at for at in large if isinstance(distinct[at], Integral)]):
        return rounded
    exact = rounded.astype(object)
    exact[large] = [int(distinct[at]) for at in large]
    return exact


def _with_missing(series: Series, missing: NDArray[np.bool_]) -> Series:
    if not missing.any():
        return series
    values = series.values
    exact = values.dtype.kind in "bf" or (
        values.dtype.kind in "iu" and max(-int(values.min()), values.max()) <= _EXACT_IN_FLOAT
    )
    values = values.astype(np.float64 if exact else object)
    values[missing] = np.nan
    return series._replace(values=values)


def _category(codes: NDArray[Any], levels: list[Any]) -> Series:
    if all(type(level) in (int, float) and math.isfinite(level) for level in levels):
        return Series("category", codes, levels)
    position: dict[Level, int] = {}
    merged = [position.setdefault(as_text(level), len(position)) for level in levels]
    if len(position) < len(levels):
        codes = np.array([*merged, -1])[codes]
    return Series("category", codes, list(position))


def _times(codes: NDArray[Any], distinct: list[Any], name: str) -> Series:
    """A column of times, from the distinct dates, datetimes or timestamps in it."""
    zoned = {getattr(time, "tzinfo", None) is not None for time in distinct}
    if len(zoned) > 1:
        raise ValueError(
            f"Column {name!r} mixes times with and without a time zone. Give all of them one."
        )
    utc = True in zoned
    if utc:
        distinct = [time.astimezone(dt.UTC).replace(tzinfo=None) for time in distinct]
    stamps = np.array([*distinct, None], "datetime64[us]")
    if any(getattr(time, "nanosecond", isinstance(time, np.datetime64)) for time in distinct):
        exact = [_in_own_unit(np.array([_as_numpy(time)])) for time in distinct]
        exact.append(stamps[-1:])
        # Nanoseconds reach only from 1678 to 2261.
        if (np.abs(stamps[:-1].view(np.int64)) >= 2**63 // 1000).any():
            exact = [_rounded_up(each, "us") for each in exact]
        stamps = np.concatenate(exact)
    return Series("datetime", stamps[codes], utc=utc)


def _as_numpy(time: Any) -> np.datetime64:
    return np.datetime64(getattr(time, "asm8", time))


def _in_own_unit(values: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """Microseconds, unless some value needs nanoseconds."""
    coarse = _rounded_up(values, "us")
    if np.datetime_data(values.dtype)[0] in _FINE_UNITS and (coarse > values).any():
        return _rounded_up(values, "ns")
    return coarse


def _rounded_up(values: NDArray[np.datetime64], unit: str) -> NDArray[np.datetime64]:
    floor = values.astype(f"datetime64[{unit}]", copy=False)
    if np.datetime_data(values.dtype)[0] in _FINE_UNITS:
        return floor + (floor < values).astype(f"timedelta64[{unit}]")
    return floor


def _unsupported(name: str, dtype: str, is_duration: bool = False) -> ValueError:
    if dtype.startswith("complex"):
        return ValueError(f"Complex data not supported: split column {name!r} into two.")
    advice = "a number of seconds or days" if is_duration else "numbers, text or times"
    return ValueError(f"Column {name!r} has the unsupported type {dtype}. Convert it to {advice}.")
