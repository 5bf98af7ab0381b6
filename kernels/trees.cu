// The best trees of blocks, from their finished tables: `gpuodt/backends/blocks.py` on the device.
//
// No limit on leaves is treated as the limit of a full tree, which has one way to share them.
#include "platform.cuh"

constexpr i64 NEVER = 1ll << 60;  // above any cost, illegal ones included; two of it still add up
enum { TREE_COST, TREE_DEPTH, TREE_TESTS, TREE_LEAVES = TREE_TESTS + 3, TREE_FIELDS = 12 };

struct Split {
  i64 cost;
  int no, yes;  // the leaves of each side
};

// `Subtrees.errors` with the prices of `Blocks`, for the parent blockIdx.y.
struct Costs {
  const void* errors;  // [parent][sizes][2][2][n_a][n_b]
  i64* sides;          // [parent][2][8 or 1][n_b]: the best subtrees of depth 3, by leaves
  i64 error;
  i64 split;
  int is_wide;  // the errors have 64 bits
  int is_limited;
  int sizes;
  int n_a;
  int n_b;

  DEVICE i64 exactly(int size, int answers, int a, int b) const {
    const i64 at = ((((i64)blockIdx.y * sizes + size) * 4 + answers) * n_a + a) * n_b + b;
    const i64 found = is_wide ? ((const i64*)errors)[at] : ((const int*)errors)[at];
    return found * error + size * split;
  }

  // The best subtree of depth 2 in a cell, whose positions may come in either order.
  DEVICE i64 cell(int leaves, int say_a, int say_b, int a, int b) const {
    const int answers = a < b ? 2 * say_a + say_b : 2 * say_b + say_a;
    i64 best = NEVER;
    for (int size = 0; size < min(leaves, sizes); ++size)
      best = min(best, exactly(size, answers, min(a, b), max(a, b)));
    return best;
  }

  DEVICE i64& side(int leaves, int answer, int a) const {
    const int kept = is_limited ? 8 : 1;
    return sides[(((i64)blockIdx.y * 2 + answer) * kept + (leaves - 1) % kept) * n_b + a];
  }

  // The first best way to share the leaves between below(answer, leaves), of at most `most` each.
  template <typename Below>
  DEVICE Split join(int leaves, int most, Below below) const {
    leaves = min(leaves, 2 * most);
    Split best = {NEVER, 0, 0};
    for (int no = max(1, leaves - most); no <= min(most, leaves - 1); ++no) {
      const i64 cost = below(0, no) + below(1, leaves - no) + split;
      if (cost < best.cost) best = {cost, no, leaves - no};
    }
    return best;
  }

  // One side of a under the second test b. Position 0 stands for none.
  DEVICE Split second(int leaves, int answer, int a, int b) const {
    if (b == 0) return {cell(leaves, 1, answer, 0, a), 0, 0};
    return join(leaves, 4, [&](int say, int n) { return cell(n, answer, say, a, b); });
  }

  DEVICE Split top(int depth, int leaves, int a) const {
    if (depth == 3) return join(leaves, 4, [&](int say, int n) { return cell(n, 1, say, 0, a); });
    return join(leaves, 8, [&](int say, int n) { return side(n, say, a); });
  }
};

// A warp for each side of each top test, and each limit on its leaves.
KERNEL(128, 4) best_sides(Costs costs) {
  const i64 line = thread_id() / 32;
  const int a = line % costs.n_b, answer = line / costs.n_b % 2, size = line / costs.n_b / 2;
  if (a == 0 || size >= (costs.is_limited ? 8 : 1)) return;
  const int leaves = costs.is_limited ? size + 1 : 8;
  const auto cost = [&](int b) { return costs.second(leaves, answer, a, b).cost; };
  const i64 best = warp_first_least(0, costs.n_b, cost).value;
  if (lane_id() == 0) costs.side(leaves, answer, a) = best;
}

// A warp for each limit on leaves. `trees` is [parent][limits][TREE_FIELDS], and `tied` is
// [parent][2][n_b] or null. `own` has each parent's own limit, which `tied` is for.
KERNEL(32) best_trees(Costs costs, int most_depth, const int* tops, const int* own, i64* trees,
                      signed char* tied) {
  const int parent = blockIdx.y, leaves = costs.is_limited ? blockIdx.x + 1 : 16;
  Least best = {NEVER, 0};
  for (int size = 0; size < min(leaves, costs.sizes); ++size)
    best.offer({costs.exactly(size, 3, 0, 0), tops[parent * costs.sizes + size]});
  int depth = 2;
  for (int deeper = 3; deeper <= most_depth; ++deeper) {
    const auto cost = [&](int a) { return costs.top(deeper, leaves, a).cost; };
    const Least found = warp_first_least(1, costs.n_b, cost);
    if (found.value < best.value) best = found, depth = deeper;
  }

  i64* tree = trees + ((i64)parent * gridDim.x + blockIdx.x) * TREE_FIELDS;
  const Split shares = depth > 2 ? costs.top(depth, leaves, best.at) : Split{0, 0, 0};
  if (lane_id() == 0) {
    tree[TREE_COST] = best.value, tree[TREE_DEPTH] = depth, tree[TREE_TESTS] = best.at;
    tree[TREE_LEAVES] = leaves;
  }
  for (int answer = 0; answer < 2; ++answer) {
    const int share = answer ? shares.yes : shares.no;
    const auto second = [&](int b) { return costs.second(share, answer, best.at, b); };
    const Least first =
        warp_first_least(0, depth == 4 ? costs.n_b : 0, [&](int b) { return second(b).cost; });
    const Split below = first.at ? second(first.at) : Split{0, 0, 0};
    if (lane_id() == 0) {
      tree[TREE_TESTS + 1 + answer] = first.at, tree[TREE_LEAVES + 1 + answer] = share;
      tree[TREE_LEAVES + 3 + 2 * answer] = below.no, tree[TREE_LEAVES + 4 + 2 * answer] = below.yes;
    }
    if (!tied || (costs.is_limited && leaves != own[parent])) continue;
    for (int b = lane_id(); b < costs.n_b; b += 32) {
      const Split other = first.at ? second(b) : Split{0, 0, 0};
      const bool ties = first.at && other.cost == first.value;
      tied[((i64)parent * 2 + answer) * costs.n_b + b] = ties ? 1 + costs.is_limited * other.no : 0;
    }
  }
}
