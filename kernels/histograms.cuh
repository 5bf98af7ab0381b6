// What the kernels of the histogram sweep share. `gpuodt/backends/histograms.py` defines the terms.
//
// A set of axes has a table of sums, [position][channel][slice of the rows][bin][cell]: what the
// rows of a cell add up to where that position's literal holds. Its last axis is left in bins, so
// that blocks can count them apart, and selection makes their running sums. Along each of the
// others, cell t has the rows of its literal t, and the last cell has all rows. The last of those
// is the fastest, so neighbouring tuples read side by side.
//
// An axis with atoms has a cell for each of them ahead of those of its literals. Its literals may
// overlap in any way, so a table has that axis once for each of a pattern's tests on it.
#pragma once
#include "platform.cuh"

template <int COUNT>
struct Step {
  static constexpr int N = COUNT;
};

// Cover `n` items by calls of take(Step<N>()), with N = MOST and then its halves. A step needs no
// test of the end, so its loads overlap.
template <int MOST, bool REPEATS = true, typename Take>
DEVICE void in_steps(int n, Take take) {
  if constexpr (REPEATS) {
#pragma unroll 1
    for (int left = n; left >= MOST; left -= MOST) take(Step<MOST>());
  } else if (n & MOST) {
    take(Step<MOST>());
  }
  if constexpr (MOST > 1) in_steps<MOST / 2, false>(n, take);
}

// The sum of the values, `step` apart, that the bits of `set` name.
template <typename Sum>
DEVICE Sum sum_of(u64 set, const Sum* values, int step) {
  Sum sum = 0;
#pragma unroll 1
  for (; set; set &= set - 1) sum += values[(__ffsll(set) - 1) * step];
  return sum;
}

// A grid, and the rows of its cover alone. `masks` and `levels` both say which bins they are in.
// An axis has a bin for each *level*, which is an atom or else a test, and a last one for the rest.
struct Binned {
  const u64* holds;      // [width]: a bit for each bin of its axis where a position's literal holds
  const int* starts;     // [axes + 1]
  const int* firsts;     // [axes + 1]: the same for levels
  const int* atoms;      // [axes]: how many, or 0
  const int* is_nested;  // [axes]
  const int* spans;      // [channels][2]: the rows that add to each, since classes lie together
  int* sources;          // [rows]: which statistics it has, if there are any
  int* weights;          // [rows]
  u64* levels;           // [rows][quads]: in 16 bits an axis
  u64* masks;            // [levels + axes][words]: the rows of each bin
  int axes;
  int width;
  int channels;
  int rows;
  int words;

  DEVICE int quads() const { return (axes + 3) / 4; }
  DEVICE int tests(int axis) const { return starts[axis + 1] - starts[axis]; }
  DEVICE int n_levels(int axis) const { return firsts[axis + 1] - firsts[axis]; }
  DEVICE int bins(int axis) const { return n_levels(axis) + (axis > 0); }
  DEVICE int cells(int axis) const { return atoms[axis] + tests(axis) + (axis > 0); }
  DEVICE u64* mask(int axis, int bin) const {
    return masks + (i64)(firsts[axis] + axis + bin) * words;
  }

  // The earlier cells that add up to a cell, along with its own bin.
  DEVICE u64 earlier(int axis, int cell) const {
    if (is_nested[axis]) return (1ull << cell) >> 1;
    if (cell < n_levels(axis)) return 0;
    if (cell == cells(axis) - 1) return (1ull << n_levels(axis)) - 1;
    return holds[starts[axis] + cell - atoms[axis]];
  }
};

// A pattern, or the axes of a table. Either is padded in front with axis 0.
struct Box {
  int axes[4];
  int first;  // of its blocks, among those of the batch
  int place;  // the `size` of all the tables before its own
  int size;   // its bins times its cells, up to whole sectors
};

struct Boxes {
  const Box* list;
  void* sums;  // the tables, in the kernel's type
  int count;
  int slices;

  DEVICE const Box& holding(int unit) const {
    return list[last_at_most(unit, 0, count, [&](int at) { return list[at].first; })];
  }
  template <typename Sum>
  DEVICE Sum* table(const Box& box, const Binned& binned) const {
    return (Sum*)sums + (i64)box.place * binned.width * binned.channels * slices;
  }
};

// Each cell starts at zero, and holds ILLEGAL or ILLEGAL_TICKS plus the best score so far.
struct Answers {
  void* cells;         // `Grid.shape`
  const int* offsets;  // `Grid.offsets`
  int depth;
  int sizes;
  int min_leaf;    // 0 for 1, since an empty leaf is then legal
  int whole_rows;  // how many channels of position 0 a block keeps in shared memory
};
