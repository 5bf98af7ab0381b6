// One warp finds the best stump of each cover that its one, two or three tests cut out, and credits
// the cells above them.
#include "cells.cuh"

constexpr int SUM_SELECT_THREADS = 128;

// As `Lower`.
struct SumLower {
  SumTable singles;
  SumTable heads;
  SumTable band;
};

// One warp's scores, on their way from a lane per column to a lane per cover.
struct Board {
  i64 stumps[8][32 + 1];
  i64 leaves[8];
};

template <int ORDER, typename Function>
DEVICE void find_stumps(const i64* const (&subset)[1 << ORDER], const SumTable& shape, int n,
                        const Leaf& leaf, int min_leaf, Board& board) {
  constexpr int COVERS = 1 << ORDER;
#pragma unroll
  for (int s = 0; s < COVERS; ++s) board.stumps[s][lane_id()] = -ILLEGAL_TICKS;
#pragma unroll 1
  for (int j = lane_id(); j < n; j += 32) {
    // The rows of each cover that pass j, then those that fail it. Column 0 holds a row's total.
    const auto read = [&](int channel, i64 (&sides)[2 * COVERS]) {
      i64 passing[COVERS], total[COVERS];
#pragma unroll
      for (int s = 0; s < COVERS; ++s) {
        const i64* sums = subset[s] + channel * shape.columns;
        passing[s] = __ldg(sums + j), total[s] = __ldg(sums);
      }
      separate(passing);
      separate(total);
#pragma unroll
      for (int s = 0; s < COVERS; ++s)
        sides[s] = passing[s], sides[COVERS + s] = total[s] - passing[s];
    };
    i64 scores[2 * COVERS];
    score_leaves<Function>(leaf, shape.channels, min_leaf, read, scores);
#pragma unroll
    for (int s = 0; s < COVERS; ++s) {
      // Position 0 splits nothing, and so stands for the leaf.
      if (j == 0) board.leaves[s] = scores[s];
      i64& best = board.stumps[s][lane_id()];
      best = max(best, j == 0 ? scores[s] : scores[s] + scores[COVERS + s]);
    }
  }
}

// Lane `head * COVERS + s` lets the test `head` part cover s from its sibling.
template <int ORDER>
DEVICE void credit_cells(const Board& board, Triple triple, int columns,
                         const Scores<u64>& scores) {
  constexpr int COVERS = 1 << ORDER;
  const int s = lane_id() % COVERS, head = lane_id() / COVERS;
  i64 stump = -ILLEGAL_TICKS;
#pragma unroll
  for (int k = 0; k < COVERS; ++k) stump = max(stump, board.stumps[s][head * COVERS + k]);
#pragma unroll
  for (int distance = COVERS; distance < 32; distance *= 2)
    stump = max(stump, __shfl_xor_sync(ALL_LANES, stump, distance));
  const int bit = 1 << min(head, ORDER - 1);
  const i64 other_stump = __shfl_xor_sync(ALL_LANES, stump, bit);
  if (head >= ORDER || s & bit) return;
  credit_cell(scores, triple, head, s | (8 - COVERS), columns, board.leaves[s], stump,
              board.leaves[s | bit], other_stump);
}

template <int ORDER, typename Function>
DEVICE void select_sums(const int* n_tests, const Rows& rows, const SumTable& own,
                        const SumLower& lower, const Leaf& leaf, const Scores<u64>& scores) {
  DYNAMIC_SHARED(i64, memory);
  Board& board = ((Board*)memory)[threadIdx.x / 32];
  const int parent = blockIdx.z, n = n_tests[parent], row = rows.first + thread_id() / 32;
  if (row >= rows.end(n)) return;
  const Triple triple = rows.triple(row, n);

  constexpr int OWN = (1 << ORDER) - 1;
  const i64* subset[OWN + 1];  // the row of each subset of the tests
#pragma unroll
  for (int s = 0; s < OWN; ++s) {
    const SumTable& table = !is_pair(s) ? lower.singles : s == 3 ? lower.band : lower.heads;
    subset[s] = table.row(parent, subset_row(s, triple, n));
  }
  subset[OWN] = own.row(launch_slab(), row);

  find_stumps<ORDER, Function>(subset, own, n, leaf, scores.min_leaf, board);
  __syncwarp();  // the board is full
  credit_cells<ORDER>(board, triple, own.columns, scores);
}

#define SUM_SELECT_KERNEL(ORDER, name, Function)                                       \
  KERNEL(SUM_SELECT_THREADS, 3)                                                        \
  select_##ORDER##_##name(const int* n_tests, Rows rows, SumTable own, SumLower lower, \
                          Leaf leaf, Scores<u64> scores) {                             \
    select_sums<ORDER, Function>(n_tests, rows, own, lower, leaf, scores);             \
  }
#define SUM_SELECT_KERNELS(name, Function) \
  SUM_SELECT_KERNEL(1, name, Function)     \
  SUM_SELECT_KERNEL(2, name, Function)     \
  SUM_SELECT_KERNEL(3, name, Function)

FOR_EACH_LEAF_FUNCTION(SUM_SELECT_KERNELS)
