"""The training rows as bitsets: what every back end counts on."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuodt.data import threads

MAX_ROWS = 2**28
MAX_TESTS = 4096
MAX_CLASSES = 256

# Merged rows need a segment per class and weight, and each segment ends in a part-filled word.
_MERGE_BELOW = 0.8
_ROWS_PER_SEGMENT = 128
_CHUNK_ROWS = 1 << 14
_CHUNK_WORDS = 1 << 18

# The rows to store: their numbers, their weights, and which are doomed.
_Stored = tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.bool_]]


class _Layout(NamedTuple):
    slots: NDArray[np.int32]  # the table's row for each bit
    marks: NDArray[np.uint64]  # the first column and the last
    start: NDArray[np.intp]  # each segment's first word
    used: NDArray[np.intp]  # each segment's 32 * class + log2(weight)


@dataclass(frozen=True)
class Bitsets:
    """One bit per stored row and column, 64 rows to a word, the lowest bit first.

    The words fall into segments. All rows of a segment have one class and one weight: a stored
    row of weight w stands for w equal rows of the table. Segments are ordered by class and are
    never empty. The bits that pad a segment's last word are zero in every column.

    Column 0 holds every stored row. Columns 1 to `n_tests` are the tests. The last column holds
    the doomed rows: those outvoted by rows that answer every test alike, so that their number is
    a floor under the errors of any tree.

    The literal `2 * column + answer` names the rows that give that answer to a column. Literal 1
    therefore holds for every row, and pads itemsets to one length.

    `pack_groups` makes another layout, for objectives other than counted errors: one segment of
    class 0 and weight 1, no doomed rows, and one stored row for all that answer every test alike.
    """

    columns: NDArray[np.uint64]  # [n_tests + 2, words], C order
    segment_start: NDArray[np.int32]  # [segments + 1], in words
    segment_class: NDArray[np.int32]  # [segments]
    segment_weight: NDArray[np.int32]  # [segments], a power of two
    n_classes: int
    n_rows: int  # rows of the table, which is the total weight
    source: NDArray[np.intp]  # [n_tests]: the caller's number for the test in column 1, 2, ...
    slots: NDArray[np.int32] | None = None  # from `pack_groups`: each table row's stored row
    # By the caller's number, a column of categories for each test of one, and otherwise -1.
    categories: NDArray[np.intp] | None = None

    @property
    def n_tests(self) -> int:
        return len(self.source)

    @property
    def n_words(self) -> int:
        return int(self.columns.shape[1])

    @cached_property
    def n_stored(self) -> int:
        return int(np.bitwise_count(self.columns[0]).sum())

    def count_distinct(self) -> int:
        """The rows that differ in some answer."""
        answers = _as_words(self.packed_answers(np.flatnonzero(unpack(self.columns[0]))))
        return int(_group_rows(answers, np.zeros(len(answers), np.uint8))[1].sum())

    def cover(self, itemset: Iterable[int]) -> NDArray[np.uint64]:
        """[words]: the stored rows for which all the literals hold."""
        rows = self.columns[0].copy()
        for literal in itemset:
            rows &= self.columns[literal >> 1] if literal & 1 else ~self.columns[literal >> 1]
        return rows

    def add_up(self, values: NDArray[np.float64] | None) -> NDArray[np.float64]:
        """From a number for each table row (None is 1) to their sums by stored row."""
        assert self.slots is not None
        return np.bincount(self.slots, values, 64 * self.n_words).astype(np.float64, copy=False)

    def answers(self, columns: Any) -> NDArray[np.bool_]:
        """[..., table rows]: the answers to one column, or to an array of them."""
        assert self.slots is not None
        return unpack(self.columns[columns]).take(self.slots, axis=-1)

    def answers_of(self, rows: NDArray[np.intp], column: int) -> NDArray[np.bool_]:
        """The answers of some table rows to one column."""
        assert self.slots is not None
        slots = self.slots[rows]
        return self.columns[column].view(np.uint8)[slots >> 3] >> (slots & 7) & 1 == 1

    def packed_answers(self, slots: NDArray[np.integer]) -> NDArray[np.uint8]:
        """The answers of some stored rows to every test."""
        return by_row(self.columns[1:-1]).take(slots, axis=0)

    def sources(self, columns: Any) -> NDArray[np.intp]:
        """The caller's numbers for some columns; -1 for column 0."""
        return np.concatenate(([-1], self.source))[columns]

    def column_of(self, sources: Any) -> NDArray[np.intp]:
        """The inverse of `sources`, but for column 0."""
        return np.searchsorted(self.source, sources) + 1


