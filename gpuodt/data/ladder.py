"""Ever finer sets of cuts, for a search that starts on a few and refines.

Each rung holds the tests that a smaller `max_thresholds` would give. They are among the table's own
tests, so more cuts cannot give a worse tree.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets, pack_groups
from gpuodt.data.features import Feature, Test
from gpuodt.data.selection import CandidateOptions, select
from gpuodt.data.tallies import Tallies

_CUTS = (4, 16, 64)  # a column, on each rung
_GROWTH = 1.5  # a further rung pays only if so many times the tests lie on either side


def coarser_tests(
    features: list[Feature], tallies: Tallies, wanted: CandidateOptions, n_tests: int
) -> list[list[Test]]:
    """The rungs below a table of `n_tests`, the coarsest first."""
    rungs: list[list[Test]] = []
    if not (wanted.restriction and wanted.restriction.refines):
        return rungs
    ordered = [feature for feature in features if feature.ordered]
    most_cuts = max((feature.n_values - 1 for feature in ordered), default=0)
    if isinstance(wanted.max_thresholds, int):
        most_cuts = min(most_cuts, wanted.max_thresholds)
    for cuts in _CUTS:
        fewest = sum(min(f.n_values - 1, cuts) * (1 + f.column.has_missing) for f in ordered)
        if cuts >= most_cuts or fewest >= n_tests:
            break
        tests = select(features, tallies, replace(wanted, max_thresholds=cuts)).tests
        if len(tests) * (_GROWTH if rungs else 1) >= n_tests:
            break
        if not rungs or len(tests) >= _GROWTH * len(rungs[-1]):
            rungs.append(tests)
    return rungs


def columns_of(
    rung: list[Test], tests: list[Test], features: dict[int, Feature], bits: Bitsets
) -> NDArray[np.intp]:
    """The columns of `bits`, which was packed from `tests`, that stand for the tests of a rung."""
    column = {tests[source]: at for at, source in enumerate(bits.source.tolist(), 1)}
    found = {column[test] for test in rung if test in column}
    for test in set(rung) - set(column):  # it is the copy or the complement of another
        answers = bits.add_up(features[test.column].answers(test, slice(None)).astype(float)) > 0
        words = np.packbits(answers, bitorder="little").view(np.uint64)
        for same in (words, words ^ bits.columns[0]):
            found.update((np.flatnonzero((bits.columns[1:-1] == same).all(axis=1)) + 1).tolist())
    return np.array(sorted(found), np.intp)


def narrowed(bits: Bitsets, columns: NDArray[np.intp]) -> Bitsets:
    """`pack_groups`' `bits` with only these columns, so that more rows answer alike."""
    assert bits.slots is not None
    some = replace(bits, columns=bits.columns[[0, *columns, -1]], source=bits.source[columns - 1])
    # Each is a kind of its own, since constraints may tell equal tests apart.
    packed = pack_groups(some.packed_answers(bits.slots), len(columns), np.arange(len(columns)))
    return replace(packed, source=some.source)
