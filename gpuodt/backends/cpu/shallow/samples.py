"""Samples as bitsets of their own, and what each test makes of a cover of one.

Column 0 holds every row. The tests follow, and then empty columns up to a multiple of `LANES`. The
columns of a word of rows lie side by side, along the lanes of a vector.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import float64, int64
from numba.extending import intrinsic

from gpuodt.backends.cpu.bits import bit_of_each
from gpuodt.backends.cpu.simd import (
    at_least,
    broadcast,
    call,
    load,
    maximum,
    minimum,
    no_unrolling,
    offset,
    pointer,
    splat,
    store,
    zeros,
)
from gpuodt.backends.cpu.target import entry, inner
from gpuodt.backends.protocol import ILLEGAL
from gpuodt.backends.shallow.protocol import Fits

LANES = 8


class Packed(NamedTuple):
    words: Any  # int64 [words, columns]: sample by sample, and class by class within each
    first_word: Any  # [samples * classes + 1]
    # [samples, columns]: column 0, then the distinct legal tests by falling Gini gain.
    ranked: Any
    n_ranked: Any  # [samples]
    n_distinct: Any  # [samples]: the tests, legal or not


class Room(NamedTuple):
    counts: Any  # [3, classes, columns]: within a cover, and within both sides of a test
    errors: Any  # [columns + LANES]
    scores: Any  # [columns], doubles
    covers: Any  # [SPLITS + 1, the words of a sample]


class Sample(NamedTuple):
    """One of `Packed`, as pointers."""

    words: Any
    first_word: Any  # [classes + 1], counted from that of the first sample
    n_words: int
    n_classes: int
    width: int
    min_leaf: int


@inner
def sample_of(packed: Packed, room: Room, number: int, min_leaf: int) -> Sample:
    _, n_classes, width = room.counts.shape
    first = offset(pointer(packed.first_word), number * n_classes)
    words = offset(pointer(packed.words), first[0] * width)
    return Sample(words, first, first[n_classes] - first[0], n_classes, width, min_leaf)


@intrinsic
def _common_bits(typing: Any, vector: Any, word: Any) -> Any:
    """popcount(lane & word) in every lane of a vector of words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        both = builder.and_(args[0], broadcast(builder, args[1], vector.lanes))
        return call(builder, f"llvm.ctpop.v{vector.lanes}i64", vector.llvm, both)

    return vector(vector, int64), emit


@inner
def survey(sample: Sample, cover: Any, counts: Any) -> None:
    """Write [classes, columns]: the cover's rows that each column holds."""
    no_unrolling()
    width, first, none = sample.width, sample.first_word, zeros(counts, LANES)
    for label in range(sample.n_classes):
        start, end = first[label] - first[0], first[label + 1] - first[0]
        for column in range(0, width, LANES):
            total = none
            for word in range(start, end):
                held = load(sample.words, word * width + column, none)
                total = total + _common_bits(held, cover[word])
            store(counts, label * width + column, total)


@inner
def stumps(sample: Sample, counts: Any, errors: Any) -> int:
    """The fewest errors of a stump. `errors` gets each one's, and in place 0 those of the leaf."""
    no_unrolling()
    width, none = sample.width, zeros(counts, LANES)
    rows = most = int64(0)
    for label in range(sample.n_classes):
        rows, most = rows + counts[label * width], max(most, counts[label * width])
    every, fewest = splat(rows, none), splat(ILLEGAL, none)
    for column in range(0, width, LANES):
        passing = right_yes = right_no = none
        for label in range(sample.n_classes):
            count = load(counts, label * width + column, none)
            passing, right_yes = passing + count, maximum(right_yes, count)
            right_no = maximum(right_no, splat(counts[label * width], none) - count)
        smaller, wrong = minimum(passing, every - passing), every - right_yes - right_no
        wrong = at_least(smaller, splat(sample.min_leaf, none), wrong, splat(ILLEGAL, none))
        store(errors, column, wrong)
        fewest = minimum(fewest, wrong)
    store(errors, width, fewest)
    errors[0], least = rows - most, errors[width]
    for lane in range(1, LANES):
        least = min(least, errors[width + lane])
    return least


