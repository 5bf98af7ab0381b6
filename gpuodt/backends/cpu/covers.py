"""Covers from itemsets, and what each column makes of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends.cpu.bits import popcount
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inner
from gpuodt.data.bitsets import Bitsets

_LONG_RUN = 64  # words


class Data(NamedTuple):
    """`Bitsets` for compiled code. Words are signed, as Numba makes floats of mixed signs."""

    columns: Any  # int64 [columns, words]
    segments: Any  # int32 [segments + 1, (first word, class, weight)]

    @classmethod
    def of(cls, data: Bitsets) -> Data:
        segments = np.zeros((len(data.segment_start), 3), np.int32)
        segments[:, 0] = data.segment_start
        segments[:-1, 1], segments[:-1, 2] = data.segment_class, data.segment_weight
        return cls(data.columns.view(np.int64), segments)


def cover_size(data: Data) -> int:
    """The int64 elements that `find_cover` writes."""
    return 2 * data.columns.shape[1] + len(data.segments)


@inner
def find_cover(data: Data, itemset: Any, length: int, out: Any) -> int:
    """Write the cover's non-zero words, their numbers, and where each segment starts among them.

    The three lie in `out` at 0, `n_words` and `2 * n_words`. Returns how many words there are.
    """
    columns, segments = pointer(data.columns), pointer(data.segments)
    n_words, n_segments = data.columns.shape[1], data.segments.shape[0] - 1
    for word in range(n_words):
        out[word] = columns[word]
    for at in range(length):
        if itemset[at] != 1:
            column, flip = offset(columns, (itemset[at] >> 1) * n_words), (itemset[at] & 1) - 1
            for word in range(n_words):
                out[word] &= column[word] ^ flip
    kept = 0
    for segment in range(n_segments):
        out[2 * n_words + segment] = kept
        for word in range(segments[3 * segment], segments[3 * segment + 3]):
            bits = out[word]
            out[kept], out[n_words + kept] = bits, word
            kept += bits != 0
    out[2 * n_words + n_segments] = kept
    return kept


@inner
def _count_run(column: Any, cover: Any, n_words: int) -> int:
    """Words with none skipped between them, which the compiler counts a vector at a time."""
    count = 0
    for word in range(n_words):
        count += popcount(column[word] & cover[word])
    return count


@entry
def survey(data: Data, itemsets: Any, scratch: Any, counts: Any, distinct: Any) -> None:
    """Fill in zeroed `counts` and `distinct`, for as many columns as each has room for.

    `scratch` holds a cover, and then a number for each column.
    """
    no_unrolling()
    columns, segments, cover = pointer(data.columns), pointer(data.segments), pointer(scratch)
    n_words, n_segments = data.columns.shape[1], data.segments.shape[0] - 1
    words, starts = offset(cover, n_words), offset(cover, 2 * n_words)
    smaller_part = offset(starts, n_segments + 1)
    (n_covers, n_counted, n_classes), length = counts.shape, itemsets.shape[1]
    for at in range(n_covers):
        kept = find_cover(data, offset(pointer(itemsets), at * length), length, cover)
        marks = offset(pointer(distinct), at * distinct.shape[1])
        total = 0
        for test in range(n_counted):
            column = offset(columns, test * n_words)
            by_class = offset(pointer(counts), (at * n_counted + test) * n_classes)
            size = 0
            for segment in range(n_segments):
                count, first, end = 0, starts[segment], starts[segment + 1]
                if end - first > _LONG_RUN and words[end - 1] - words[first] == end - 1 - first:
                    count = _count_run(
                        offset(column, words[first]), offset(cover, first), end - first
                    )
                    first = end
                for word in range(first, end):
                    count += popcount(column[words[word]] & cover[word])
                by_class[segments[3 * segment + 1]] += count * segments[3 * segment + 2]
                size += count
            if test == 0:
                total = size
            if 2 * size > total:
                size = total - size
            smaller_part[test] = size
            if size == 0 or test >= distinct.shape[1]:
                continue
            for earlier in range(test):
                if smaller_part[earlier] == size:
                    other = offset(columns, earlier * n_words)
                    flip = -1 if (column[words[0]] ^ other[words[0]]) & cover[0] else 0
                    word = 0
                    while word < kept and not (
                        (column[words[word]] ^ other[words[word]] ^ flip) & cover[word]
                    ):
                        word += 1
                    if word == kept:
                        smaller_part[test] = 0
                        break
            marks[test] = smaller_part[test] != 0
