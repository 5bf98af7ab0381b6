// Between two rounds of `cuts.cu`: takes in a cover's probes, and places its next ones.
// `gpuodt/backends/cuts/refine.py` explains probes and intervals.
//
// Here a cut is named by its *place*: how many of the cover's rows lie below it on its axis.
#include "cuts.cuh"

enum { LIMIT_MIN_LEAF, LIMIT_UNSPLIT, LIMIT_LOWER, LIMIT_BOUND, LIMIT_FIELDS };
enum { ROOT_COST, ROOT_CUT, ROOT_LEAF, ROOT_FIELDS };

// Its cuts lie strictly between two places. As a probe it also has the place that is tried.
struct Interval {
  i64 yes;  // a bound on the cost of that side
  i64 no;
  int axis;
  int below;
  int above;
  int place;
};

// A cover's search between rounds.
struct Progress {
  i64 best;         // the axis and place of the best root, as `key` joins them; 0 for none
  int height;       // of its stack
  int first_group;  // of its probes
  int taken;        // the intervals that those are for
  int each;         // the probes for each
};

// A `CutSweep`, and its answer.
struct Refinement {
  const i64* limits;   // [covers][LIMIT_FIELDS]
  i64* roots;          // [covers][ROOT_FIELDS]
  Progress* progress;  // [covers]
  Interval* stacks;    // [covers][room]: those that wait, the newest last
  i64 error;
  i64 split;
  int ties;
  int first;
  int last;
  int room;
  int reserve;  // of the room: enough to finish any stack by taking one group's worth at a time
};

// The probes of one round. Two of these take turns.
struct Round {
  int* probes;          // as in `Groups`
  Interval* intervals;  // [groups][GROUP]
  u64* sides;           // [groups][SIDE_FIELDS][32]
  int* counts;          // the groups, and the covers that have any
};

// The work of one warp. All its lanes hold the same state.
struct Refiner {
  const Ranked& data;
  const Sorted& sorted;
  const Refinement& job;
  const i64 cover;
  const i64* limits = job.limits + cover * LIMIT_FIELDS;
  Interval* stack = job.stacks + cover * job.room;
  const int min_leaf = limits[LIMIT_MIN_LEAF];
  const u32 earlier = (1u << lane_id()) - 1;
  Progress state = {};
  i64 cost = limits[LIMIT_BOUND];

  DEVICE static i64 key(int axis, int place) { return (i64)axis << 32 | place; }

  DEVICE int entry(int axis, int at) const {
    return sorted.order[(cover * data.axes + axis) * data.rows + at];
  }
  DEVICE int rank(int axis, int at) const {
    return data.ranks[(i64)axis * data.rows + (entry(axis, at) >> 1)];
  }

  DEVICE bool has_cut(const Interval& in) const {
    return in.above - in.below > 1 && rank(in.axis, in.below) != rank(in.axis, in.above - 1);
  }

  // The first cut from `aim` up, or else the last of the interval. It never falls as `aim` rises.
  DEVICE int nearest_cut(const Interval& in, int aim) const {
    if (entry(in.axis, aim) & 1) return aim;
    const auto ranks = [&](int at) { return rank(in.axis, at); };
    const int most = min(ranks(aim), ranks(in.above - 1) - 1);
    return last_at_most(most, in.below, in.above, ranks) + 1;
  }

  // Each lane pushes up to two intervals, and they stay in the order of the lanes.
  DEVICE void push(bool wants_one, const Interval& one, bool wants_two, const Interval& two) {
    wants_one = wants_one && has_cut(one), wants_two = wants_two && has_cut(two);
    const u32 ones = __ballot_sync(ALL_LANES, wants_one);
    const u32 twos = __ballot_sync(ALL_LANES, wants_two);
    const int at = state.height + __popcll(ones & earlier) + __popcll(twos & earlier);
    if (wants_one) stack[at] = one;
    if (wants_two) stack[at + wants_one] = two;
    state.height += __popcll(ones) + __popcll(twos);
  }

  DEVICE void begin() {
    const int above = sorted.sizes[cover] - min_leaf + 1;
    for (int start = job.last - 1; start >= job.first; start -= 32) {
      const Interval whole = {0, 0, start - lane_id(), min_leaf - 1, above, 0};
      push(whole.axis >= job.first, whole, false, whole);
    }
  }

  DEVICE i64 errors(const Round& round, int probe, int answer, int field) const {
    const u64* side = round.sides + (i64)(state.first_group + probe / GROUP) * SIDE_FIELDS * 32 +
                      GROUP * answer + probe % GROUP;
    return (i64)side[32 * SIDE_BASE] - ((i64)side[32 * field] - SCORE_BIAS);
  }

  // The cheaper of a side's leaf and its stump.
  DEVICE i64 side_cost(const Round& round, int probe, int answer, int field) const {
    const i64 leaf = errors(round, probe, answer, SIDE_LEAF) * job.error;
    if (limits[LIMIT_UNSPLIT] == answer) return leaf;
    return min(leaf, errors(round, probe, answer, field) * job.error + job.split);
  }

