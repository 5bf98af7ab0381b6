// What the kernels of the histogram sweep share. `gpuodt/backends/histograms.py` defines the terms.
//
// A set of axes has a table of sums, [position][channel][slice of the rows][bin][cell]: what the
// rows of a cell add up to where that position's literal holds. Its last axis is left in bins, so
// that blocks can count them apart, and selection makes their running sums. Along each of the
// others, cell t has the rows of its literal t, and the last cell has all rows. The last of those
// is the fastest, so neighbouring tuples read side by side.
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

// A grid, and the rows of its cover alone. `masks` and `positions` both say which bins they are in.
struct Binned {
  const int* starts;     // [axes + 1]
  const int* is_nested;  // [axes]
  const int* spans;      // [channels][2]: the rows that add to each, since classes lie together
  int* sources;          // [rows]: which statistics it has, if there are any
  int* weights;          // [rows]
  u64* positions;        // [rows][quads]: in 16 bits an axis, that of the first literal to hold
  u64* masks;            // [width + axes][words]: the rows of each bin
  int axes;
  int width;
  int channels;
  int rows;
  int words;

  DEVICE int quads() const { return (axes + 3) / 4; }
  DEVICE int tests(int axis) const { return starts[axis + 1] - starts[axis]; }
  DEVICE int cells(int axis) const { return tests(axis) + (axis > 0); }
  DEVICE u64* mask(int axis, int bin) const {
    return masks + (i64)(starts[axis] + axis + bin) * words;
  }
};

// A pattern, or the distinct axes of a table. Either is padded in front with axis 0.
struct Box {
  int axes[4];
  int first;  // of a pattern's blocks, or of a table's bins, among those of the launch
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
