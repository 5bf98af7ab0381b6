"""What the driver asks of a kind of frame, and of the space in which such frames live."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuodt.backends.protocol import ILLEGAL, AnyBackend
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.protocol import Loss
from gpuodt.search import bounds
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, Sweeper, block_seconds
from gpuodt.search.budget import Budget
from gpuodt.search.cache import Cache, NodeBounds, Shares
from gpuodt.search.node import INFINITE, UNLIMITED, Cover, Itemset, Node, as_array
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.plan import Places

FrameState = dict[str, Any]  # plain values, which JSON can hold


class Branch(NamedTuple):
    """A test at the top of a tree, with its children's limits and costs."""

    test: int
    leaves: Shares
    costs: tuple[int, int]
    discrepancies: int = UNLIMITED


class Wave(NamedTuple):
    """A frame's next step. It may be empty, if the frame got on without help."""

    blocks: Sequence[tuple[Hashable, BlockRequest]] = ()  # for the kernels, each with its slot
    child: Frame | None = None  # to work on next, which may be new


class Context(Protocol):
    """What a frame may ask of the driver."""

    cache: Cache
    budget: Budget

    def look_up(self, node: Node, proven: int = ...) -> NodeBounds: ...

    def goes_whole(self, node: Node, known: NodeBounds, bound: int) -> bool: ...

    def wave_size(self, n_tests: int, rows: int, limited: bool, n_waiting: float) -> int: ...

    @property
    def streams(self) -> int: ...


class Frame(ABC):
    """An open subproblem, too deep for the kernels alone. A *slot* names one of its children.

    Its bounds are true at every moment, so the search may stop between any two calls.
    """

    def __init__(self, node: Node, bound: int, strategy: str, ties: bool) -> None:
        self.node, self.strategy, self.ties = node, strategy, ties
        self.bound = bound  # only trees that cost less are of use; `tighten` lowers it
        self.parent: tuple[Frame, Any] | None = None  # with this frame's slot there
        self.level = 0
        self.open: dict[Any, Frame] = {}  # by slot
        self.stays = False  # it is not to be sent to another process
        self.is_away = self.is_closed = False
        self.adopted: list[bytes] = []  # the keys of saved frames that came back with it
        self.held = 0  # bytes that are accounted for

    @property
    @abstractmethod
    def bounds(self) -> NodeBounds: ...

    @property
    @abstractmethod
    def branch(self) -> Branch | None:
        """With `ties`, once it is done: the first branch of the best trees that beat its bound."""

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether it is solved, or shown to cost its bound."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def share_done(self) -> float:
        """Roughly the share of its work that is settled for good."""

    @abstractmethod
    def review_children(self) -> list[Frame]:
        """Lower the bounds of the open children, and return those that are of no more use."""

    @abstractmethod
    def next_wave(self, context: Context) -> Wave | None:
        """None if all that is left is in flight."""

    @abstractmethod
    def on_blocks(self, answers: Sequence[tuple[Any, Answer]]) -> None:
        """Take in answers from the kernels, each with its slot."""

    @abstractmethod
    def on_child(self, slot: Any, child: Frame) -> None:
        """Take in the bounds of an open child."""

    @abstractmethod
    def set_waiting(self, slot: Any, waits: bool) -> None:
        """Note whether all of a child's work is in flight."""

    @abstractmethod
    def needs(self, slot: Any) -> bool:
        """Whether a block that is in flight could still matter."""

    @abstractmethod
    def save(self) -> FrameState:
        """What it has learned, without what it waits for."""

    @abstractmethod
    def restore(self, state: FrameState) -> None:
        """Take in what a frame for the same node had learned, under any bound."""

    def tighten(self, bound: int) -> None:
        self.bound = bound

    def adopt(self, slot: Any, child: Frame) -> Frame:
        child.parent, child.level = (self, slot), self.level + 1
        return child

    def walk(self) -> Iterator[Frame]:
        """Every open frame from this one down, level by level."""
        frames = [self]
        for frame in frames:
            yield frame
            frames += frame.open.values()


