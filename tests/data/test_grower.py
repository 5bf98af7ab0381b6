import numpy as np
import pytest

from gpuodt.data.grower import Grower
from gpuodt.tree.building import number_nodes


@pytest.mark.parametrize("seed", range(20))
def test_leaves_come_as_a_scan_of_all_leaves_picks_them(seed):
    rng = np.random.default_rng(seed)
    gains = rng.integers(0, 4, 31).tolist()  # by node of a perfect tree, with many ties
    limit, size = int(rng.integers(-1, 20)), int(rng.integers(1, 4))
    expected, leaves, left = [], [0], 31 if limit < 0 else limit
    while leaves and left:
        expected.append(sorted(leaves, key=lambda node: -gains[node])[: min(size, left)])
        left -= len(expected[-1])
        leaves = [node for node in leaves if node not in expected[-1]]
        leaves += [2 * node + side for node in expected[-1] if node < 15 for side in (1, 2)]

    grower = Grower([0], lambda new: [(gains[n], -n) if n < 31 else None for n in new], limit)
    found = []
    for chosen in grower.batches(size):
        assert all(split == -node for node, split in chosen)
        found.append([node for node, _ in chosen])
        grower.new_leaves += [2 * node + side for node in found[-1] for side in (1, 2)]
    assert found == expected


def test_no_leaf_is_scanned_after_the_last_split():
    scanned = []
    grower = Grower([0], lambda new: [scanned.append(node) or (1.0, "split") for node in new], 2)
    for node, _ in grower:
        grower.new_leaves += 2 * node + 1, 2 * node + 2
    assert scanned == [0, 1, 2]


@pytest.mark.parametrize(("tie", "order"), [(0.0, "bac"), (1e-9, "abc")])
def test_age_decides_between_gains_that_tie(tie, order):
    gains = {"a": 1.0, "b": 1.0 + 1e-12, "c": 0.5}
    grower = Grower("abc", lambda new: [(gains[leaf], None) for leaf in new], tie=tie)
    assert "".join(leaf for leaf, _ in grower) == order


def test_nodes_are_numbered_level_by_level_or_by_gain():
    def split_of(path):
        return (f"{path}?", f"{path}y", f"{path}n") if len(path) < 2 else None

    nodes, splits, children = number_nodes("", split_of)
    assert nodes == ["", "y", "n", "yy", "yn", "ny", "nn"]
    assert splits == {0: "?", 1: "y?", 2: "n?"}
    assert children.tolist() == [[2, 1], [4, 3], [6, 5]] + [[-1, -1]] * 4
    nodes, splits, children = number_nodes("", split_of, lambda path: path == "n")
    assert (nodes[3:], list(splits)) == (["ny", "nn", "yy", "yn"], [0, 2, 1])
    assert children[:3].tolist() == [[2, 1], [6, 5], [4, 3]]
