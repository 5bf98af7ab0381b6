"""The one contract between the scheduler and its kernels.

A back end is bound to one `Bitsets` and one minimum leaf size, or to a `Table` of `Ranks`, where
every cut is a test. Covers are named by itemsets: rows of literals (see `Bitsets`), padded with 1.
All counts are in rows of the table, so weights apply. Every answer is an exact integer, and the
same on every back end.

For an objective other than counted errors it is also bound to a `Sums` or a `ByRows`. Three things
then change. Surveys and totals have that loss's channels where they had classes: for `Sums`, the
sums of its statistics in float64. A leaf's size is its ROWS channel. And a sweep's errors are the
loss's, in int64, with ILLEGAL_TICKS for ILLEGAL.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.objectives.prices import ILLEGAL as ILLEGAL
from gpuodt.objectives.prices import ILLEGAL_TICKS as ILLEGAL_TICKS

Covers = ParamSpec("Covers")
Found_co = TypeVar("Found_co", covariant=True)
Job_contra = TypeVar("Job_contra", contravariant=True)
Answer_co = TypeVar("Answer_co", covariant=True)


class BackendError(RuntimeError):
    """A back end cannot run here, or its device failed in the middle of a search."""


class Cancelled(Exception):
    """A sweep gave up because its `Stop` was set."""


class Stop:
    """A request to abandon sweeps, which compiled code can poll through `flag`."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int32)

    def set(self) -> None:
        self.flag[0] = 1

    def check(self) -> None:
        if self.flag[0]:
            raise Cancelled


class Survey(NamedTuple):
    """How each column divides each cover."""

    # [covers, n_tests + 2, classes]: the cover's rows that each column of the bitsets holds.
    counts: NDArray[Any]
    # [covers, n_tests + 1]: the column splits the cover into two non-empty parts, and no earlier
    # column gives the same two parts, in either order. Always false for column 0.
    distinct: NDArray[np.bool_]


@dataclass(frozen=True)
class Sweep:
    """A batch of parent covers, to be answered with the best depth-2 subtrees of their cells.

    Each parent brings its own list of columns. Position 0 of the list is column 0, which every
    row passes. Positions a and b cut the parent into four *cells*, one per pair of answers:

    * (0, 0) leaves the parent whole, as cell (1, 1). That is all that `depth` 2 asks for.
    * (0, b) extends it by one test, as cells (1, 0) and (1, 1). `depth` 3 adds these.
    * (a, b) with 0 < a < b extends it by two. `depth` 4 adds these.

    A cell's subtree is a leaf, or has a test at a third position i > 0, other than a and b, over
    two subtrees of depth at most 1 that may use any listed test. Three tests cut out the same
    eight covers in whichever order they are asked, so a kernel finds their best stumps once, for
    a < b < i, and credits all of (a, b), (a, i) and (b, i).

    `first` and `last` cut a depth-4 sweep into independent parts. A part covers the leaves of the
    pairs with `first <= a < last`, and the triples whose least position is in that range. Tables
    of parts merge by `np.minimum`, and row a is complete once the parts up to a are merged. The
    triples with least position 0 credit only row 0. Depths 2 and 3 have the range 0 to 1.
    """

    itemsets: NDArray[np.int32]  # [parents, literals]; each covers at least the minimum leaf size
    tests: NDArray[np.int32]  # [parents, width]: columns by position, padded with 0
    n_tests: NDArray[np.int32]  # [parents]: positions in use, position 0 included
    n_rows: NDArray[np.int32]  # [parents]: rows in each cover
    depth: int  # 2, 3 or 4
    first: int
    last: int
    # Answer for at most 1, 2, 3 and 4 leaves, not for 4 alone. Split penalties and size budgets
    # follow from these four numbers, so the kernels stay in whole rows.
    sized: bool

    @property
    def shape(self) -> tuple[int, int, int, int, int, int]:
        """The shape of `Subtrees.errors`."""
        parents, width = self.tests.shape
        n_a, n_b = (width if self.depth == 4 else 1), (width if self.depth >= 3 else 1)
        return parents, 4 if self.sized else 1, 2, 2, n_a, n_b

    @property
    def n_subtrees(self) -> int:
        """How many depth-2 subtrees it completes."""
        total = 0
        for width in self.n_tests.tolist():
            if self.first == 0:
                total += 1 if self.depth == 2 else 2 * width - 1
            first, last = max(self.first, 1), min(self.last, width)
            total += 2 * max(0, last - first) * (2 * width - first - last - 1)
        return total


