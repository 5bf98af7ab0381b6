// Every child of a node of depth 5, as in `gpuodt/backends/cpu/children.py`.
//
// The parents of a batch are the "no" and "yes" children of the positions from `first` on. Each has
// swept only the triples that come after its own test, and has kept their stumps.
#include "layout.cuh"

// What all the batches so far have shown, in scores, which start at zero.
struct Shared {
  int* triples;  // [8 covers][triples]: the best subtree of depth 2 under an earlier test
  u64* pairs;    // [n][n][4 cells]: of depth 3, as score << 32 | ~(the position that heads it)
  int n;

  DEVICE int& triple(int cover, int rank) const {
    return triples[(i64)cover * triples_after(0, n) + rank];
  }
  DEVICE u64& pair(int a, int b, int answers) const { return pairs[(a * n + b) * 4 + answers]; }
};

// One thread per triple and cover (y). Each test of the batch heads the triples that come after it.
KERNEL(256) offer_tests(Shared shared, Children children, int n_tests) {
  const int rank = thread_id(), cover = blockIdx.y;
  if (rank >= children.triples) return;
  int best = shared.triple(cover, rank);
  for (int k = 0; k < n_tests && rank < triples_after(children.first + k, shared.n); ++k)
    best = max(best, children.stump(2 * k, cover, rank) + children.stump(2 * k + 1, cover, rank));
  shared.triple(cover, rank) = best;
}

// One thread per triple that begins with the test blockIdx.y of the batch. That triple's subtrees
// are now complete, and each of its tests in turn heads one of depth 3.
KERNEL(128) credit_pairs(Shared shared, Scores<int> scores) {
  const int n = shared.n, row = thread_id();
  const Rows rows = {3, scores.children.first, 0, pairs_after(0, n)};
  if (row >= rows.end(n)) return;
  const Triple triple = rows.triple(row, n);
  int best[8];
#pragma unroll
  for (int s = 0; s < 8; ++s)
    best[s] = max(shared.triple(s, triples_after(triple.a, n) + row),
                  scores.cell(2 * blockIdx.y + s / 4, 0, s % 4, triple.b, triple.i) - 1);
  const auto offer = [](u64& cell, int score, int head) {
    const u64 key = (u64)score << 32 | ~(u32)head;
    if (key > __ldcg(&cell)) atomicMax(&cell, key);
  };
#pragma unroll
  for (int s = 0; s < 4; ++s) {
    const int spread = s + (s & 2);  // leaves room for the answer to b
    offer(shared.pair(triple.a, triple.b, s), best[2 * s] + best[2 * s + 1], triple.i);
    offer(shared.pair(triple.a, triple.i, s), best[spread] + best[spread + 2], triple.b);
    offer(shared.pair(triple.b, triple.i, s), best[s] + best[s + 4], triple.a);
  }
}

// A warp per child. `out` is [child][its score, its top, and the tops of its two sides].
KERNEL(32) best_children(Shared shared, int first, int* out) {
  const int test = first + blockIdx.x / 2, answer = blockIdx.x % 2;
  const auto side = [&](int other, int say) {
    return test < other ? shared.pair(test, other, 2 * answer + say)
                        : shared.pair(other, test, 2 * say + answer);
  };
  const Least best = warp_first_least(1, shared.n, [&](int other) {
    return other == test ? 1 : -(i64)((side(other, 0) >> 32) + (side(other, 1) >> 32));
  });
  if (lane_id() > 0) return;
  out += 4 * blockIdx.x;
  out[0] = -best.value, out[1] = best.at;
  out[2] = ~(u32)side(best.at, 0), out[3] = ~(u32)side(best.at, 1);
}
