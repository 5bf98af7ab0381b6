// The best stumps on both sides of many probes, from walks down the axes of ranked rows.
//
// A group is 16 probes of one cover. A warp serves one group, with a lane for the "no" side of
// each probe and then one for each "yes" side. Its lanes walk the same rows together, so they read
// each row once. A walk is cut into segments, which start from sums that an earlier kernel made.
#include "cuts.cuh"

struct Groups {
  const int* probes;  // [groups][PROBE_FIELDS][GROUP]
  u32* marks;         // [groups][rows]: a bit for each lane whose side holds the row
  i64* sums;          // [groups][axes][segments + 1][channels][32]
  int size;
  int segments;

  DEVICE int probe(i64 group, int field, int number) const {
    return __ldg(probes + (group * PROBE_FIELDS + field) * GROUP + number % GROUP);
  }
};

// One warp's rows: a segment of one axis, for one group.
struct Walk {
  i64 group;
  int axis, segment, first, last;
  const int* order;
  const u32* marks;
  i64* sums;  // this lane's, with 32 between channels

  DEVICE Walk(const Ranked& data, const Sorted& sorted, const Groups& groups) {
    const i64 warp = thread_id() / 32, line = warp / groups.segments;
    group = line / data.axes, axis = line % data.axes, segment = warp % groups.segments;
    if (group >= groups.size) return;
    const i64 cover = groups.probe(group, PROBE_COVER, 0), size = sorted.sizes[cover];
    first = size * segment / groups.segments, last = size * (segment + 1) / groups.segments;
    order = sorted.order + (cover * data.axes + axis) * data.rows;
    marks = groups.marks + group * data.rows;
    sums = groups.sums + (line * (groups.segments + 1) + segment) * data.channels * 32 + lane_id();
  }
  DEVICE i64 holds(int row) const { return __ldg(marks + row) >> lane_id() & 1; }
};

// A warp for each cover and axis. `itemsets` is [covers][literals][literal, its axis].
KERNEL(128) cut_gather(Ranked data, const int* itemsets, int literals, Sorted sorted) {
  const i64 line = thread_id() / 32, cover = line / data.axes;
  if (cover >= sorted.covers) return;
  const int* order = data.order + line % data.axes * data.rows;
  const int* itemset = itemsets + cover * literals * 2;
  const u32 earlier = (1u << lane_id()) - 1;
  int size = 0;
  bool cut_pending = false;  // one lies after the last row that was kept
  for (int start = 0; start < data.rows; start += 32) {
    bool stays = start + lane_id() < data.rows;
    const int entry = stays ? __ldg(order + start + lane_id()) : 0;
    for (int at = 0; at < 2 * literals; at += 2)
      stays &= data.answer(itemset[at + 1], itemset[at] >> 1, entry >> 1) == (itemset[at] & 1);
    const u32 kept = __ballot_sync(ALL_LANES, stays), cuts = __ballot_sync(ALL_LANES, entry & 1);
    // A cut lies after the last of some kept rows if its bit, which is not theirs, is higher.
    const auto cut_follows = [&](u32 rows, u32 among) {
      return (cuts & among & ~rows) > rows || (cut_pending && !rows);
    };
    if (stays)
      sorted.order[line * data.rows + size + __popcll(kept & earlier)] =
          entry | cut_follows(kept & earlier, earlier);
    cut_pending = cut_follows(kept, ALL_LANES);
    size += __popcll(kept);
  }
  if (line % data.axes == 0 && lane_id() == 0) sorted.sizes[cover] = size;
}

KERNEL(256) cut_mark(Ranked data, Groups groups) {
  const i64 group = thread_id() / data.rows;
  if (group >= groups.size) return;
  const int row = thread_id() % data.rows;
  u32 yes = 0;
#pragma unroll
  for (int probe = 0; probe < GROUP; ++probe) {
    const int axis = groups.probe(group, PROBE_AXIS, probe);
    yes |= (u32)data.answer(axis, groups.probe(group, PROBE_CUT, probe), row) << probe;
  }
  groups.marks[thread_id()] = yes << GROUP | (yes ^ 0xffffu);
}

KERNEL(128) cut_sum(Ranked data, Sorted sorted, Groups groups) {
  const Walk walk(data, sorted, groups);
  if (walk.group >= groups.size) return;
  for (int channel = 0; channel < data.channels; ++channel) {
    // The base is read from the first axis alone.
    const int last = walk.axis && channel == BASE_CHANNEL ? walk.first : walk.last;
    i64 sum = 0;
#pragma unroll 4
    for (int at = walk.first; at < last; ++at) {
      const int row = __ldg(walk.order + at) >> 1;
      sum += -walk.holds(row) & data.statistic(row, channel);
    }
    walk.sums[32 * channel] = sum;
  }
}