class Subtrees(NamedTuple):
    """The answer to a `Sweep`."""

    # [parents, sizes, answer to a, answer to b, a, b]: the fewest errors in that cell. Every leaf
    # must hold the minimum leaf size; when that is 1, an empty leaf is legal and has no errors.
    # ILLEGAL where no subtree qualifies, and wherever the sweep names no cell.
    errors: NDArray[Any]
    # [parents, sizes]: the first position that heads a best subtree of the whole parent, or 0 if
    # the leaf is as good. All 0 when `first` > 0.
    top: NDArray[np.int32]


@dataclass(frozen=True)
class Blocks(Sweep):
    """A batch of parent covers, each to be answered with its best tree of at most `depth` levels.

    A tree costs `error` for each error and `split` for each split. `first` and `last` span all the
    roots, and `sized` is set if there is a price or a limit on leaves.
    """

    error: int
    split: int
    leaves: NDArray[np.int64]  # [parents]: the limit, below 2 ** depth; or 0 for all of them
    lower: NDArray[np.int64]  # [parents]: a cost that no tree within the limit falls below
    bound: NDArray[np.int64]  # [parents]: only trees that cost less are of use
    ties: bool  # `Trees.tied` is wanted

    @property
    def n_sizes(self) -> int:
        """Under a limit, the answer is for at most 1, 2, ... leaves, up to a full tree's."""
        return 2**self.depth if self.leaves[0] else 1


class Trees(NamedTuple):
    """The answer to `Blocks`.

    Of the best trees it names the shallowest, counting 2 for one that is shallower still, and of
    those one whose top position comes first. Leaves are shared in the first best way, by the leaves
    of the "no" side. *Places* are numbered as in a heap: 0 is the top, and 2k + 1 + answer lies
    below k. A place is named down to where a subtree of depth 2 is best, which is quick to find.

    A back end that prunes may leave a tree unnamed, if it costs the bound or is for another limit
    than the parent's own. Its depth is then 0, and its cost is a lower bound.
    """

    cost: NDArray[np.int64]  # [parents, sizes]
    depth: NDArray[Any]  # [parents, sizes]
    # [parents, sizes, places]: the position of each place's test, or 0 for a subtree of depth 2.
    # The top is named at depth 2 as well, unless the leaf is as good.
    tests: NDArray[Any]
    # [parents, sizes, 2 * places + 1]: the leaves that each place may use. None without a limit.
    leaves: NDArray[Any] | None
    # [parents, answer, width], for a tree of depth 4 within the parent's own limit: positive at
    # each position that heads a best subtree of that side, unless one of depth 2 is as good. It is
    # 1 more than the leaves of that subtree's "no" side. None makes the caller ask for the sides.
    tied: NDArray[np.int8] | None = None


class CutSurvey(NamedTuple):
    """The best legal cuts of each axis in one cover of `Ranks`. Ties go to the first."""

    gain: NDArray[np.float64]  # [axes]: in merit; minus infinity if there is no legal cut
    cut: NDArray[np.int32]  # that gains so much
    rows: NDArray[np.intp]  # that answer yes to it
    saving: NDArray[np.float64]  # in errors
    stump: NDArray[np.int32]  # the cut that saves so much


@dataclass(frozen=True)
class CutSweep:
    """A batch of covers of `Ranks`, each to be answered with its best depth-2 subtree.

    A subtree's root is a legal cut of an axis from `first` to before `last`. Each side of it is a
    leaf or a stump on any cut. Costs are `error` for each error and `split` for each split.
    """

    itemsets: NDArray[np.int32]  # [covers, literals], none of them empty
    min_leaf: NDArray[np.int64]  # [covers]
    unsplit: NDArray[np.int64]  # [covers]: the answer whose side must be a leaf, or -1
    lower: NDArray[np.int64]  # [covers]: a cost that no such subtree falls below
    bound: NDArray[np.int64]  # [covers]: only subtrees that cost less are of use
    first: int
    last: int
    error: int
    split: int
    ties: bool  # of equal subtrees, name one whose root comes first

    @property
    def n_subtrees(self) -> int:
        return len(self.itemsets) if self.first == 0 else 0


class Roots(NamedTuple):
    """The answer to a `CutSweep`. Its costs are the same on every back end."""

    cost: NDArray[np.int64]  # [covers]: the least of the bound, the leaf and the best subtree
    cut: NDArray[np.int64]  # [covers]: the subtree's root if it beats both of the others, else 0
    leaf: NDArray[np.int64]  # [covers]: the cost of the leaf


