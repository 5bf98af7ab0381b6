"""A frontier batch: blocks that go to the kernels together, whole or a range of roots at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from math import comb
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from gpuodt.backends.protocol import AnyBackend, Stop
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search.cache import Cache, Entry, NodeBounds
from gpuodt.search.node import UNLIMITED, Node

# Reading a table takes a few copies of it, some of them twice as wide.
TABLE_COPIES = 6


class BlockRequest(NamedTuple):
    """A block to solve, or a deeper node that suits a kernel. `Space.request` makes one."""

    node: Node
    lower: int  # a known bound: a tree that reaches it ends the block early
    bound: int  # only trees that cost less are of use
    ties: bool  # of the best trees, find the one that the tie rule picks
    relaxed: bool  # only bound it, by `bounds.relaxation_pays`
    seconds: float  # a rough time for its sweep
    nbytes: int  # of its table


class Answer(NamedTuple):
    request: BlockRequest
    entry: Entry
    is_final: bool

    @property
    def bounds(self) -> NodeBounds:
        is_free = self.request.node.discrepancies == UNLIMITED
        return NodeBounds(self.entry, self.entry.lower if is_free else NO_BOUND)


class Listener(Protocol):
    """Whoever waits for a batch."""

    def on_answers(self, answers: list[Answer]) -> bool:
        """Take in what a part of the sweep has shown, and say whether more is wanted."""

    def withdraw(self, requests: list[BlockRequest]) -> bool:
        """Stop waiting for these blocks if none is needed any longer, and say whether it did."""


class Sweeper(Protocol):
    """What an executor needs of a batch's back end."""

    @property
    def batch_seconds(self) -> float: ...

    @property
    def streams(self) -> int: ...

    def sweep(self, job: Any, stop: Stop, /) -> Any: ...


class PartialBlock(NamedTuple):
    """A block whose first roots are swept."""

    roots_done: int
    arrays: Sequence[NDArray[Any]]  # two, which its kind of batch understands


class Batch(ABC):
    """Blocks of one depth, of which all or none limit their leaves, or are relaxed.

    An executor takes parts, sweeps them, and hands their results back in order.
    """

    n_roots: int  # a sweep can be cut between any two of these
    nbytes: int  # of the table that one part gives
    reads_tables = False  # it needs each part's table, and not only the best trees

    def __init__(
        self, backend: Sweeper, requests: Sequence[BlockRequest], listener: Listener
    ) -> None:
        self.backend, self.listener = backend, listener
        self.requests = list(requests)  # those that are unfinished
        # Only a block that is too long to share a batch is worth saving in the middle.
        self.is_resumable = len(requests) == 1 and not requests[0].relaxed
        self.roots_sent = self.roots_done = 0
        self.is_started = False

    @property
    def seconds(self) -> float:
        """A rough time for all the roots."""
        return sum(request.seconds for request in self.requests)

    @property
    def is_ready(self) -> bool:
        """Whether there is a part to send."""
        return bool(self.requests) and self.roots_sent < self.n_roots

    @property
    def is_early(self) -> bool:
        """Whether its best-ranked roots, which hold most of a block's gain, are still to go."""
        return self.roots_sent <= 2

    def end_after(self, seconds: float) -> int:
        """Where the shortest next part that takes so long ends."""
        first, whole = self.roots_sent, self.seconds
        ends = range(first + 1, self.n_roots)
        return next((e for e in ends if whole * self.share(first, e) >= seconds), self.n_roots)

    def take_part(self, end: int | None = None) -> tuple[Any, float]:
        """The next sweep to run, and roughly its seconds. By default it suits the back end."""
        first, self.roots_sent = self.roots_sent, end or self._next_end()
        return self._job(first, self.roots_sent), self.seconds * self.share(first, self.roots_sent)

    def sweep(self, job: Any, stop: Stop, /) -> Any:
        """Run a part. Several threads may call it at once, so it leaves the batch as it is."""
        return self.backend.sweep(job, stop)

    def n_subtrees(self, job: Any, result: Any) -> int:
        """How many subtrees of depth 2 a part has solved."""
        return int(job.n_subtrees)

    def absorb(self, job: Any, result: Any, cache: Cache) -> None:
        """Take in the result of the next part."""
        answers = self._read(job, result, cache)
        self.roots_done = job.last
        self.deliver(answers, cache)

    def deliver(self, answers: list[Answer], cache: Cache) -> None:
        for answer in answers:
            cache.put(answer.request.node.key, answer.entry)
        finished = {id(answer.request) for answer in answers if answer.is_final}
        wanted = self.listener.on_answers(answers)
        self.requests = [each for each in self.requests if wanted and id(each) not in finished]

    @abstractmethod
    def share(self, first: int, last: int) -> float:
        """The share of the work that lies in a range of roots."""

    def save(self) -> PartialBlock:
        """Only a batch that is resumable is asked for this, and for `restore`."""
        raise NotImplementedError

    def restore(self, partial: PartialBlock) -> None:
        raise NotImplementedError

    def _next_end(self) -> int:
        return self.n_roots

    @abstractmethod
    def _job(self, first: int, last: int) -> Any: ...

    @abstractmethod
    def _read(self, job: Any, result: Any, cache: Cache) -> list[Answer]:
        """The answers so far. What else the sweep has shown goes to the cache."""


MakeBatch = Callable[[list[BlockRequest], Listener], Batch]


def block_seconds(backend: AnyBackend, n_tests: int, rows: int, depth: int) -> float:
    """A rough time for a sweep."""
    return comb(n_tests + 1, depth - 1) * backend.triple_seconds(n_tests + 1, rows)


def group(
    requests: Sequence[BlockRequest], most_seconds: float, most_bytes: float
) -> Iterator[list[BlockRequest]]:
    """Cut a list of blocks into batches, none of which outgrows its time or its memory."""

    def kind(request: BlockRequest) -> tuple[int, bool, bool]:
        return request.node.depth, request.node.leaves > 0, request.relaxed

    for _, alike in groupby(sorted(requests, key=kind), key=kind):
        batch: list[BlockRequest] = []
        seconds, nbytes = 0.0, 0
        for request in alike:
            seconds, nbytes = seconds + request.seconds, nbytes + request.nbytes
            if batch and (seconds > most_seconds or nbytes > most_bytes):
                yield batch
                batch, seconds, nbytes = [], request.seconds, request.nbytes
            batch.append(request)
        yield batch
