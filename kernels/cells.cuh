// The cells of a sweep whose scores are 64 bits wide: offering them subtrees, and closing them.
// Bits 0, 1 and 2 of a cover's number are the answers to i, b and a.
#pragma once
#include "leaves.cuh"

// The cell that holds the cover `path` and its sibling under the test `head`. A missing test is
// position 0, which all rows pass.
DEVICE u64& cell_above(const Scores<u64>& scores, Triple triple, int head, int path, int size) {
  const int answers = (path >> (head == 2 ? 1 : 2) & 1) * 2 + (path >> (head == 0 ? 1 : 0) & 1);
  const int first = head == 2 ? triple.b : triple.a, second = head == 0 ? triple.b : triple.i;
  return scores.cell(blockIdx.z, size, answers, first, second);
}

// Offer that cell the test over the leaves or the stumps of those two covers.
DEVICE void credit_cell(const Scores<u64>& scores, Triple triple, int head, int path, int columns,
                        i64 leaf, i64 stump, i64 other_leaf, i64 other_stump) {
  const auto offer = [&](int size, i64 score) {
    if (score <= -SCORE_BIAS) return;
    const u64 biased = score + SCORE_BIAS;
    u64& cell = cell_above(scores, triple, head, path, size);
    // Cells only rise, so a stale read costs no more than a needless atomic.
    if (biased > __ldcg(&cell)) atomicMax(&cell, biased);
    if (triple.b == 0)
      scores.top[((i64)blockIdx.z * scores.sizes + size) * columns + triple.i] = biased;
  };
  offer(scores.sizes - 1, stump + other_stump);
  if (scores.sizes == 1) return;
  offer(1, leaf + other_leaf);
  offer(2, max(leaf + other_stump, stump + other_leaf));
}

// One thread per pair (a, b) of the parent blockIdx.y, which has n positions.
struct Closing {
  const int parent = blockIdx.y, a, b, n;

  DEVICE Closing(const Scores<u64>& scores, const int* n_tests)
      : a(thread_id() / scores.n_b), b(thread_id() % scores.n_b), n(n_tests[blockIdx.y]) {}

  DEVICE bool is_named() const { return a + b == 0 || (a < b && b < n); }

  // Turn the four cells' scores into errors, in place. The leaves of `first <= a < last` belong to
  // this sweep. `flips` says which of the two answers were to negated tests.
  DEVICE void close(const Scores<u64>& scores, int first, int last, const i64 (&leaves)[4],
                    const i64 (&base)[4], int flips, int columns, int* top) const {
    for (int size = 0; size < scores.sizes; ++size) {
      i64 errors[4];
#pragma unroll
      for (int s = 0; s < 4; ++s) {
        const bool exists = is_named() && (a > 0 || s / 2) && (b > 0 || s % 2);
        i64 best = (i64)scores.cell(parent, size, s, a, b) - SCORE_BIAS;
        if (exists && first <= a && a < last) best = max(best, leaves[s]);
        errors[s] = best > -SCORE_BIAS ? base[s] - best : ILLEGAL_TICKS;
      }
#pragma unroll
      for (int s = 0; s < 4; ++s) scores.cell(parent, size, s ^ flips, a, b) = errors[s];
    }

    if (a + b > 0) return;
    for (int size = 0; size < scores.sizes; ++size) {
      const u64* under = scores.top + ((i64)parent * scores.sizes + size) * columns;
      i64 best = max(leaves[3], -SCORE_BIAS);
      int position = 0;
      for (int i = 1; i < n; ++i)
        if ((i64)under[i] - SCORE_BIAS > best) best = (i64)under[i] - SCORE_BIAS, position = i;
      top[parent * scores.sizes + size] = position;
    }
  }
};
