"""Which tests the search is offered. The choice depends on the data and the question alone."""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import MAX_TESTS
from gpuodt.data.candidates import SINGLE_LEVELS, candidates
from gpuodt.data.cart import Cart, TooManySplits
from gpuodt.data.effort import (
    EVERY_THRESHOLD_BUDGETS,
    MAX_AUTO_TESTS,
    Effort,
    affords_bitsets,
    affords_ranks,
    auto_size,
    local_search_size,
)
from gpuodt.data.features import Feature, Test
from gpuodt.data.gini import subset_test
from gpuodt.data.histograms import Histograms
from gpuodt.data.restriction import Restriction
from gpuodt.data.schema import OTHER
from gpuodt.data.screen import Screen, is_wide
from gpuodt.data.tallies import Tallies

MIN_CHOSEN_TESTS = 16
ALL_SUBSETS_UP_TO = 5  # levels

# With no more tests than either of these, a bitset for each is faster than ranks.
_FEW_TESTS, _FEW_TESTS_A_COLUMN = 256, 16

_SCREENED = 128  # columns of a wide table that get a spread of cuts for their gain at the root

_CHOSEN = "cuts chosen"

_FULL_CART_DEPTH = 6  # past it, a budget of leaves decides where CART grows
_MAX_CART_DEPTH = 256  # keeps the recursion within Python's stack
_UNPROVABLE_LEAVES = range(12, MAX_AUTO_TESTS // 2)  # past these, CART's own tests fill the room
_OVERGROWTH, _NEARLY_ENOUGH = 4, 1.25  # CART's splits, for each leaf allowed


@dataclass(frozen=True)
class CandidateOptions:
    """What the tests are chosen for."""

    max_thresholds: int | str | None = "auto"
    max_depth: int | None = 3
    min_leaf: int = 1
    max_leaves: int | None = None
    out_of_time: Callable[[], bool] = bool
    leaf_seconds: float = 0.0  # to price a leaf in Python; 0 for the kernels' own leaf functions
    # Why `Ranks` cannot serve, as a sentence; empty if they can, None if not asked.
    needs_bitsets: str | None = None
    needs_ranks: bool = False  # a saved search was made over them
    searches: int = 1  # the fit's work, in searches that count errors
    scores_shares: bool = False  # a leaf's cost depends on the share of each class
    extra_depth: int = 0  # the part of `max_depth` that is not searched, and only thins out cuts
    restriction: Restriction | None = None  # if given, the bitsets are `pack_groups`'
    memory_limit: int | None = None  # of the search, in bytes
    # A checkpoint resumes only over the same tests. So these depend neither on the clock, nor on a
    # screen or an overgrown CART, which stored checkpoints were made without.
    resumable: bool = False
    penalty_share: float = 0.0  # the price of a split, as a share of `Tallies.penalty_base`


class Selection(NamedTuple):
    tests: list[Test]  # sorted
    words: str  # which tests these are, for the scope of the proof; empty if none could matter


class _Grown(NamedTuple):
    cart: Cart
    tests: list[Test]  # its own, on the ordered columns and then on all columns
    words: str  # which these are


def select(features: list[Feature], tallies: Tallies, wanted: CandidateOptions) -> Selection:
    """Choose the tests. Two-valued columns and "is missing" are always among them."""
    if wanted.max_depth == 0 or not features:
        return Selection([], "")
    # An objective in Python, or a constraint, may tell apart rows that the guide does not.
    if (
        not (wanted.leaf_seconds or wanted.restriction)
        and tallies.leaf(np.arange(tallies.n_rows)).is_pure
    ):
        return Selection([], "")
    weights, limit = tallies.weights, wanted.max_thresholds
    out_of_time = bool if wanted.resumable else wanted.out_of_time
    grown = None
    if limit == "auto" and not wanted.resumable and _needs_screen(features, tallies):
        features, grown = _screened(features, tallies, wanted)
    tests = {Test(f.number, missing=True) for f in features if f.column.has_missing}
    tests.update(test for f in features if f.n_values <= 2 for test in _every_test(f, weights))
    rich = [f for f in features if f.n_values > 2]
    effort = Effort.of(tallies, wanted.leaf_seconds)
    size = auto_size(tallies.size, tallies.n_outputs, wanted.max_depth, wanted.min_leaf, effort)
    room = max(size - len(tests), MIN_CHOSEN_TESTS)

    cuts = limit if isinstance(limit, int) else sys.maxsize
    complete = [f for f in rich if f.n_values <= (cuts + 1 if f.ordered else ALL_SUBSETS_UP_TO)]
    if limit != "auto":
        _refuse_too_many(rich, cuts, limit, wanted.needs_bitsets)
    elif grown or sum(map(_count_tests, complete)) > room // (1 + (len(complete) < len(rich))):
        complete = []
    tests.update(test for feature in complete for test in _every_test(feature, weights))
    done = {feature.number for feature in complete}
    rest = {feature.number: feature for feature in rich if feature.number not in done}

    chosen = f"at most {limit} cuts a column"
    if rest:
        bins = Histograms(features, tallies)
        shallow = [] if grown else _tests_of_depth_4(bins, wanted, room)
        tests.update(shallow)
        penalty = wanted.penalty_share * tallies.penalty_base() if shallow else 0.0
        cart, own, whose = grown or _grow_cart(
            Cart(bins, wanted.min_leaf, out_of_time, penalty=penalty),
            features,
            wanted,
            MAX_TESTS - len(tests) - room,
        )
        if limit == "auto":
            room -= sum(map(_count_tests, complete))
            first: list[Test] = []
            if cart.stopped and not grown:
                room = MIN_CHOSEN_TESTS  # packing more would take as long as reading the table did
            elif larger := _larger_cart(bins, wanted):
                cart, first = larger
                room = max(
                    room,
                    local_search_size(tallies, wanted.min_leaf, wanted.memory_limit) - len(tests),
                )
            others = itertools.chain(first, candidates(cart, bins, rest, room // 2, room))
            _fill(tests, own, (test for test in others if test.column in rest), rest, room)
            seen = "targets" if tallies.labels is None else "labels"
            chosen = f"{_CHOSEN} with the {seen} in view, {whose}"
        else:
            own.sort(key=lambda test: -cart.proposals.get(test, 0))
            spread = candidates(cart, bins, rest, MAX_TESTS, max(cuts, SINGLE_LEVELS))
            _fill_each(tests, itertools.chain(own, spread), rest, cuts)
    return Selection(sorted(tests), _describe(features, list(rest.values()), chosen))


def has_further_rounds(wanted: CandidateOptions, words: str) -> bool:
    """Whether a fit over the tests that `words` describe goes on to cuts around its tree's."""
    depth = min(wanted.max_depth or 0, (wanted.max_leaves or sys.maxsize) - 1)
    is_plain = not (wanted.restriction or wanted.leaf_seconds or wanted.extra_depth)
    is_chosen = wanted.max_thresholds == "auto" and words.startswith(_CHOSEN)
    return is_plain and is_chosen and depth in (4, 5)


def _needs_screen(features: list[Feature], tallies: Tallies) -> bool:
    return is_wide([feature for feature in features if feature.n_values > 2], tallies.n_rows)


def _screened(
    features: list[Feature], tallies: Tallies, wanted: CandidateOptions
) -> tuple[list[Feature], _Grown]:
    """The columns of a wide table that get tests, and the CART over all columns that chose them."""
    screen = Screen(features, tallies, wanted.min_leaf)
    first = screen.best(np.arange(tallies.n_rows), _SCREENED)
    cart = Cart(Histograms(first, tallies), wanted.min_leaf, wanted.out_of_time, screen)
    grown = _grow_cart(cart, features, wanted, MAX_TESTS // 2)
    kept = {feature.number for feature in first}
    kept.update(test.column for test in (*cart.proposals, *grown.tests))
    return [f for f in features if f.number in kept or f.n_values == 2], grown


def settle(features: list[Feature], tallies: Tallies, wanted: CandidateOptions) -> CandidateOptions:
    """Decide whether "auto" is every threshold, and whether every threshold `needs_ranks`.

    Only the size of the problem decides that, and the kind of a saved search.
    """
    limit = wanted.max_thresholds
    if wanted.needs_bitsets != "" or wanted.max_depth == 0 or isinstance(limit, int):
        return replace(wanted, needs_ranks=False)
    ordered = [feature for feature in features if feature.ordered]
    few = min(max(_FEW_TESTS, _FEW_TESTS_A_COLUMN * len(features)), MAX_TESTS // 2)
    needs_ranks = sum(map(_count_tests, ordered)) > few
    every = replace(wanted, max_thresholds=None, needs_ranks=needs_ranks)
    if wanted.needs_ranks:
        return replace(every, needs_ranks=bool(ordered))
    if limit is None:
        return every
    if not _affords_every_threshold(features, tallies, every):
        return wanted
    if needs_ranks or not wanted.resumable:
        return every
    # A saved search over bitsets resumes over the chosen cuts, so any more cuts go by ranks.
    ranked = replace(every, needs_ranks=True)
    has_all = select(features, tallies, wanted).tests == select(features, tallies, every).tests
    return wanted if has_all or not _affords_every_threshold(features, tallies, ranked) else ranked


def _affords_every_threshold(
    features: list[Feature], tallies: Tallies, wanted: CandidateOptions
) -> bool:
    searched = wanted.max_depth and wanted.max_depth - wanted.extra_depth
    limits = [searched, wanted.max_leaves and wanted.max_leaves - 1]
    depth = min((limit for limit in limits if limit is not None), default=0)
    if depth not in EVERY_THRESHOLD_BUDGETS:
        return False
    if not any(feature.ordered and feature.n_values > 2 for feature in features):
        return False
    cuts = []
    for feature in features:
        if feature.ordered:
            has_missing = feature.column.has_missing
            cuts += [feature.n_values - 1 + has_missing] * (1 + has_missing)
        else:
            cuts += [1] * _most_subsets(feature)
    if wanted.needs_ranks:
        # The tests of categories are chosen as if for bitsets, and so within their limit.
        fits = sum(map(_most_subsets, (f for f in features if not f.ordered))) <= MAX_TESTS // 2
        work = wanted.searches, wanted.min_leaf, wanted.scores_shares
        return fits and affords_ranks(cuts, tallies, depth, wanted.memory_limit, *work)
    return sum(cuts) <= MAX_TESTS and affords_bitsets(
        sum(cuts), tallies, depth, wanted.min_leaf, wanted.memory_limit, wanted.searches
    )


def _most_subsets(feature: Feature) -> int:
    """About the most tests that a column of categories gets beside every threshold."""
    if feature.n_values <= ALL_SUBSETS_UP_TO:
        return max(_count_tests(feature) + feature.column.has_missing, 1)
    return min(3 * feature.n_values, 2 * SINGLE_LEVELS) * (1 + feature.column.has_missing)


def select_subsets(
    features: list[Feature], tallies: Tallies, wanted: CandidateOptions
) -> Selection:
    """The tests of categories that go beside every threshold of the other columns."""
    categories = {feature.number: feature for feature in features if not feature.ordered}
    partial = [f for f in categories.values() if f.n_values > ALL_SUBSETS_UP_TO]
    tests = []
    if categories:
        # Subsets are chosen where CART goes, so the ordered columns take part.
        among = features if partial else list(categories.values())
        tests = select(among, tallies, replace(wanted, max_thresholds=1)).tests
    tests = [test for test in tests if test.column in categories]
    return Selection(tests, _describe(features, partial, ""))


def _describe(features: list[Feature], partial: list[Feature], chosen: str) -> str:
    words = []
    if any(f.ordered for f in features):
        words.append(chosen if any(f.ordered for f in partial) else "every threshold")
    if categories := [f for f in features if not f.ordered]:
        some = any(not f.ordered for f in partial) or any(OTHER in f.values for f in categories)
        words.append("chosen subsets of categories" if some else "every subset of categories")
    if any(f.column.has_missing for f in features):
        words.append("missing values on either side")
    return "; ".join(words)


def _count_tests(feature: Feature) -> int:
    splits = feature.n_values - 1 if feature.ordered else 2 ** (feature.n_values - 1) - 1
    return splits * (1 + feature.column.has_missing)


def _every_test(feature: Feature, weights: NDArray[np.int64] | None) -> Iterator[Test]:
    """Every cut, or every way to part the levels."""
    if feature.ordered:
        for position in range(feature.n_values - 1):
            yield from feature.either_way(Test(feature.number, position))
        return
    codes, sizes = np.unique(feature.values, return_counts=True)
    if weights is not None:
        sizes = np.bincount(np.searchsorted(codes, feature.values), weights).astype(np.intp)
    n_levels = feature.n_values
    slots = np.where(codes < 0, n_levels, np.fmin(codes, n_levels + 1)).astype(np.intp)
    for members in range(1, 2 ** (len(slots) - 1)):
        side = members >> np.arange(len(slots)) & 1 == 1
        yield subset_test(feature.number, n_levels, slots, sizes, side)


def _refuse_too_many(rich: list[Feature], cuts: int, limit: object, obstacle: str | None) -> None:
    counts = {
        f.column.name: min(f.n_values - 1, cuts) * (1 + f.column.has_missing)
        for f in rich
        if f.ordered
    }
    if (total := sum(counts.values())) > MAX_TESTS:
        name, most = Counter(counts).most_common(1)[0]
        why = f" {obstacle}" if obstacle and limit is None else ""
        raise ValueError(
            f"max_thresholds={limit} makes {total:,} tests, {most:,} of them on column {name!r}; "
            f"the limit is {MAX_TESTS:,}.{why} Use max_thresholds='auto' or a smaller number, or "
            "round the values."
        )


def _grow_cart(cart: Cart, features: list[Feature], wanted: CandidateOptions, room: int) -> _Grown:
    variants = sorted({not feature.ordered for feature in features})
    sides = 1 + any(feature.column.has_missing for feature in features)
    max_splits = max(min(room // (len(variants) * sides), MAX_TESTS // 4), 1)
    depth = min(wanted.max_depth or _MAX_CART_DEPTH, _MAX_CART_DEPTH)
    tests: list[Test] = []
    whose = "CART's among them"
    for subsets in variants:
        reach, enough = depth, wanted.max_depth
        if wanted.max_leaves and wanted.max_leaves <= max_splits // 2 and depth > _FULL_CART_DEPTH:
            tests += sorted(cart.best_first(depth, subsets, wanted.max_leaves - 1))
            reach = enough = min(wanted.max_leaves - 1, _FULL_CART_DEPTH)
        while True:
            try:
                tests += sorted(cart.to_depth(reach, subsets, max_splits))
                break
            except TooManySplits:
                reach = min(reach - 1, max_splits.bit_length() - 1)
        if reach != enough and cart.reached_depth and subsets == variants[0]:
            whose = f"CART's down to depth {reach} among them"
    return _Grown(cart, tests, "as far as time allowed" if cart.stopped else whose)


def _overgrown(
    bins: Histograms, wanted: CandidateOptions, splits: int
) -> tuple[Cart, frozenset[Test]] | None:
    """CART with so many splits, if "auto" is to choose tests for a deep search of its own."""
    depth = min(wanted.max_depth or _MAX_CART_DEPTH, _MAX_CART_DEPTH)
    is_plain = not (wanted.resumable or wanted.restriction or wanted.leaf_seconds)
    if not (is_plain and wanted.max_thresholds == "auto" and depth > _FULL_CART_DEPTH):
        return None
    cart = Cart(bins, wanted.min_leaf, wanted.out_of_time)
    tests = cart.best_first(depth, any(not feature.ordered for feature in bins.features), splits)
    return None if cart.stopped else (cart, tests)


def _larger_cart(bins: Histograms, wanted: CandidateOptions) -> tuple[Cart, list[Test]] | None:
    """An overgrown CART and its tests, the best first, if the leaves allowed rule out a proof.

    The tree then comes from local search, which gains from many more tests than a proof can afford.
    A budget that all but suffices for CART's perfect fit is left out: such a tree is its own proof.
    """
    if (leaves := wanted.max_leaves or 0) not in _UNPROVABLE_LEAVES:
        return None
    grown = _overgrown(bins, wanted, min(_OVERGROWTH * leaves, MAX_AUTO_TESTS))
    if not grown or len(grown[1]) < _NEARLY_ENOUGH * leaves:
        return None
    cart, tests = grown
    return cart, sorted(tests, key=lambda test: (-cart.proposals[test], test))


def _tests_of_depth_4(bins: Histograms, wanted: CandidateOptions, room: int) -> list[Test]:
    """For a deep search under a penalty, where CART's own tests would more than fill the room.

    Most of those serve splits that cannot pay. With these in their place, the optimum of depth 4
    is among the starts, so that the looser limit gives no worse a tree.
    """
    if not wanted.penalty_share or wanted.max_leaves:
        return []
    grown = _overgrown(bins, wanted, splits := max(3 * room // 2, 2**_FULL_CART_DEPTH))
    if not grown or 3 * len(grown[1]) < 2 * splits:
        return []
    tests = select(bins.features, bins.tallies, replace(wanted, max_depth=4)).tests
    fits = len(tests) <= local_search_size(bins.tallies, wanted.min_leaf, wanted.memory_limit)
    return tests if fits else []


def _fill(
    tests: set[Test],
    own: list[Test],
    candidates: Iterator[Test],
    features: dict[int, Feature],
    room: int,
) -> None:
    """Add CART's tests, whatever their number, and then candidates while there is room."""
    full = len(tests) + room
    for test in own:
        if test.column in features:
            tests.update(features[test.column].either_way(test))
    while len(tests) < full and (candidate := next(candidates, None)):
        tests.update(features[candidate.column].either_way(candidate))


def _fill_each(
    tests: set[Test], ranked: Iterator[Test], features: dict[int, Feature], cuts: int
) -> None:
    """Give each column its own number of candidates."""
    room = {n: cuts if f.ordered else 2 * SINGLE_LEVELS for n, f in features.items()}
    for test in ranked:
        if room.get(test.column) and test not in tests:
            tests.update(features[test.column].either_way(test))
            room[test.column] -= 1
