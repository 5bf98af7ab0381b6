"""From the user's table to bitsets, and from a tree's test numbers back to conditions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data import threads
from gpuodt.data.answers import answers_to
from gpuodt.data.binary import binary_condition, binary_schema, pack_binary
from gpuodt.data.bitsets import Answers, Bitsets, check_size, pack, pack_groups
from gpuodt.data.effort import affords_moves
from gpuodt.data.encoding import learn
from gpuodt.data.features import Feature, Question, Test, informative
from gpuodt.data.guide import Guide, Target
from gpuodt.data.labels import Labels, read_labels
from gpuodt.data.ladder import coarser_tests, columns_of
from gpuodt.data.ranks import Questions, Ranks, axes_of, rank
from gpuodt.data.restriction import Fixed
from gpuodt.data.schema import Condition, Schema
from gpuodt.data.selection import (
    CandidateOptions,
    has_further_rounds,
    select,
    select_subsets,
    settle,
)
from gpuodt.data.table import Table, is_sparse, numeric_matrix
from gpuodt.data.tallies import Tallies, Weighing

# Columns other than 0/1 are held densely while their tests are chosen.
MAX_SPARSE_CELLS = 2**29
_LEAN_FROM = 3 << 20  # rows; with fewer, outlines save little and take some time
_LONGEST_COPY = 1 << 22  # rows; a longer column is read where it lies, which is slower


@dataclass(frozen=True)
class Prepared:
    """A training table, ready for the search. Only `raw` may refer to the table."""

    schema: Schema
    classes: NDArray[Any]  # empty where the caller's target knows them
    bits: Bitsets
    words: str  # which tests there are, for the scope of the proof
    questions: list[Question | Fixed] | Questions | None  # None if the columns are the tests
    rungs: tuple[NDArray[np.intp], ...] = ()  # the columns of `bits` on each rung of `ladder`
    # The columns and the target, if a fit is to go on to other cuts. It drops them when it has.
    raw: tuple[list[Feature], Target] | None = None

    @property
    def has_every_test(self) -> bool:
        """Whether no cut or subset was passed over."""
        return self.words.startswith("every") and "chosen" not in self.words

    def condition(self, test: int) -> tuple[Condition, bool]:
        """The condition for the caller's number of a test, and whether it negates the test."""
        if self.questions is None:
            return binary_condition(self.schema.columns[test].kind, test)
        if isinstance(self.questions, Questions):
            return self.questions.condition(test)
        return self.questions[test].condition()


@dataclass(frozen=True)
class ClassTarget:
    """The target of a classifier whose rows all weigh the same."""

    labels: Labels
    leaf_seconds = 0.0

    @classmethod
    def read(cls, y: Any, n_rows: int) -> ClassTarget:
        check_size(n_rows, 0, 0)
        return cls(read_labels(y, n_rows))

    @property
    def guide(self) -> Guide:
        return Guide(self.labels.numbers, None, None)

    def pack(self, answers: Answers, n_tests: int) -> Bitsets:
        return pack(answers, n_tests, self.labels.numbers, len(self.labels.classes))


def read_features(
    X: Any, table: Table, copies: NDArray[np.int64] | None = None, lean: bool = False
) -> tuple[Schema, list[Feature]]:
    """The schema, and every column, encoded. `table` is `open_table(X)`.

    If `lean`, an `Outline` stands in for a column's distinct values where these are many.
    """
    n_rows, n_columns = table.shape
    if is_sparse(X) and n_rows * n_columns > MAX_SPARSE_CELLS:
        raise ValueError(
            f"X is a sparse matrix of {n_rows * n_columns:,} cells, and this method holds it "
            f"densely; the limit is {MAX_SPARSE_CELLS:,}. Select columns first."
        )
    series = list(map(table.series, range(n_columns)))
    # One block goes back to the system when it is freed, which one for each column need not.
    room = np.empty((n_columns, n_rows), np.uint8) if lean else None

    def encode(j: int) -> Feature:
        column, values = learn(series[j], table.name(j), copies)
        stays = n_rows >= _LONGEST_COPY and series[j].levels is None
        original = series[j].values if stays else None
        return Feature.of(j, column, values, original, None if room is None else room[j])

    every = threads.each(encode, range(n_columns), n_rows)
    return Schema(tuple(feature.column for feature in every), table.names is not None), every


def prepare(X: Any, table: Table, y: Any, wanted: CandidateOptions) -> Prepared:
    """`prepare_for` class labels."""
    return prepare_for(X, table, ClassTarget.read(y, table.shape[0]), wanted)


