"""Every row's answers to some tests, a bit for each, as `bitsets.pack` takes them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data import threads
from gpuodt.data.bitsets import Answers, CodedAnswers
from gpuodt.data.features import Feature, Test
from gpuodt.data.schema import OTHER, is_missing

_CHUNK_ROWS = 1 << 15
_CODED_FROM = 1 << 18  # rows
_MOST_CODES = 256


def answers_to(features: dict[int, Feature], tests: list[Test], n_rows: int) -> Answers:
    """Coded if the table is long and that takes at most half the room, and otherwise packed."""
    if n_rows < _CODED_FROM:
        return pack_answers(features, tests, n_rows)
    places: dict[int, list[int]] = {}
    for at, test in enumerate(tests):
        places.setdefault(test.column, []).append(at)
    if not 0 < 16 * len(places) <= len(tests):
        return pack_answers(features, tests, n_rows)
    coders = [_Coder(features[column], tests, own) for column, own in places.items()]
    if any(len(coder.table) > _MOST_CODES for coder in coders):
        return pack_answers(features, tests, n_rows)
    codes = np.empty((n_rows, len(coders)), np.uint8)

    def fill(first: int) -> None:
        rows = slice(first, first + _CHUNK_ROWS)
        codes[rows] = np.array([coder.codes(rows) for coder in coders]).T

    threads.each(fill, range(0, n_rows, _CHUNK_ROWS), n_rows)
    return CodedAnswers(codes, [coder.table for coder in coders])


class _Coder:
    """Numbers a column's values, so that those of one number answer its tests alike.

    The numbers are the stretches between cuts, or the levels and OTHER, and then missing values.
    """

    def __init__(self, feature: Feature, tests: list[Test], places: list[int]) -> None:
        """`places` says which of the tests are the column's."""
        self._feature, values = feature, feature.values
        positions = sorted({tests[at].position for at in places} - {-1})
        if feature.column.kind != "category":
            self._limits = [feature.distinct[position] for position in positions]
            above = positions[-1] + 1 if positions else 0
            examples: list[Any] = [*self._limits, feature.distinct[above]]
        else:
            examples = [*range(len(feature.column.levels)), OTHER]
        if feature.column.has_missing:
            examples.append(values[is_missing(values).argmax()])
        sample = replace(feature, values=np.array(examples, values.dtype))
        answers = np.zeros((len(examples), -(-len(tests) // 64) * 64), np.bool_)
        for at in places:
            answers[:, at] = sample.answers(tests[at], slice(None))
        self.table = np.packbits(answers, axis=1, bitorder="little").view(np.uint64)

    def codes(self, rows: slice) -> NDArray[np.uint8]:
        feature, values = self._feature, np.ascontiguousarray(self._feature.values[rows])
        if feature.column.kind == "category":
            n_levels = len(feature.column.levels)
            return np.where(values < 0, n_levels, np.fmin(values, n_levels + 1)).astype(np.uint8)
        codes = np.zeros(len(values), np.uint8)
        with np.errstate(invalid="ignore"):
            for limit in self._limits:
                codes += (values > limit).view(np.uint8)
        if feature.column.has_missing:
            codes[is_missing(values)] = len(self.table) - 1
        return codes


def pack_answers(features: dict[int, Feature], tests: list[Test], n_rows: int) -> NDArray[np.uint8]:
    """Every row's answers, packed as `bitsets.pack` takes them."""
    n_bytes = -(-len(tests) // 64) * 8
    packed = np.empty((n_rows, n_bytes), np.uint8)

    def pack(share: int) -> None:
        # A byte per answer. Read as words, eight rows are shifted into place at once.
        answers = np.zeros((n_bytes * 8, min(_CHUNK_ROWS, -(-n_rows // 8) * 8)), np.bool_)
        words = answers.view(np.uint64).reshape(n_bytes, 8, answers.shape[1] // 8)
        for first in starts[share::n_shares]:
            rows, size = slice(first, first + _CHUNK_ROWS), min(_CHUNK_ROWS, n_rows - first)
            own = features if len(starts) == 1 else _chunks(features, tests, rows)
            for into, test in zip(answers, tests, strict=False):
                into[:size] = own[test.column].answers(test, slice(None))
            merged = words[:, 0].copy()
            for bit in range(1, 8):
                merged |= words[:, bit] << np.uint64(bit)
            packed[rows] = merged.view(np.uint8)[:, :size].T

    starts = range(0, n_rows, _CHUNK_ROWS)
    threads.each(pack, range(n_shares := threads.count(n_rows)), n_rows)
    return packed


def _chunks(features: dict[int, Feature], tests: list[Test], rows: slice) -> dict[int, Feature]:
    """Some rows of the columns that are tested, side by side in memory."""
    tested = (features[column] for column in {test.column for test in tests})
    return {f.number: replace(f, values=np.ascontiguousarray(f.values[rows])) for f in tested}