class CodedAnswers:
    """Stands in for packed answers as words, in a byte for each column of the table.

    `tables` has, for each column, [codes, words]: the bits that each of its codes sets.
    """

    def __init__(self, codes: NDArray[np.uint8], tables: list[NDArray[np.uint64]]) -> None:
        self._codes, self._n_words = codes, tables[0].shape[1]
        self._parts = [
            (column, word, table[:, word].copy())
            for column, table in enumerate(tables)
            for word in np.flatnonzero(table.any(axis=0)).tolist()
        ]

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, rows: slice) -> NDArray[np.uint64]:
        return self._decode(self._codes[rows]).T

    def take(self, rows: NDArray[np.integer], axis: int) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self._decode(self._codes.take(rows, axis)).T)

    def _decode(self, codes: NDArray[np.uint8]) -> NDArray[np.uint64]:
        words = np.zeros((self._n_words, len(codes)), np.uint64)
        for column, word, bits in self._parts:
            words[word] |= bits.take(codes[:, column])
        return words


Answers: TypeAlias = NDArray[np.uint8] | CodedAnswers
_Words: TypeAlias = NDArray[np.uint64] | CodedAnswers


def unpack(words: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """One mark per bit, along the last axis."""
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(np.bool_)


def check_size(n_rows: int, n_tests: int, n_classes: int) -> None:
    """Refuse a problem past the limits of the kernels."""
    for count, limit, what, advice in (
        (n_rows, MAX_ROWS, "rows", "Fit on a sample."),
        (n_tests, MAX_TESTS, "distinct tests", "Lower max_thresholds or drop columns."),
        (n_classes, MAX_CLASSES, "classes", "Is the target a measurement or an identifier?"),
    ):
        if count > limit:
            raise ValueError(f"The data has {count:,} {what}; the limit is {limit:,}. {advice}")


def pack(
    answers: Answers,
    n_tests: int,
    labels: NDArray[np.integer],
    n_classes: int,
    copies: NDArray[np.int32] | None = None,
    kinds: NDArray[np.intp] | None = None,
) -> Bitsets:
    """Build the bitsets, without constant tests and later copies or complements of a test.

    `answers` is [rows, ceil(n_tests / 8)], as `np.packbits(..., axis=1, bitorder="little")`
    gives it. `labels` are class numbers from 0. A row stands for its number of `copies`, from 1.
    With `kinds`, one for each test, only a test of the same kind counts as a copy, and the tests
    of negative kind are left out.
    """
    check_size(len(labels), 0, n_classes)
    bit_rows = _as_words(answers)
    labels = labels.astype(np.uint8, copy=False)
    layout = _lay_out(labels, *_merge_rows(bit_rows, labels, n_classes, copies))
    n_rows = len(labels) if copies is None else int(copies.sum())
    return _assemble(bit_rows, n_tests, layout, n_classes, n_rows, kinds)


def pack_groups(answers: Answers, n_tests: int, kinds: NDArray[np.intp] | None = None) -> Bitsets:
    """The same without classes, and with the `slots` that lead from the table to the bitsets."""
    n_rows = len(answers)
    check_size(n_rows, 0, 0)
    bit_rows, blank = _as_words(answers), np.zeros(n_rows, np.uint8)
    order, opens = _group_rows(bit_rows, blank)
    slots = np.empty(n_rows, np.int32)
    slots[order] = np.cumsum(opens, dtype=np.int32) - 1
    rows = order[opens]
    layout = _lay_out(blank, rows, np.ones(len(rows), np.int32), np.zeros(len(rows), np.bool_))
    del blank, order, opens, rows
    return replace(_assemble(bit_rows, n_tests, layout, 1, n_rows, kinds), slots=slots)


def pack_weighted(
    data: Bitsets, labels: NDArray[np.integer], n_classes: int, copies: NDArray[Any] | None
) -> Bitsets:
    """What `pack` makes of the table behind `pack_groups`' `data`. The columns stay as they are."""
    assert data.slots is not None
    copies = None if copies is None or copies.max() == 1 else copies.astype(np.int32)
    answers, kinds = data.packed_answers(data.slots), np.arange(data.n_tests)
    counted = pack(answers, data.n_tests, labels, n_classes, copies, kinds)
    return replace(counted, source=data.source, categories=data.categories)


def regroup(data: Bitsets) -> tuple[Bitsets, NDArray[np.uint8]]:
    """`pack_groups` and the labels for the table behind `pack`'s `data`, in some order of rows."""
    stored = np.flatnonzero(unpack(data.columns[0]))
    segment = data.segment_start.searchsorted(stored // 64, side="right") - 1
    copies = data.segment_weight[segment]
    grouped = pack_groups(data.packed_answers(stored.repeat(copies)), data.n_tests)
    labels = data.segment_class[segment].repeat(copies).astype(np.uint8)
    return replace(grouped, source=data.source), labels


def by_row(columns: NDArray[np.uint64]) -> NDArray[np.uint8]:
    """From [tests, words] to the answers of each bit's row, as `pack` takes them."""
    tests = np.zeros((-(-len(columns) // 64) * 64 or 64, columns.shape[1]), np.uint64)
    tests[: len(columns)] = columns
    return _transpose(tests).view(np.uint8)


def _assemble(
    bit_rows: _Words,
    n_tests: int,
    layout: _Layout,
    n_classes: int,
    n_rows: int,
    kinds: NDArray[np.intp] | None,
) -> Bitsets:
    slots, marks, start, used = layout
    columns = np.empty((n_tests + 2, start[-1]), np.uint64)
    columns[[0, -1]] = marks

    def turn(first: int) -> None:
        chunk = _transpose(bit_rows.take(slots[first : first + _CHUNK_ROWS], axis=0))
        words = slice(first // 64, first // 64 + chunk.shape[1])
        np.bitwise_and(chunk[:n_tests], marks[0, words], out=columns[1:-1, words])

    threads.each(turn, range(0, len(slots), _CHUNK_ROWS), len(slots))
    keep = distinct_columns(
        columns[:-1], columns[0], None if kinds is None else [-1, *kinds.tolist()]
    )
    check_size(0, int(keep.sum()), 0)
    source = np.flatnonzero(keep) - 1
    if len(source) < n_tests:
        _keep_only(columns, np.concatenate(([0], source + 1, [-1])))
    return Bitsets(
        columns,
        start.astype(np.int32),
        (used // 32).astype(np.int32),
        (1 << used % 32).astype(np.int32),
        n_classes,
        n_rows,
        source,
    )


def _keep_only(columns: NDArray[np.uint64], kept: NDArray[np.intp]) -> None:
    """In place, so that they are never held twice. There must be no view of `columns`."""
    step = max(1, _CHUNK_WORDS // columns.shape[1])
    for first in range(0, len(kept), step):
        some = kept[first : first + step]
        columns[first : first + len(some)] = columns[some]
    columns.resize((len(kept), columns.shape[1]), refcheck=False)


def _lay_out(
    labels: NDArray[np.uint8],
    rows: NDArray[np.int32],
    weights: NDArray[np.int32],
    doomed: NDArray[np.bool_],
) -> _Layout:
    segment = labels[rows].astype(np.uint16) * 32 + np.bitwise_count(weights - 1)
    order = np.argsort(segment, kind="stable")
    rows, doomed = rows[order], doomed[order]
    sizes = np.bincount(segment)
    used = np.flatnonzero(sizes)
    sizes = sizes[used]
    start = np.concatenate(([0], np.cumsum(-(-sizes // 64))))

    slots = np.zeros(start[-1] * 64, np.int32)
    marks = np.zeros((2, len(slots)), np.bool_)
    taken = 0
    for word, size in zip(start.tolist(), sizes.tolist(), strict=False):
        into, out_of = slice(word * 64, word * 64 + size), slice(taken, taken + size)
        slots[into], marks[0, into], marks[1, into] = rows[out_of], True, doomed[out_of]
        taken += size
    return _Layout(
        slots, np.packbits(marks, axis=1, bitorder="little").view(np.uint64), start, used
    )


def distinct_columns(
    masked: NDArray[np.uint64], cover: NDArray[np.uint64], kinds: list[int] | None = None
) -> NDArray[np.bool_]:
    """Mark the columns that split `cover`, and do so unlike every earlier column of their kind.

    `masked` is [columns, words], zero outside the cover.
    """
    keep = np.zeros(len(masked), np.bool_)
    word = int(np.argmax(cover != 0))
    lowest = int(cover[word]) & -int(cover[word])
    holds_first_row = (masked[:, word] & np.uint64(lowest)) != 0
    seen: dict[tuple[int, int], list[int]] = {}  # by hash, so that no column is held twice
    constant = bytes(cover.nbytes)
    step = max(1, _CHUNK_WORDS // len(cover))

    def turned(columns: int | slice) -> NDArray[np.uint64]:
        return masked[columns] ^ (holds_first_row[columns, None] * cover)

    for first in range(0, len(masked), step):
        for index, column in enumerate(turned(slice(first, first + step)), first):
            kind, bits = kinds[index] if kinds else 0, column.tobytes()
            if kind >= 0 and bits != constant:
                alike = seen.setdefault((kind, zlib.crc32(bits)), [])
                if not alike or all(turned(other).tobytes() != bits for other in alike):
                    alike.append(index)
                    keep[index] = True
    return keep


def _as_words(answers: Answers) -> _Words:
    if isinstance(answers, CodedAnswers):
        return answers
    n_rows, n_bytes = answers.shape
    if n_bytes % 8 or not n_bytes:
        padded = np.zeros((n_rows, n_bytes // 8 * 8 + 8), np.uint8)
        padded[:, :n_bytes] = answers
        answers = padded
    return np.ascontiguousarray(answers).view(np.uint64)


def _transpose(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Turn a [64 * w, v] matrix of bit rows into the [64 * v, w] matrix of its bit columns."""
    tiles = np.ascontiguousarray(rows.view(np.uint8).T).view(np.uint64)  # 8 x 8 bits in each
    for shift, mask in ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0xF0F0F0F0)):
        swap = (tiles ^ (tiles >> np.uint64(shift))) & np.uint64(mask)
        tiles ^= swap ^ (swap << np.uint64(shift))
    by_bit = tiles.view(np.uint8).reshape(len(tiles), -1, 8).transpose(0, 2, 1)
    return np.ascontiguousarray(by_bit).reshape(len(tiles) * 8, -1).view(np.uint64)


def _group_rows(
    answers: _Words, labels: NDArray[np.uint8]
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Order the rows so that equal ones follow each other by class; mark where answers change.

    A hash collision can only cut a group in two. That merges less and lowers the floor, and both
    are sound.
    """
    key, starts = np.zeros(len(answers), np.uint64), range(0, len(answers), _CHUNK_ROWS)

    def mix(first: int) -> None:
        own = key[first : first + _CHUNK_ROWS]
        for word in answers[first : first + _CHUNK_ROWS].T:
            own ^= word
            for _ in range(2):
                own *= np.uint64(0x9E3779B97F4A7C15)
                own ^= own >> np.uint64(32)

    threads.each(mix, starts, len(key))
    # Hash, class and row number share one word, since sorting is far faster than `argsort`.
    row_bits = np.uint64(len(key).bit_length())
    key <<= np.uint64(8)
    key |= labels
    key <<= row_bits
    key |= np.arange(len(key), dtype=np.uint32)
    key.sort()
    order = key.astype(np.int32)
    order &= (1 << int(row_bits)) - 1
    key >>= row_bits + np.uint64(8)
    changes = np.concatenate(([True], key[1:] != key[:-1]))

    def compare(first: int) -> None:
        own, rows = changes[first + 1 :][:_CHUNK_ROWS], order[first : first + _CHUNK_ROWS + 1]
        if 2 * len(alike := np.flatnonzero(~own)) < len(own):  # only these need a look
            before, after = (answers.take(rows[at], axis=0) for at in (alike, alike + 1))
            own[alike] = (before != after).any(axis=1)
            return
        for word in answers.take(rows, axis=0).T:
            own |= word[1:] != word[:-1]

    threads.each(compare, starts, len(key))
    return order, changes


def _merge_rows(
    answers: _Words,
    labels: NDArray[np.uint8],
    n_classes: int,
    copies: NDArray[np.int32] | None,
) -> _Stored:
    """Choose the rows to store."""
    order, new_answers = _group_rows(answers, labels)
    if copies is None and new_answers.all():
        return order, np.ones(len(order), np.int32), ~new_answers

    # A run is the rows of one class within a group of equal answers.
    new_run = new_answers.copy()
    sorted_labels = labels[order]
    new_run[1:] |= sorted_labels[1:] != sorted_labels[:-1]
    first = np.flatnonzero(new_run).astype(np.int32)
    length = np.diff(first, append=np.int32(len(order)))
    if copies is not None:
        length = np.add.reduceat(copies[order], first)
    opens_group = new_answers[first]
    # Distinct votes leave each group exactly one winning run.
    votes = length.astype(np.int64) * MAX_CLASSES + sorted_labels[first]
    winner = np.maximum.reduceat(votes, np.flatnonzero(opens_group))
    doomed = votes != winner[np.cumsum(opens_group, dtype=np.int32) - 1]
    del votes, winner

    n_planes = int(length.max()).bit_length()
    stored = int(np.bitwise_count(length).sum()) + n_planes * n_classes * _ROWS_PER_SEGMENT
    if copies is None and stored > _MERGE_BELOW * len(order):
        return order, np.ones(len(order), np.int32), np.repeat(doomed, length)
    planes = [np.flatnonzero(length & (1 << plane)) for plane in range(n_planes)]
    runs = np.concatenate(planes)
    weights = np.repeat(1 << np.arange(n_planes, dtype=np.int32), [len(p) for p in planes])
    return order[first[runs]], weights, doomed[runs]
