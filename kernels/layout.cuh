// How a batch of parents and its counts lie in device memory.
//
// A parent has n positions, of which 0 passes every row. A *row* of counts belongs to up to three
// positions a < b < i, and holds, per channel and position j, the weight that passes all four.
#pragma once
#include "platform.cuh"

constexpr int CHUNK_WORDS = 4;  // 256 bits, the depth of one MMA
[[maybe_unused]] constexpr int ILLEGAL = 1 << 29;  // negated as a score, it keeps any sum negative

// The listed tests of each parent, squeezed to its cover. Every segment starts a new chunk.
struct Parents {
  u64* bits;           // [parent][chunks][columns][CHUNK_WORDS]; padding is zero
  int2* spans;         // [parent][segments]: the first chunk, and the words in use
  const int* n_tests;  // [parent]
  int chunks;
  int columns;  // a multiple of 8
  int segments;

  DEVICE u64* chunk(int parent, int number) const {
    return bits + ((i64)parent * chunks + number) * columns * CHUNK_WORDS;
  }
};

// A channel is a weighted sum of segments, taken by Horner's rule so that one set of accumulators
// serves all weights: count a segment on top of the sum so far, then multiply by its factor.
struct Channels {
  const int2* steps;  // segment and factor
  const int* start;   // [size + 1], into steps
  int size;
};

// Rows `first` to `first + rows`. Columns go in twos, as an MMA lane holds them, and rows are the
// fastest axis, so that lanes with consecutive rows read consecutive addresses.
struct Table {
  int2* cells;  // [slab][channels][columns / 2][rows]; a slab is a parent, or one root of a parent
  int first;
  int rows;
  int columns;
  int channels;

  DEVICE int2* row(i64 slab, int number) const {
    return cells + slab * channels * (columns / 2) * rows + (number - first);
  }
  DEVICE int count(i64 slab, int number, int channel, int j) const {
    const int2 two = row(slab, number)[(i64)(channel * (columns / 2) + j / 2) * rows];
    return j % 2 ? two.y : two.x;
  }
};

// For `children.cu`, the parents are the two children of each position from `first` on.
struct Children {
  int* stumps;  // [parent][8 covers][triples]: the score of each; null for any other parents
  int triples;  // those after `first`
  int first;

  // A child sweeps only the triples that come after its own test. `root` is that of `Rows`.
  DEVICE bool skips(int root) const {
    return stumps && root + blockIdx.y <= first + blockIdx.z / 2;
  }
  DEVICE int& stump(int parent, int cover, int rank) const {
    return stumps[((i64)parent * 8 + cover) * triples + rank];
  }
};

// What the selection maximises. With a channel per class, a subtree's score is the rows that it
// gets right. With one signed channel, it is those less the rows that it gets wrong. Either adds
// up over leaves, and neither is ever negative. Sums have the scores of `leaves.cuh`.
template <typename Cell>
struct Scores {
  // [parent][sizes][2][2][n_a][n_b]: the best score plus 1, or for sums SCORE_BIAS; 0 for none.
  Cell* cells;
  // [parent][sizes]: (score + 1) << 32 | ~position, so that the first best one wins. For sums,
  // [parent][sizes][columns]: the whole parent's score under each position.
  u64* top;
  int sizes;  // 4, for at most 1, 2, 3 and 4 leaves; or 1, for 4 alone
  int n_a;
  int n_b;
  int min_leaf;  // 0 if a leaf may be empty; if not, channel 0 of a table of sums counts rows
  Children children;

  DEVICE Cell& cell(int parent, int size, int answers, int a, int b) const {
    return cells[((((i64)parent * sizes + size) * 4 + answers) * n_a + a) * n_b + b];
  }
};

// Pairs 0 < b < i < n are ranked from the last backwards, so those with b > a come first.
DEVICE int pairs_after(int a, int n) { return a < n ? (n - 1 - a) * (n - 2 - a) / 2 : 0; }

DEVICE int pair_rank(int b, int i, int n) { return pairs_after(b, n) + n - 1 - i; }

// Triples are ranked likewise: that of a, b and i is triples_after(a) + pair_rank(b, i).
DEVICE int triples_after(int a, int n) { return (i64)pairs_after(a, n) * (n - 3 - a) / 3; }

struct Triple {
  int a, b, i;
};

// Bits 0, 1 and 2 of `subset` stand for i, b and a.
DEVICE bool is_pair(int subset) { return subset & (subset - 1); }

// The row of at most two of a triple's positions, among the rows of its order.
DEVICE int subset_row(int subset, Triple triple, int n) {
  const int first = subset >= 4 ? triple.a : subset >= 2 ? triple.b : subset == 1 ? triple.i : 0;
  return is_pair(subset) ? pair_rank(first, subset == 6 ? triple.b : triple.i, n) : first;
}

// The rows of one launch, for the parent blockIdx.z. At order 1, row i is (0, 0, i). At order 2 a
// row is the rank of (b, i), and a is 0. Order 3 is the same with a = root + blockIdx.y.
struct Rows {
  int order;
  int root;
  int first;
  int last;

  DEVICE int end(int n) const {
    return min(last, order == 1 ? n : pairs_after(root + blockIdx.y, n));
  }
  DEVICE Triple triple(int row, int n) const {
    if (order == 1) return {0, 0, row};
    // Rounding can leave the square root one off, either way.
    int b = n - 1 - (int)(0.5f + sqrtf(0.25f + 2.0f * row));
    b += pairs_after(b, n) > row;
    b -= pairs_after(b - 1, n) <= row;
    return {root + (int)blockIdx.y, b, n - 1 - (row - pairs_after(b, n))};
  }
};

DEVICE i64 launch_slab() { return (i64)blockIdx.z * gridDim.y + blockIdx.y; }

// Sibling subtraction. Before, counts[s] is the weight that passes the tests whose bits are set in
// s. After, it is the weight that passes those and fails the others.
template <typename T, int COVERS>
DEVICE void separate(T (&counts)[COVERS]) {
#pragma unroll
  for (int bit = 1; bit < COVERS; bit *= 2)
#pragma unroll
    for (int s = 0; s < COVERS; ++s)
      if (!(s & bit)) counts[s] -= counts[s | bit];
}
