import gc
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from gpuodt.search import Problem, SearchOptions, plan, solve
from gpuodt.search.budget import Memory
from gpuodt.search.cache import Cache, Choice, Entry
from gpuodt.search.frames.binary.strategies import STRATEGIES
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.problems import bitsets

pytestmark = pytest.mark.usefixtures("frames_only")

RNG = np.random.default_rng(0)
DATA = bitsets(RNG.random((500, 12)) < 0.5, RNG.integers(2, size=500))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_limit_holds_and_leaves_the_tree_alone(strategy):
    free = solve(DATA, Problem(6), SearchOptions(strategy, backend="cpu"))
    limit = 80_000
    tight = solve(DATA, Problem(6), SearchOptions(strategy, memory_limit=limit, backend="cpu"))
    assert free.result.peak_bytes > 2 * limit
    assert (free.result.cache_evictions, free.result.cache_hits > 0) == (0, True)
    assert tight.result.peak_bytes <= limit
    assert tight.result.cache_evictions > 0
    assert tight.result.optimal
    assert naive.as_tuples(tight.nodes) == naive.as_tuples(free.nodes)


def test_a_limit_too_small_is_refused_with_a_size_that_works():
    with pytest.raises(ValueError, match="memory_limit is 100 bytes") as caught:
        solve(DATA, Problem(5), SearchOptions(memory_limit=100, backend="cpu"))
    needed = int(re.search(r"need ([\d,]+) bytes", str(caught.value))[1].replace(",", ""))
    assert solve(DATA, Problem(5), SearchOptions(memory_limit=needed, backend="cpu")).result.optimal


def test_the_least_recently_used_entry_goes_first():
    cache = Cache(Memory(10**6), max_entries=2)
    for key in (b"a", b"b"):
        cache.put(key, Entry(0, 1, plan.LEAF))
    cache.get(b"a")
    cache.put(b"c", Entry(0, 1, plan.LEAF))
    assert list(cache.entries) == [b"a", b"c"]


def test_the_cache_takes_no_more_than_it_counts():
    limit = 2_000_000
    gc.collect()
    tracemalloc.start()
    cache = Cache(Memory(limit), None)
    for n in range(1000, 20_000):
        entry = Entry(n + 1, n + 2, n.to_bytes(28, "little"), 0, Choice(n + 3, 4, (0, 0)))
        cache.put(n.to_bytes(36, "little"), entry)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert limit / 2 < used <= limit


@pytest.mark.parametrize("problem", [Problem(None, 2), Problem(9, max_leaves=150)])
def test_what_the_limit_does_not_count_stays_small(problem):
    """The greedy tree has thousands of nodes, or a frame has 149 ways to share its leaves."""
    rng = np.random.default_rng(0)
    X = rng.random((6000, 100)) < 0.5
    data = bitsets(np.vstack([X, X[:500]]), rng.integers(2, size=6500))
    options = {"memory_limit": 16_000_000, "backend": "cpu", "n_jobs": 1, "started": 0}
    solve(DATA, replace(problem, max_depth=3), SearchOptions(**options))
    tracemalloc.start()
    solve(data, problem, SearchOptions(**options, time_limit=1, clock=FakeClock(0.004)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 24_000_000


def test_an_entry_that_is_improved_is_counted_once():
    memory = Memory(1 << 20)
    cache = Cache(memory, None)
    cache.put(b"key", Entry(0, 99, b""))
    size = memory.peak
    for lower in range(99):
        cache.put(b"key", Entry(lower, 99, b""))
    assert memory.peak == size
