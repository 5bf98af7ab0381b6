// The optimum of every cell of a lattice, as `gpuodt/backends/lattice.py` defines it. A launch
// takes lines of one height, whose splits lead only to lines that earlier launches have filled.
#include "leaves.cuh"

enum { COUNTED = -1, LEAST_SUM, SQUARED, POISSON };

// The host's `Tables`, with atoms and heights. `size` leaves out the last axis, which is a line's.
struct Axes {
  const int* first_state;  // [size + 2]
  const int* first_split;  // [states + 1]
  const int* splits;       // [splits][answer]
  const int* atoms;        // [size]
  const int* by_height;    // [heights + 1]: where each height begins in a line
  int size;
  int heights;

  DEVICE int states(int axis) const { return first_state[axis + 1] - first_state[axis]; }

  template <typename Visit>
  DEVICE void splits_of(int axis, int state, Visit visit) const {
    const int* range = first_split + first_state[axis] + state;
#pragma unroll 1
    for (int at = range[0]; at < range[1]; ++at) visit(splits[2 * at], splits[2 * at + 1]);
  }
};

// Costs and sums have the kernel's type.
struct Cells {
  void* costs;            // [layers][width]
  void* sums;             // [lines][channels][width]
  const void* atom_sums;  // the same for the lines of atoms alone
  const i64* starts;      // [lines + 1], with a depth limit
  int is_limited;
  int channels;

  DEVICE i64 layer(int line) const { return is_limited ? starts[line] : line; }
};

struct Pricing {
  i64 min_leaf;
  i64 error;
  i64 split;
  i64 illegal;
  double unit;
  int kind;
};

// A line holds what both sides of any of its splits hold. One with no split is a line of atoms.
template <typename Cost>
DEVICE void add_up_line(const Axes& axes, const Cells& cells, int line, int size) {
  Cost* sums = (Cost*)cells.sums;
  int no = -1, yes = -1, atom = 0;
#pragma unroll 1
  for (int axis = axes.size - 1, stride = 1, atoms = 1; axis >= 0 && no < 0; --axis) {
    const int state = line / stride % axes.states(axis);
    axes.splits_of(axis, state, [&](int one, int other) {
      no = line + (one - state) * stride, yes = line + (other - state) * stride;
    });
    atom += state * atoms, atoms *= axes.atoms[axis], stride *= axes.states(axis);
  }
  for (int at = lane_id(); at < size; at += 32)
    sums[(i64)line * size + at] = no < 0 ? ((const Cost*)cells.atom_sums)[(i64)atom * size + at]
                                         : sums[(i64)no * size + at] + sums[(i64)yes * size + at];
}

template <typename Function>
DEVICE i64 scored_errors(const i64* sums, int width, int channels, double unit) {
  const auto read = [&](int channel, i64 (&sum)[1]) { sum[0] = sums[channel * width]; };
  i64 score[1];
  score_leaves<Function>(Leaf{unit, FIRST_INPUT}, channels, 0, read, score);
  return sums[BASE_CHANNEL * width] - score[0];
}

template <typename Cost>
DEVICE Cost leaf_cost(const Cost* sums, int width, int channels, const Pricing& pricing) {
  i64 rows = 0, errors = 0;
  if (pricing.kind == COUNTED) {
    i64 most = 0;
#pragma unroll 1
    for (int channel = 0; channel < channels; ++channel)
      rows += sums[channel * width], most = max(most, (i64)sums[channel * width]);
    errors = rows - most;
  } else if constexpr (sizeof(Cost) == 8) {
    const double unit = pricing.unit;
    rows = sums[ROWS_CHANNEL * width];
    errors = pricing.kind == LEAST_SUM ? scored_errors<LeastSum>(sums, width, channels, unit)
             : pricing.kind == SQUARED ? scored_errors<Squared>(sums, width, channels, unit)
                                       : scored_errors<Poisson>(sums, width, channels, unit);
  }
  return rows < pricing.min_leaf ? pricing.illegal : errors * pricing.error + pricing.split;
}

template <typename Cost>
DEVICE void lower(Cost& best, Cost no, Cost yes) {
  if (no + yes < best) best = no + yes;
}

// One warp per line.
template <typename Cost>
DEVICE void fill_lines(const Axes& axes, const Cells& cells, const Pricing& pricing,
                       const int* lines, int n_lines) {
  if (thread_id() / 32 >= n_lines) return;
  const int line = lines[thread_id() / 32], width = axes.states(axes.size);
  add_up_line<Cost>(axes, cells, line, cells.channels * width);
  const int layers = cells.layer(line + 1) - cells.layer(line);
  if (layers == 0) return;
  __syncwarp();  // the sums are whole

  Cost *costs = (Cost*)cells.costs, *source = costs + cells.layer(line) * width;
  const Cost* sums = (const Cost*)cells.sums + (i64)line * cells.channels * width;
  for (int cell = lane_id(); cell < width; cell += 32)
    source[cell] = leaf_cost(sums + cell, width, cells.channels, pricing);

  // With no depth limit the one layer is its own source.
#pragma unroll 1
  for (int layer = 0; layer < layers - cells.is_limited; ++layer, source += width) {
    Cost* target = source + cells.is_limited * width;
    for (int cell = lane_id(); cell < width; cell += 32) {
      Cost best = source[cell];
#pragma unroll 1
      for (int axis = axes.size - 1, stride = 1; axis >= 0; stride *= axes.states(axis--)) {
        const int state = line / stride % axes.states(axis);
        const auto cost = [&](int side) {
          return costs[(cells.layer(line + (side - state) * stride) + layer) * width + cell];
        };
        axes.splits_of(axis, state, [&](int no, int yes) { lower(best, cost(no), cost(yes)); });
      }
      target[cell] = best;
    }
#pragma unroll 1
    for (int height = 0; height < axes.heights; ++height) {
      const int end = axes.by_height[height + 1];
      for (int cell = axes.by_height[height] + lane_id(); height && cell < end; cell += 32)
        axes.splits_of(axes.size, cell,
                       [&](int no, int yes) { lower(target[cell], source[no], source[yes]); });
      __syncwarp();  // the cells up to this height are done
    }
  }
}

#define LATTICE_KERNEL(bytes, Cost)                                                               \
  KERNEL(128, 8) fill_##bytes(Axes axes, Cells cells, Pricing pricing, const int* lines, int n) { \
    fill_lines<Cost>(axes, cells, pricing, lines, n);                                             \
  }

LATTICE_KERNEL(2, short)
LATTICE_KERNEL(4, int)
LATTICE_KERNEL(8, i64)