// Each segment gets the sums of those before it, and the place after the last gets the totals.
KERNEL(256) cut_prefix(Ranked data, Groups groups) {
  const i64 width = 32 * data.channels, line = thread_id() / width;
  if (line >= (i64)groups.size * data.axes) return;
  i64* sums = groups.sums + line * (groups.segments + 1) * width + thread_id() % width;
  i64 total = 0;
  for (int segment = 0; segment < groups.segments; ++segment, sums += width) {
    const i64 own = *sums;
    *sums = total, total += own;
  }
  *sums = total;
}

// With INPUTS above 0 the running sums stay in registers.
template <typename Function, int INPUTS>
DEVICE void best_stumps(const Ranked& data, const Groups& groups, const Walk& walk, double unit,
                        u64* sides) {
  const i64* totals = walk.sums + (i64)(groups.segments - walk.segment) * data.channels * 32;
  const int inputs = INPUTS ? INPUTS : data.channels - FIRST_INPUT;
  i64 running[INPUTS ? INPUTS : 1], whole[INPUTS ? INPUTS : 1];
  if constexpr (INPUTS > 0) {
#pragma unroll
    for (int k = 0; k < INPUTS; ++k)
      running[k] = walk.sums[32 * (FIRST_INPUT + k)], whole[k] = totals[32 * (FIRST_INPUT + k)];
  }
  const auto below = [&](int k) -> i64& {
    return INPUTS ? running[k] : walk.sums[32 * (FIRST_INPUT + k)];
  };
  const auto score = [&] {
    Function low, high;
    for (int k = 0; k < inputs; ++k) {
      const i64 sum = below(k), rest = (INPUTS ? whole[k] : totals[32 * (FIRST_INPUT + k)]) - sum;
      if (k)
        low.add(sum), high.add(rest);
      else
        low.begin(sum), high.begin(rest);
    }
    return low.score(unit) + high.score(unit);
  };

  const int rows = totals[32 * ROWS_CHANNEL];
  if (walk.axis == 0 && walk.segment == 0) {
    sides[32 * SIDE_BASE] = totals[32 * BASE_CHANNEL];
    sides[32 * SIDE_LEAF] = score() + SCORE_BIAS;
  }
  const int min_leaf = groups.probe(walk.group, PROBE_MIN_LEAF, lane_id());
  const int relaxed = groups.probe(walk.group, PROBE_RELAXED, lane_id());
  int count = walk.sums[32 * ROWS_CHANNEL];
  i64 exact = -SCORE_BIAS, loose = -SCORE_BIAS;
#pragma unroll 2
  for (int at = walk.first; at < walk.last; ++at) {
    const int entry = __ldg(walk.order + at), fewer = min(count, rows - count);
    if (entry & 1 && fewer >= relaxed) {
      const i64 found = score();
      loose = max(loose, found);
      if (fewer >= min_leaf) exact = max(exact, found);
    }
    const i64 holds = walk.holds(entry >> 1);
    count += holds;
    for (int k = 0; k < inputs; ++k)
      below(k) += -holds & data.statistic(entry >> 1, FIRST_INPUT + k);
  }
  atomicMax(sides + 32 * SIDE_EXACT, (u64)(exact + SCORE_BIAS));
  atomicMax(sides + 32 * SIDE_RELAXED, (u64)(loose + SCORE_BIAS));
}

// `sides` is [groups][SIDE_FIELDS][32], zero at first. Its scores have SCORE_BIAS added.
#define CUT_STUMPS_KERNEL(name, Function)                                                       \
  KERNEL(128, 4)                                                                                \
  cut_stumps_##name(Ranked data, Sorted sorted, Groups groups, double unit, u64* sides) {       \
    const Walk walk(data, sorted, groups);                                                      \
    if (walk.group >= groups.size) return;                                                      \
    sides += walk.group * SIDE_FIELDS * 32 + lane_id();                                         \
    if (data.channels == FIRST_INPUT + 1)                                                       \
      best_stumps<Function, 1>(data, groups, walk, unit, sides);                                \
    else if (data.channels == FIRST_INPUT + 2)                                                  \
      best_stumps<Function, 2>(data, groups, walk, unit, sides);                                \
    else                                                                                        \
      best_stumps<Function, 0>(data, groups, walk, unit, sides);                                \
  }
FOR_EACH_LEAF_FUNCTION(CUT_STUMPS_KERNEL)