class Space(ABC):
    """Turns itemsets into covers through a back end, and covers into subproblems."""

    kind: str  # as checkpoints name it
    data: Bitsets
    block_depth: int  # the levels that the kernels solve without a frame
    survey_size: int  # covers that one survey may take without growing large or holding up a stop
    any_depth = False  # no depth is handed down, so that each cover is one subproblem
    tells_sides = False  # a cover's `sides` are [rows / errors / ..., answer, test], for all tests

    def __init__(
        self, loss: Loss, backend: AnyBackend, problem: Problem, options: SearchOptions
    ) -> None:
        self.loss, self.backend, self.problem = loss, backend, problem
        self.min_leaf, self.bounds_off = problem.min_leaf, options.bounds_off
        self.prices = loss.prices(problem.split_penalty)
        self.whole = np.dtype(np.int32 if self.prices.illegal == ILLEGAL else np.int64)  # errors

    @abstractmethod
    def survey(self, itemsets: Sequence[Itemset]) -> list[Cover]: ...

    @abstractmethod
    def node(self, cover: Cover, depth: int, leaves: int, discrepancies: int = UNLIMITED) -> Node:
        """Pose a subproblem with its limits in their tightest form, so that equal ones meet."""

    @abstractmethod
    def frame(self, node: Node, known: NodeBounds, bound: int, strategy: str, ties: bool) -> Frame:
        """With `ties`, the frame also finds its `branch`."""

    @abstractmethod
    def batch(self, requests: list[BlockRequest], listener: Listener) -> Batch: ...

    @abstractmethod
    def memory_limit(self, root: Node, asked: int | None) -> int:
        """The limit in bytes. One that the search cannot keep is refused."""

    @abstractmethod
    def fingerprint(self) -> str:
        """What a checkpoint must agree with, whatever the order of the rows."""

    @abstractmethod
    def fall_back(self) -> None:
        """Go on without a device that has failed."""

    def backend_for(self, relaxed: bool) -> AnyBackend:
        return self.backend

    def sweeper_for(self, job: Any, relaxed: bool) -> Sweeper:
        """What runs a part of a batch that another process has made."""
        return self.backend_for(relaxed)

    def suits_kernel(self, node: Node) -> bool:
        """Whether a kernel should try a node that is no block, before it gets a frame."""
        return False

    def marks(self, itemset: Itemset) -> list[int] | None:
        """Bits that are set in the keys of all covers within its own, if keys have such bits."""
        return None

    def place_cuts(self, tree: Places) -> Places:
        """A finished tree, with each test moved among those that divide its rows alike."""
        return tree

    def root(self) -> Node:
        (cover,), problem = self.survey([()]), self.problem
        depth = UNLIMITED if problem.max_depth is None else problem.max_depth
        return self.node(cover, depth, min(problem.max_leaves or 0, cover.rows))

    def request(
        self,
        node: Node,
        lower: int,
        bound: int = INFINITE,
        ties: bool = False,
        relaxed: bool = False,
    ) -> BlockRequest:
        n_tests, depth = len(node.cover.tests), node.depth
        seconds = block_seconds(self.backend_for(relaxed), n_tests, node.cover.rows, depth)
        nbytes = self.table_bytes(n_tests, depth, node.leaves > 0)
        return BlockRequest(node, lower, bound, ties, relaxed, seconds, nbytes)

    def table_bytes(self, n_tests: int, depth: int, limited: bool) -> int:
        """The size of a block's table."""
        sizes = 4 if limited or self.prices.split else 1
        return 4 * self.whole.itemsize * sizes * (n_tests + 1) ** max(0, depth - 2)

    def leaf_errors(self, itemsets: Sequence[Itemset]) -> list[int]:
        return self.loss.leaf_errors(self.backend.totals(as_array(itemsets))).tolist()

    def _tighten(self, cover: Cover, depth: int, leaves: int, min_leaf: int) -> tuple[int, int]:
        """The depth that can be of use, and the limit on leaves if it still binds."""
        depth = min(depth, leaves - 1 if leaves else depth)
        if "depth" not in self.bounds_off:
            avoidable = cover.errors - cover.floor
            depth = min(depth, bounds.useful_depth(cover.rows, avoidable, min_leaf, self.prices))
        return depth, 0 if leaves >> depth else leaves