  // Each probe closes the interval below it, and the last of an interval opens one more.
  DEVICE void learn(const Round& round) {
    const Interval* asked = round.intervals + (i64)state.first_group * GROUP;
    const int count = state.taken * state.each;
    for (int start = 0; start < count; start += 32) {
      const int probe = min(start + lane_id(), count - 1), step = probe % state.each;
      Interval lower = asked[probe], upper = lower;
      const i64 found = side_cost(round, probe, 0, SIDE_EXACT) +
                        side_cost(round, probe, 1, SIDE_EXACT) + job.split;
      const i64 least = warp_min(found);
      const i64 first = warp_min(found == least ? key(lower.axis, lower.place) : key(data.axes, 0));
      if (least < cost || (least == cost && first < state.best)) cost = least, state.best = first;

      lower.above = upper.below = lower.place;
      lower.no = max(lower.no, side_cost(round, probe, 0, SIDE_RELAXED));
      upper.yes = max(upper.yes, side_cost(round, probe, 1, SIDE_RELAXED));
      if (step > 0) {
        lower.below = asked[probe - 1].place;
        lower.yes = max(lower.yes, side_cost(round, probe - 1, 1, SIDE_RELAXED));
      }
      const bool is_own = start + lane_id() < count;
      push(is_own, lower, is_own && step == state.each - 1, upper);
    }
  }

  DEVICE void drop_dead() {
    const int height = state.height;
    state.height = 0;
    for (int start = 0; start < height; start += 32) {
      const Interval in = stack[min(start + lane_id(), height - 1)];
      const i64 cutoff = cost + (job.ties && key(in.axis, in.above) <= state.best);
      const i64 lower = max(in.yes + in.no + job.split, limits[LIMIT_LOWER]);
      const bool lives = start + lane_id() < height && lower < cutoff;
      const u32 living = __ballot_sync(ALL_LANES, lives);
      __syncwarp();  // all have read before any writes
      if (lives) stack[state.height + __popcll(living & earlier)] = in;
      state.height += __popcll(living);
    }
  }

  // Probe the newest intervals, in at least `fewest` groups and at most `most`. `spare` lanes are
  // left over; like all such lanes they try cut 0, whose "yes" side is the whole cover.
  DEVICE void ask(const Round& round, int fewest, int most, int spare) {
    const int fitting = max(GROUP, job.room - job.reserve - state.height) / GROUP;
    state.taken = min(state.height, min(most, fitting) * GROUP - spare);
    state.height -= state.taken;
    if (state.taken + spare == 0) return;
    const int wanted = state.taken ? min(fewest, fitting) : 1;
    const int groups = max(wanted, (state.taken + spare + GROUP - 1) / GROUP);
    state.each = (groups * GROUP - spare) / max(state.taken, 1);
    int first_group = 0;
    if (lane_id() == 0) {
      first_group = atomicAdd(round.counts, groups);
      atomicAdd(round.counts + 1, 1);
    }
    state.first_group = warp_sum(first_group);

    for (int probe = lane_id(); probe < groups * GROUP; probe += 32) {
      const i64 group = state.first_group + probe / GROUP;
      int cut = 0, axis = 0, relaxed = min_leaf;
      if (probe < state.taken * state.each) {
        Interval in = stack[state.height + probe / state.each];
        const i64 span = in.above - in.below, step = probe % state.each + 1;
        in.place = nearest_cut(in, in.below + max(span * step / (state.each + 1), 1ll));
        round.intervals[group * GROUP + probe % GROUP] = in;
        cut = rank(in.axis, in.place - 1), axis = in.axis;
        // A tree that is legal in the interval keeps this many rows in each leaf at the probe.
        relaxed = max(min_leaf - (span - 2), 1ll);
      }
      int* fields = round.probes + group * PROBE_FIELDS * GROUP + probe % GROUP;
      fields[GROUP * PROBE_COVER] = cover, fields[GROUP * PROBE_CUT] = cut;
      fields[GROUP * PROBE_AXIS] = axis, fields[GROUP * PROBE_MIN_LEAF] = min_leaf;
      fields[GROUP * PROBE_RELAXED] = relaxed;
    }
    u64* sides = round.sides + (i64)state.first_group * SIDE_FIELDS * 32 + lane_id();
    for (int field = 0; field < groups * SIDE_FIELDS; ++field) sides[32 * field] = 0;
  }
};

// A warp for each cover. `number` counts the rounds from 0, and `next.counts` starts at zero.
KERNEL(32) cut_refine(Ranked data, Sorted sorted, Refinement job, Round last, Round next,
                      int number, int fewest, int most) {
  Refiner refiner = {data, sorted, job, blockIdx.x};
  Progress& state = refiner.state;
  i64* root = job.roots + refiner.cover * ROOT_FIELDS;
  if (thread_id() < 2) last.counts[thread_id()] = 0;  // for the round after the next
  if (number == 0) {
    refiner.begin();
  } else {
    state = job.progress[refiner.cover], refiner.cost = root[ROOT_COST];
    if (number == 1) {
      const i64 leaf = refiner.errors(last, state.taken * state.each, 1, SIDE_LEAF) * job.error;
      refiner.cost = min(refiner.cost, leaf);
      if (lane_id() == 0) root[ROOT_LEAF] = leaf;
    }
    refiner.learn(last);
  }
  __syncwarp();  // the new intervals are on the stack
  refiner.drop_dead();
  __syncwarp();  // the live ones have moved down
  refiner.ask(next, fewest, most, number == 0);
  if (lane_id() > 0) return;
  job.progress[refiner.cover] = state, root[ROOT_COST] = refiner.cost;
  root[ROOT_CUT] = state.best ? refiner.rank(state.best >> 32, (int)state.best - 1) : 0;
}
