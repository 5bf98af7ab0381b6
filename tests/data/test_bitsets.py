import numpy as np
import pytest

from gpuodt.data.bitsets import MAX_TESTS
from tests.support.problems import bitsets, random_table


def stored_rows(data):
    """The table that the bitsets stand for, as sorted (class, answers...) rows."""
    bits = np.unpackbits(data.columns.view(np.uint8), axis=1, bitorder="little")
    sizes = 64 * np.diff(data.segment_start)
    table = np.vstack([np.repeat(data.segment_class, sizes), bits[1:-1]]).T
    assert not bits[:, bits[0] == 0].any()
    return sorted(map(tuple, np.repeat(table, np.repeat(data.segment_weight, sizes) * bits[0], 0)))


@pytest.mark.parametrize(("n_rows", "n_tests"), [(1, 1), (64, 8), (65, 64), (500, 70), (9000, 6)])
def test_bitsets_hold_exactly_the_table(n_rows, n_tests):
    X, y = random_table(np.random.default_rng(n_rows), n_rows, n_tests, 3)
    data = bitsets(X, y, 3)
    assert stored_rows(data) == sorted(map(tuple, np.column_stack([y, X[:, data.source]])))


def test_equal_rows_merge_into_weights():
    X, y = random_table(np.random.default_rng(0), 50_000, 6, 2)
    assert bitsets(X, y).n_stored < 1000


@pytest.mark.parametrize("chunk_words", [3, 1000])
def test_constant_duplicate_and_complementary_tests_are_dropped(chunk_words, monkeypatch):
    monkeypatch.setattr("gpuodt.data.bitsets._CHUNK_WORDS", chunk_words)
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    X = np.column_stack([a & ~a, a, ~a, a | ~a, b, a, ~b])
    assert bitsets(X, [0, 1, 1, 0]).source.tolist() == [1, 4]


def test_the_order_of_the_rows_does_not_matter():
    rng = np.random.default_rng(0)
    X, y = random_table(rng, 700, 12, 3)
    order = rng.permutation(len(y))
    np.testing.assert_array_equal(bitsets(X, y).columns, bitsets(X[order], y[order]).columns)


def test_sizes_past_the_limits_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="distinct tests; the limit is 4,096"):
        bitsets(rng.random((64, MAX_TESTS + 1)) < 0.5, np.arange(64) % 2)
    with pytest.raises(ValueError, match="300 classes"):
        bitsets(np.zeros((300, 1)), np.arange(300))