@inner
def purity(sample: Sample, counts: Any, column: int) -> float:
    """`objectives.errors.purity`, operation for operation. It is -1 if a side is empty."""
    no_unrolling()
    no = yes = squares_no = squares_yes = int64(0)
    for label in range(sample.n_classes):
        passing = counts[label * sample.width + column]
        failing = counts[label * sample.width] - passing
        no, squares_no = no + failing, squares_no + failing * failing
        yes, squares_yes = yes + passing, squares_yes + passing * passing
    if not (no and yes):
        return -1.0
    return (squares_no * float64(yes) + squares_yes * float64(no)) / (float64(no) * yes)


@inner
def _gather(job: Fits, number: int, sample: Sample, slots: Any) -> None:
    """Fill the sample's words. `slots` has room for its rows, for 64 more and for its classes."""
    no_unrolling()
    first, halves = sample.first_word, offset(slots, 64 * sample.n_words)
    ends, rows, labels = offset(halves, 64), pointer(job.rows), pointer(job.labels)
    for label in range(sample.n_classes):
        ends[label] = 64 * (first[label] - first[0])
    for at in range(job.first_entry[number], job.first_entry[number + 1]):
        slots[ends[labels[at]]] = rows[at]
        ends[labels[at]] += 1
    answers, chunks = pointer(job.answers), job.answers.shape[1]
    for label in range(sample.n_classes):
        for word in range(first[label] - first[0], first[label + 1] - first[0]):
            into, size = offset(sample.words, word * sample.width), min(ends[label] - 64 * word, 64)
            into[0] = held = -1 if size == 64 else ~(-1 << size)
            for column in range(job.n_tests + 1, sample.width):
                into[column] = 0
            for test in range(0, job.n_tests, 32):
                for bit in range(size):
                    halves[bit] = answers[slots[64 * word + bit] * chunks + (test >> 5)]
                low, high = load(halves, 0, zeros(halves, 32)), load(halves, 32, zeros(halves, 32))
                for bit in range(min(32, job.n_tests - test)):
                    both = int64(bit_of_each(high, bit)) << 32 | bit_of_each(low, bit) & 0xFFFFFFFF
                    into[1 + test + bit] = both & held


@inner
def _are_alike(sample: Sample, one: int, other: int) -> bool:
    no_unrolling()
    words = sample.words
    flip = -((words[one] ^ words[other]) & 1)
    for at in range(0, sample.n_words * sample.width, sample.width):
        if (words[at + one] ^ words[at + other] ^ flip) & words[at]:
            return False
    return True


@entry
def pack(job: Fits, packed: Packed, room: Room, slots: Any, columns: Any, stacked: Any) -> None:
    """Fill `packed`, and copy each sample's ranked columns to zeroed `columns`, for the sweep.

    There its words of each class begin at `stacked[class * samples + sample]`, and a column after
    the tests holds its rows. The job's answers are 32 bits wide.
    """
    no_unrolling()
    counts, errors, scores = pointer(room.counts), pointer(room.errors), pointer(room.scores)
    cover, n_samples, n_words = pointer(room.covers), len(job.sizes), columns.shape[1]
    for number in range(n_samples):
        sample = sample_of(packed, room, number, job.min_leaf)
        width, first = sample.width, sample.first_word
        _gather(job, number, sample, pointer(slots))
        for word in range(sample.n_words):
            cover[word] = sample.words[word * width]
        survey(sample, cover, counts)
        stumps(sample, counts, errors)

        ranked, size, n_distinct = offset(pointer(packed.ranked), number * width), 1, 0
        for column in range(1, width):
            score = scores[column] = purity(sample, counts, column)
            if score < 0:
                continue
            place = size
            while place > 1 and scores[ranked[place - 1]] < score:
                place -= 1
            # Tests that part the rows alike have one score.
            equal = place - 1
            while equal and scores[ranked[equal]] == score:
                if _are_alike(sample, column, int64(ranked[equal])):
                    break
                equal -= 1
            else:
                for later in range(size, place, -1):
                    ranked[later] = ranked[later - 1]
                ranked[place], size, n_distinct = column, size + 1, n_distinct + 1
        size = 1
        for place in range(1, n_distinct + 1):
            ranked[size] = ranked[place]
            size += errors[ranked[place]] < ILLEGAL
        packed.n_ranked[number], packed.n_distinct[number] = size, n_distinct

        for label in range(sample.n_classes):
            into = offset(pointer(columns), stacked[label * n_samples + number])
            for word in range(first[label + 1] - first[label]):
                source = offset(pointer(packed.words), (first[label] + word) * width)
                into[(width + number) * n_words + word] = source[0]
                for place in range(size):
                    into[place * n_words + word] = source[ranked[place]]