@dataclass(frozen=True)
class SubtreeSearch:
    """A node of any depth, to be solved under a bound and within so much work."""

    itemset: tuple[int, ...]
    depth: int
    discrepancies: int
    lower: int  # a cost that no such subtree falls below
    bound: int  # only subtrees that cost less are of use
    allowance: int  # of work, in units of about a nanosecond
    # Under a limit on discrepancies: keep the first of the best trees, in the order of the tests.
    ties: bool = False
    screens: bool = False  # with `ties`, try a branch only once it is good without the limit


class Searched(NamedTuple):
    """The answer to a `SubtreeSearch`. Its bounds are true even if the allowance ended the work."""

    lower: int
    upper: int
    codes: list[int]  # the `search.plan` of a subtree that costs `upper`
    n_subtrees: int  # of depth 2, that were solved on the way


class SearchRules(NamedTuple):
    """What every `SubtreeSearch` of one fit has in common."""

    error: int  # the price of one
    split: int
    min_leaf: int
    any_depth: bool  # no depth is handed down
    block_depth: int  # nodes of at most this depth have no limit on discrepancies
    ties: bool = False  # each search sets this and the next
    screens: bool = False


class SubtreeSearcher(Protocol):
    """Solves whole subtrees of counted errors. It may be called from several threads at once."""

    @property
    def nbytes(self) -> int:
        """Of its tables."""

    @property
    def has_overflowed(self) -> bool:
        """Whether a table or a stack has been full, so that further tries may not add up."""

    def sweep(self, job: SubtreeSearch, stop: Stop) -> Searched:
        """Raises `Cancelled` soon after `stop` is set."""


class ChildSweep(NamedTuple):
    """The root's tests of the ranks from `first` to before `last`."""

    first: int
    last: int
    n_subtrees: int = 0  # of depth 2, that it completes


class Child(NamedTuple):
    """A best subtree of depth 4. Its tests may send all rows one way."""

    errors: int
    top: int
    no: int  # the test that heads that side
    yes: int


class ChildSweeper(Protocol):
    """Solves both children of each of the root's tests at depth 4, with no other limit or price."""

    streams: int
    batch_seconds: float
    nbytes: int  # at most, with all its threads at work

    def sweep(self, job: ChildSweep, stop: Stop) -> list[Any]:
        """Something for `settle`, for each test; or nothing if it has had to give up.

        Several threads may call it at once.
        """

    def settle(self, rank: int, swept: Any) -> tuple[Child, Child]:
        """The tests must come in their order, as each rests on those before it."""


class Backend(Protocol[Covers, Found_co, Job_contra, Answer_co]):
    """Batched kernels. Every method blocks, and may be called from several threads at once."""

    @property
    def name(self) -> str:
        """One of "cuda", "cpu" and "numpy". These four may change in a search under "auto"."""

    @property
    def kernels(self) -> str:
        """In words, which instructions or device do the counting."""

    @property
    def streams(self) -> int:
        """The sweeps that are worth keeping in flight together."""

    @property
    def batch_seconds(self) -> float:
        """A sweep should take about this long, for its overhead to be small."""

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        """[covers, classes]: the rows of each class in each cover. Covers may be empty."""

    def survey(self, *covers: Covers.args, **by_name: Covers.kwargs) -> Found_co:
        """Try every test once within some covers."""

    def sweep(self, job: Job_contra, stop: Stop) -> Answer_co:
        """Solve depth-2 subtrees exactly. Raises `Cancelled` soon after `stop` is set."""

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        """A rough time for one triple of tests in a cover of that size. It sizes batches.

        Over `Ranks` the tests are axes, and the time is that for all the roots of one axis.
        """

    def close(self) -> None:
        """Let go of buffers and device memory."""


class BitsetBackend(Backend[[NDArray[np.int32]], Survey, Sweep, Subtrees], Protocol):
    """It surveys a batch of itemsets, whose covers may be empty."""

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        """The best tree of each block. Raises `Cancelled` soon after `stop` is set.

        `sweep` serves a block that is long enough to go in parts, and whoever needs every cell.
        """

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        """The optimum of every cell of a lattice. Raises `Cancelled` soon after `stop` is set."""

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        """None if the device has no room for it."""


# It surveys one cover, given as a mask of rows and a minimum leaf size. See `Table.survey`.
CutBackend: TypeAlias = Backend[[NDArray[np.bool_], int], CutSurvey, CutSweep, Roots]
# For code that passes jobs and answers along without reading them.
AnyBackend: TypeAlias = Backend[..., Any, Any, Any]
