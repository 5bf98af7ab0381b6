"""The training table as the model sees it: conditions, and the bitsets that count their rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numpy import NumpyBackend
from gpuodt.data.answers import pack_answers
from gpuodt.data.bitsets import Bitsets
from gpuodt.data.features import informative
from gpuodt.data.prepare import ClassTarget, read_features
from gpuodt.data.schema import Condition, Schema
from gpuodt.data.selection import CandidateOptions, select
from gpuodt.data.table import Table
from gpuodt.data.tallies import Tallies, Weighing
from gpuodt.search.node import Itemset, as_array

# Roughly what a leaf costs the solver. It makes "auto" offer fewer cuts than to the kernels.
_LEAF_SECONDS = 1.5e-6


@dataclass(frozen=True)
class Instance:
    schema: Schema
    classes: NDArray[Any]
    bits: Bitsets
    words: str  # which tests there are, for the scope of the proof
    tests: tuple[Condition, ...]
    literals: NDArray[np.intp]  # [tests]: the literal of `bits` for the rows that answer yes
    min_leaf: int

    @classmethod
    def read(
        cls, X: Any, table: Table, y: Any, wanted: CandidateOptions, keep_equal: bool
    ) -> Instance:
        """`keep_equal` keeps tests that part the rows alike: a constraint may allow only one."""
        target = ClassTarget.read(y, n_rows := table.shape[0])
        schema, every = read_features(X, table)
        varied = [f for f in every if not f.is_constant] if keep_equal else informative(every)
        tallies = Tallies(target.guide, Weighing.of(None), n_rows, wanted.min_leaf)
        chosen, words = select(varied, tallies, replace(wanted, leaf_seconds=_LEAF_SECONDS))
        features = {feature.number: feature for feature in varied}
        answers = pack_answers(features, chosen, n_rows)
        bits = target.pack(answers, len(chosen))

        columns = {int(number): at for at, number in enumerate(bits.source, 1)}
        by_parts: dict[bytes, int] = {}  # the literal of the part that holds the first row
        tests, literals = [], []
        for number, test in enumerate(chosen):
            yes = answers[:, number // 8] >> number % 8 & 1 == 1
            parts = np.packbits(yes == yes[0]).tobytes()
            if number in columns:
                by_parts[parts] = 2 * columns[number] + int(yes[0])
            is_legal = wanted.min_leaf <= np.count_nonzero(yes) <= n_rows - wanted.min_leaf
            if is_legal and (keep_equal or number in columns):
                condition, negated = features[test.column].question(test).condition()
                tests.append(condition)
                literals.append(by_parts[parts] ^ (bool(yes[0]) == negated))
        found, classes = np.array(literals, np.intp), target.labels.classes
        return cls(schema, classes, bits, words, tuple(tests), found, wanted.min_leaf)

    def itemset(self, path: Iterable[tuple[int, bool]]) -> Itemset:
        """Of the rows that give these tests these answers."""
        return tuple(self.literals.item(test) ^ (not answer) for test, answer in path)

    def totals(self, itemsets: Sequence[Itemset]) -> NDArray[np.int64]:
        """[covers, classes]."""
        return NumpyBackend(self.bits, 1).totals(as_array(itemsets)).astype(np.int64)

    def survey(self, itemsets: Sequence[Itemset]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """A cover's rows [covers, 1, classes], and those saying yes [covers, tests, classes]."""
        counts = NumpyBackend(self.bits, 1).survey(as_array(itemsets)).counts.astype(np.int64)
        whole, held = counts[:, :1], counts[:, self.literals // 2]
        return whole, np.where(self.literals[:, None] % 2, held, whole - held)
