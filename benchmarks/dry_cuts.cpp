// Quick twins of the walks in kernels/cuts.cu, for two classes, fewer than 2^15 rows, and no minimum
// leaf size. A vector stands for a warp.
#include <cstdint>
#include <cstring>
#include <vector>

using Probes = int32_t __attribute__((vector_size(64)));
using Half = int16_t __attribute__((vector_size(32), aligned(2)));
struct Lanes {
  Half side[2];
};

struct Ranked {
  const int *ranks, *order;
  const int64_t* statistics;
  int rows, axes, channels;
};
struct Sorted {
  int *order, *sizes, covers;
};
struct Groups {
  const int* probes;
  void *marks, *sums;
  int size, segments;
};

static Half most(Half a, Half b) { return a > b ? a : b; }

extern "C" void gather(const Ranked& data, const int* itemsets, int literals, const Sorted& sorted) {
  std::vector<int> kept(data.rows + 1);
  for (int64_t cover = 0; cover < sorted.covers; ++cover) {
    std::vector<int> inside(data.rows, 1);
    for (int at = 0; at < literals; ++at, itemsets += 2) {
      const int *ranks = data.ranks + itemsets[1] * data.rows, literal = itemsets[0];
      for (int row = 0; literal > 1 && row < data.rows; ++row)
        inside[row] &= (ranks[row] <= literal >> 1) == (literal & 1);
    }
    for (int axis = 0; axis < data.axes; ++axis) {
      int size = 0, rises = 0;
      for (int at = 0; at < data.rows; ++at) {
        const int entry = data.order[axis * data.rows + at] | rises, stays = inside[entry >> 1];
        kept[size] = entry, size += stays, rises = entry & ~stays & 1;
      }
      memcpy(sorted.order + (cover * data.axes + axis) * data.rows, kept.data(), 4 * size);
      sorted.sizes[cover] = size;
    }
  }
}

// `sides` is [groups][rows, base, leaf, exact, relaxed][32], without the bias on the scores.
extern "C" void stumps(const Ranked& data, const Sorted& sorted, const Groups& groups, Lanes* out) {
  std::vector<Lanes> inputs(data.rows);
  for (int group = 0; group < groups.size; ++group, out += 5) {
    const int64_t cover = groups.probes[80 * group], size = sorted.sizes[cover];
    const int* order = sorted.order + cover * data.axes * data.rows;
    Probes cuts, axes;
    memcpy(&cuts, groups.probes + 80 * group + 16, sizeof cuts);
    memcpy(&axes, groups.probes + 80 * group + 32, sizeof axes);
    Lanes rows = {}, base = {}, total = {}, best = {};
    for (int at = 0; at < size; ++at) {
      const int row = order[at] >> 1;
      Probes ranks = {};
      for (int axis = 0; axis < data.axes; ++axis)
        ranks |= (axes == axis) & data.ranks[axis * data.rows + row];
      const Half yes = __builtin_convertvector((cuts == 0) | (ranks <= cuts), Half);
      for (int say : {0, 1}) {
        const Half holds = say ? yes : ~yes;
        rows.side[say] -= holds, base.side[say] += holds & (int16_t)data.statistics[3 * row];
        total.side[say] += inputs[row].side[say] = holds & (int16_t)data.statistics[3 * row + 2];
      }
    }
    for (int axis = 0; axis < data.axes; ++axis, order += data.rows) {
      Lanes below = {};
      for (int at = 0; at < size; ++at) {
        for (int say : {0, 1}) {
          const Half score = most(below.side[say], total.side[say] - below.side[say]);
          best.side[say] = most(best.side[say], score & (int16_t)-(order[at] & 1));
          below.side[say] += inputs[order[at] >> 1].side[say];
        }
      }
    }
    for (int say : {0, 1}) {
      out[2].side[say] = most(total.side[say], Half{});
      out[3].side[say] = out[4].side[say] = most(total.side[say], best.side[say]);
    }
    out[0] = rows, out[1] = base;
  }
}