def prepare_for(X: Any, table: Table, target: Target, wanted: CandidateOptions) -> Prepared:
    """Choose the tests and pack every row's answers. `table` is `open_table(X)`."""
    n_rows, n_columns = table.shape
    check_size(n_rows, 0, 0)
    matrix = numeric_matrix(X, table)
    restriction = wanted.restriction
    spelled = restriction and restriction.root and restriction.root.is_spelled
    if matrix is not None and not spelled and (packed := pack_binary(matrix)) is not None:
        kinds = restriction and restriction.kinds
        return prepare_packed(packed, n_columns, matrix.dtype, table.names, target, kinds)
    if is_sparse(X) and n_rows * n_columns > MAX_SPARSE_CELLS:
        raise ValueError(
            f"X is a sparse matrix of {n_rows * n_columns:,} cells with values besides 0 and 1; "
            f"the limit is {MAX_SPARSE_CELLS:,}. Pass X != 0, or select columns first."
        )

    guide = target.guide
    weighing = Weighing.of(guide.weights)
    schema, every = read_features(X, table, weighing.copies, _is_lean(table, wanted))
    varied = restriction.among(every) if restriction else informative(every)
    if target.leaf_seconds > wanted.leaf_seconds:
        wanted = replace(wanted, leaf_seconds=target.leaf_seconds)
    tallies = Tallies(guide, weighing, n_rows, wanted.min_leaf)
    wanted = settle(varied, tallies, wanted)
    if wanted.needs_ranks:
        tests, words = select_subsets(varied, tallies, wanted)
        axes = axes_of(varied, tests)
        classes = _classes(target)
        ranks = rank(axes, n_rows, guide.classes if len(classes) else None, len(classes) or 1)
        return Prepared(schema, classes, ranks, words, Questions(axes, ranks.first_cut))
    tests, words = select(varied, tallies, wanted)
    if coarser := coarser_tests(varied, tallies, wanted, len(tests)):
        tests = sorted(set(tests).union(*coarser))
    features = {feature.number: feature for feature in varied}
    questions: list[Question | Fixed] = [features[test.column].question(test) for test in tests]
    if restriction:
        root = restriction.root
        if root and root.is_spelled:
            questions += root.questions(every[root.column]) * (root.column in features)
        elif root and (feature := features.get(root.column)):
            # The column may be of so little use that none of its tests was chosen.
            more = select([feature], tallies, replace(wanted, max_depth=wanted.max_depth and 1))
            questions += [feature.question(test) for test in more.tests if test not in tests]
        tests = [question.test for question in questions]
    kinds = restriction and restriction.kinds_of(questions)
    answers = answers_to(features, tests, n_rows)
    cells = n_rows * sum(1 + feature.column.has_missing for feature in varied)
    goes_on = has_further_rounds(wanted, words) and affords_moves(cells, wanted.memory_limit)
    if not (goes_on or coarser):
        every, varied, features = [], [], {}  # their values are as large as the table
    del tallies
    bits = _pack(target, answers, len(tests), kinds)
    bits = with_categories(bits, tests)
    rungs = tuple(columns_of(rung, tests, features, bits) for rung in coarser)
    raw = (varied, target) if goes_on else None
    return Prepared(schema, _classes(target), bits, words, questions, rungs, raw=raw)


def _is_lean(table: Table, wanted: CandidateOptions) -> bool:
    """Whether the table is long and will not be ranked, which needs all its distinct values."""
    n_rows, n_columns = table.shape
    if n_rows < _LEAN_FROM or wanted.max_thresholds is None:
        return False
    is_auto = wanted.max_thresholds == "auto"
    return not (is_auto and affords_moves(n_rows * n_columns, wanted.memory_limit))


def with_bitsets(
    prepared: Prepared, target: Target | None, wanted: CandidateOptions, kept: Iterable[int]
) -> Prepared:
    """The table behind `Ranks` as bitsets of the cuts `wanted`, and of the cuts `kept`.

    `target` is None if the ranks have their classes.
    """
    ranks, cuts = prepared.bits, prepared.questions
    assert isinstance(ranks, Ranks)
    assert isinstance(cuts, Questions)
    if target is None:
        assert ranks.labels is not None
        target = ClassTarget(Labels(prepared.classes, ranks.labels))
    varied, guide = cuts.features(ranks), target.guide
    tallies = Tallies(guide, Weighing.of(guide.weights), ranks.n_rows, wanted.min_leaf)
    chosen, words = select(varied, tallies, wanted)
    tests = sorted({*chosen, *map(cuts.test, kept)})
    features = {feature.number: feature for feature in varied}
    questions: list[Question | Fixed] = [features[test.column].question(test) for test in tests]
    bits = target.pack(answers_to(features, tests, ranks.n_rows), len(tests))
    return replace(prepared, bits=bits, words=words, questions=questions)


def prepare_packed(
    answers: NDArray[np.uint8],
    n_columns: int,
    dtype: np.dtype[Any],
    names: tuple[str, ...] | None,
    target: Target,
    kinds: NDArray[np.intp] | None = None,
) -> Prepared:
    """`prepare_for` a 0/1 matrix of this dtype, whose rows are already packed."""
    schema = binary_schema(n_columns, names, "boolean" if dtype.kind == "b" else "number")
    bits = _pack(target, answers, n_columns, kinds)
    return Prepared(schema, _classes(target), bits, "every 0/1 column", None)


def with_categories(bits: Bitsets, tests: list[Test]) -> Bitsets:
    """The bitsets of those tests, told which of them ask about one column's categories."""
    if not (columns := {test.column for test in tests if test.codes}):
        return bits
    owners = [test.column if test.column in columns else -1 for test in tests]
    return replace(bits, categories=np.array(owners))


def _pack(target: Target, answers: Answers, n_tests: int, kinds: Any) -> Bitsets:
    """Tests that have `kinds` are merged only within them."""
    return target.pack(answers, n_tests) if kinds is None else pack_groups(answers, n_tests, kinds)


def _classes(target: Target) -> NDArray[Any]:
    return target.labels.classes if isinstance(target, ClassTarget) else np.empty(0)
