// Whole trees of at most three levels for many fits, as `gpuodt/backends/shallow/protocol.py`
// defines them. The kernels run in the order of this file. Column 0 holds every row of a sample,
// and the tests follow.
#include "platform.cuh"

struct Samples {
  u32* columns;           // [words][width]: sample by sample, and class by class within each
  const int* first_word;  // [size * classes + 1]
  int* pairs;             // [size][classes][width][width]: the rows that two columns hold
  // [size][heads][width][answer to the head][answer to the other]: the errors of that cell as a
  // leaf, and the fewer of those and its best stump's.
  int2* cells;
  int size;
  int classes;
  int width;
  int heads;  // `width` at depth 3, and else 1
  int min_leaf;

  DEVICE u32 word(int at, int column) const { return columns[(i64)at * width + column]; }

  DEVICE int* pairs_of(int sample, int label) const {
    return pairs + ((i64)sample * classes + label) * width * width;
  }

  DEVICE int2* cells_of(int sample, int head, int column) const {
    return cells + 4 * (((i64)sample * heads + head) * width + column);
  }
};

namespace shallow {

constexpr int NO_TREE = 1 << 29, TILE = 4, SPLITS = 7;
constexpr i64 NEVER = 1ll << 62;

// Both sides of a test, as their classes are added.
struct Stump {
  int passing = 0, right_yes = 0, right_no = 0;

  DEVICE void add(int yes, int all) {
    passing += yes, right_yes = max(right_yes, yes), right_no = max(right_no, all - yes);
  }

  DEVICE int errors(int rows, int min_leaf) const {
    return min(passing, rows - passing) < min_leaf ? NO_TREE : rows - right_yes - right_no;
  }
};

// The four cells of a pair, by twice the answer to `a` plus the answer to `b`.
DEVICE int cell_of(int cell, int both, int a, int b, int all) {
  return cell == 3 ? both : cell == 2 ? a - both : cell == 1 ? b - both : all - a - b + both;
}

struct Limits {
  i64 depth, leaves, error, split;
};

// The costs of one side of a test, with at most 1, 2, 3 and 4 leaves.
struct Side {
  i64 cost[4];

  DEVICE Side(int2 cell, const Limits& prices) {
    cost[0] = cell.x * prices.error;
    cost[1] = cost[2] = cost[3] = min(cost[0], cell.y * prices.error + prices.split);
  }

  DEVICE void offer(const Side& no, const Side& yes, i64 split) {
    cost[2] = min(cost[2], min(no.cost[0] + yes.cost[1], no.cost[1] + yes.cost[0]) + split);
    cost[3] = min(cost[3], no.cost[1] + yes.cost[1] + split);
  }
};

// A test at the top of a subtree. The tie rule takes the least.
struct Top {
  i64 cost;
  int depth;
  i64 purity;  // the bits of a positive double, which rise with it
  int column;
  int share;  // of the leaves, for "no"

  DEVICE void lower(const Top& other) {
    const bool is_first = other.cost != cost       ? other.cost < cost
                          : other.depth != depth   ? other.depth < depth
                          : other.purity != purity ? other.purity > purity
                                                   : other.column < column;
    if (is_first) *this = other;
  }

  DEVICE void lower_in_warp() {
#pragma unroll 1
    for (int distance = 16; distance > 0; distance /= 2) {
      const auto from = [&](auto value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
      const int small = from(column << 8 | depth << 4 | share);
      const i64 other_cost = from(cost), other_purity = from(purity);
      lower({other_cost, small >> 4 & 15, other_purity, small >> 8, small & 15});
    }
  }
};

// The first best way to share the leaves between two sides of less depth.
DEVICE Top join(Top top, const Side& no, const Side& yes, int leaves, i64 split) {
  const int half = 1 << (top.depth - 1);
  top.cost = NEVER;
#pragma unroll
  for (int share = 1; share <= 4; ++share)
#pragma unroll
    for (int rest = 1; rest <= 4; ++rest) {
      const i64 cost = no.cost[share - 1] + yes.cost[rest - 1] + split;
      if (max(share, rest) <= half && share + rest == min(leaves, 2 * half) && cost < top.cost)
        top.cost = cost, top.share = share;
    }
  return top;
}

// A node's rows: those with two literals, each twice a column plus the answer. 1 holds for all.
struct Cover {
  int sample, upper, lower;

  DEVICE int count(const Samples& samples, int label, int column) const {
    const int* range = samples.first_word + sample * samples.classes + label;
    int total = 0;
#pragma unroll 1
    for (int at = range[0]; at < range[1]; ++at)
      total += __popc(samples.word(at, column) & (samples.word(at, upper / 2) ^ (upper % 2 - 1)) &
                      (samples.word(at, lower / 2) ^ (lower % 2 - 1)));
    return total;
  }
};

// The best subtrees that one column heads. `totals` are the cover's rows by class.
DEVICE void try_column(const Samples& samples, const Cover& cover, const int* totals, int column,
                       const Limits& limits, Top& best) {
  Stump stump;
  int rows = 0;
  i64 squares_no = 0, squares_yes = 0;
#pragma unroll 1
  for (int label = 0; label < samples.classes; ++label) {
    const int yes = cover.count(samples, label, column), no = totals[label] - yes;
    stump.add(yes, totals[label]), rows += totals[label];
    squares_no += (i64)no * no, squares_yes += (i64)yes * yes;
  }
  const int errors = stump.errors(rows, samples.min_leaf);
  if (errors == NO_TREE) return;
  // As `purity` in `gpuodt/objectives/errors.py`, operation for operation.
  const double yes = stump.passing, no = rows - stump.passing;
  const double sum = __dadd_rn(__dmul_rn(squares_no, yes), __dmul_rn(squares_yes, no));
  const i64 purity = __double_as_longlong(__ddiv_rn(sum, __dmul_rn(no, yes)));
  best.lower({errors * limits.error + limits.split, 1, purity, column, 1});
  if (limits.depth < 2) return;

  // A node with two levels left has at most one literal.
  const int2* cells = samples.cells_of(cover.sample, cover.upper / 2, column) + cover.upper % 2 * 2;
  Side failing(cells[0], limits), passing(cells[1], limits);
  best.lower(join({0, 2, purity, column, 0}, failing, passing, limits.leaves, limits.split));
  if (limits.depth < 3) return;
#pragma unroll 1
  for (int head = 1; head < samples.width; ++head) {
    cells = samples.cells_of(cover.sample, head, column);
    failing.offer(Side(cells[0], limits), Side(cells[2], limits), limits.split);
    passing.offer(Side(cells[1], limits), Side(cells[3], limits), limits.split);
  }
  best.lower(join({0, 3, purity, column, 0}, failing, passing, limits.leaves, limits.split));
}

// Whether a column parts the sample, and does so unlike every earlier one.
DEVICE bool is_distinct(const Samples& samples, int sample, int column) {
#pragma unroll 1
  for (int earlier = 0; earlier < column; ++earlier) {
    int rows = 0, differing = 0;
#pragma unroll 1
    for (int label = 0; label < samples.classes; ++label) {
      const int* pairs = samples.pairs_of(sample, label);
      rows += pairs[0];
      differing += pairs[earlier] + pairs[column] - 2 * pairs[earlier * samples.width + column];
    }
    if (differing == 0 || differing == rows) return false;
  }
  return true;
}

}  // namespace shallow

// A warp lists one class of one sample. A slot gets its row plus 1, and stays 0 as padding.
KERNEL(128) shallow_sort(Samples samples, const i64* first_entry, const int* rows,
                         const unsigned char* labels, int* slots) {
  const i64 segment = thread_id() / 32;
  if (segment >= (i64)samples.size * samples.classes) return;
  const int sample = segment / samples.classes, label = segment % samples.classes;
  const i64 end = first_entry[sample + 1];
  int* into = slots + 32ll * samples.first_word[segment];
  for (i64 first = first_entry[sample]; first < end; first += 32) {
    const i64 at = first + lane_id();
    const bool is_member = at < end && labels[at] == label;
    const u32 members = __ballot_sync(ALL_LANES, is_member);
    if (is_member) into[__popc(members & ((1u << lane_id()) - 1))] = rows[at] + 1;
    into += __popc(members);
  }
}

// A thread packs one word of one column. `answers` has `chunks` words for each row of the table.
KERNEL(128) shallow_pack(Samples samples, const int* slots, const u32* answers, int chunks,
                         i64 words) {
  const i64 word = thread_id() / samples.width;
  if (word >= words) return;
  const int test = thread_id() % samples.width - 1;
  u32 bits = 0;
#pragma unroll 4
  for (int bit = 0; bit < 32; ++bit)
    if (const i64 slot = slots[32 * word + bit])
      bits |= (test < 0 ? 1 : answers[(slot - 1) * chunks + test / 32] >> test % 32 & 1) << bit;
  samples.columns[thread_id()] = bits;
}

// A thread counts one pair of columns.
KERNEL(128) shallow_pairs(Samples samples) {
  const int area = samples.width * samples.width, pair = thread_id() % area;
  if (thread_id() / area >= samples.size) return;
  const int sample = thread_id() / area;
  const shallow::Cover cover{sample, pair / samples.width * 2 + 1, 1};
  for (int label = 0; label < samples.classes; ++label)
    samples.pairs_of(sample, label)[pair] = cover.count(samples, label, pair % samples.width);
}

// A thread finds the best stumps in the four cells of a pair a <= b. It counts only the cell that
// passes both, and the others follow by subtraction.
KERNEL(128) shallow_cells(Samples samples) {
  using namespace shallow;
  const int width = samples.width, area = samples.heads * width;
  const int a = thread_id() % area / width, b = thread_id() % width;
  if (thread_id() / area >= samples.size || b < a) return;
  const int sample = thread_id() / area;

  int rows[4] = {}, leaf[4] = {}, best[4];
#pragma unroll 1
  for (int label = 0; label < samples.classes; ++label) {
    const int* pairs = samples.pairs_of(sample, label);
#pragma unroll
    for (int cell = 0; cell < 4; ++cell) {
      const int count = cell_of(cell, pairs[a * width + b], pairs[a], pairs[b], pairs[0]);
      rows[cell] += count, leaf[cell] = max(leaf[cell], count);
    }
  }
#pragma unroll
  for (int cell = 0; cell < 4; ++cell)
    best[cell] = leaf[cell] = rows[cell] < samples.min_leaf ? NO_TREE : rows[cell] - leaf[cell];

#pragma unroll 1
  for (int first = 1; first < width; first += TILE) {
    Stump stumps[TILE][4];
#pragma unroll 1
    for (int label = 0; label < samples.classes; ++label) {
      const int* pairs = samples.pairs_of(sample, label);
      const int* range = samples.first_word + sample * samples.classes + label;
      int triples[TILE] = {};
#pragma unroll 1
      for (int at = a ? range[0] : range[1]; at < range[1]; ++at) {
        const u32 both = samples.word(at, a) & samples.word(at, b);
#pragma unroll
        for (int k = 0; k < TILE; ++k)
          triples[k] += __popc(both & samples.word(at, min(first + k, width - 1)));
      }
      const int both = pairs[a * width + b], in_a = pairs[a], in_b = pairs[b], all = pairs[0];
#pragma unroll
      for (int k = 0; k < TILE; ++k) {
        const int* within = pairs + min(first + k, width - 1) * width;
        const int triple = a ? triples[k] : within[b];
#pragma unroll
        for (int cell = 0; cell < 4; ++cell)
          stumps[k][cell].add(cell_of(cell, triple, within[a], within[b], within[0]),
                              cell_of(cell, both, in_a, in_b, all));
      }
    }
#pragma unroll
    for (int k = 0; k < TILE; ++k)
#pragma unroll
      for (int cell = 0; cell < 4; ++cell)
        best[cell] = min(best[cell], stumps[k][cell].errors(rows[cell], samples.min_leaf));
  }
#pragma unroll
  for (int cell = 0; cell < 4; ++cell) {
    const int2 errors = make_int2(leaf[cell], best[cell]);
    samples.cells_of(sample, a, b)[cell] = errors;
    if (a && a < b) samples.cells_of(sample, b, a)[cell / 2 + cell % 2 * 2] = errors;
  }
}

// A warp grows one fit's tree from the top, with the tests along its lanes. The last four
// parameters are the fields of `Trees`, zeroed.
KERNEL(128) shallow_pick(Samples samples, const int* sample_of, const i64* every_limit, int fits,
                         i64* costs, int* all_tests, int* all_counts, int* n_tests) {
  using namespace shallow;
  const i64 fit = thread_id() / 32;
  if (fit >= fits) return;
  const int sample = sample_of[fit], classes = samples.classes;
  const i64* given = every_limit + 4 * fit;
  int *tests = all_tests + fit * SPLITS, *counts = all_counts + fit * (2 * SPLITS + 1) * classes;

  int distinct = 0;
  for (int column = 1 + lane_id(); column < samples.width; column += 32)
    distinct += is_distinct(samples, sample, column);
  distinct = warp_sum(distinct);
  if (lane_id() == 0) n_tests[fit] = distinct;
  if (lane_id() < SPLITS) tests[lane_id()] = -1;
  for (int label = lane_id(); label < classes; label += 32)
    counts[label] = samples.pairs_of(sample, label)[0];

  // A byte for each node: its depth, and four bits above that its leaves.
  u64 allowed = given[0] | given[1] << 4;
#pragma unroll 1
  for (int node = 0; node < SPLITS; ++node) {
    __syncwarp();  // the tests above this node are written, and so are its counts
    const Limits limits{i64(allowed >> 8 * node & 15), i64(allowed >> (8 * node + 4) & 15),
                        given[2], given[3]};
    if (node && !limits.depth) continue;
    Cover cover{sample, 1, 1};
    for (int at = node; at; at = (at - 1) / 2)
      cover.lower = cover.upper, cover.upper = 2 * (tests[(at - 1) / 2] + 1) + (at - 1) % 2;
    const int* totals = counts + node * classes;
    int rows = 0, most = 0;
    for (int label = 0; label < classes; ++label)
      rows += totals[label], most = max(most, totals[label]);

    Top best{(rows - most) * limits.error, 0, 0, 0, 0};
    for (int column = 1 + lane_id(); limits.depth && column < samples.width; column += 32)
      try_column(samples, cover, totals, column, limits, best);
    best.lower_in_warp();
    if (!node && !lane_id()) costs[fit] = best.cost;
    if (!best.depth) continue;

    if (!lane_id()) tests[node] = best.column - 1;
    for (int label = lane_id(); label < classes; label += 32) {
      const int yes = cover.count(samples, label, best.column);
      counts[(2 * node + 1) * classes + label] = totals[label] - yes;
      counts[(2 * node + 2) * classes + label] = yes;
    }
    if (best.depth == 1) continue;
    const int rest = min((int)limits.leaves, 1 << best.depth) - best.share;
    const auto allow = [&](int leaves) { return u64((min(best.depth, leaves) - 1) | leaves << 4); };
    allowed |= (allow(best.share) | allow(rest) << 8) << 8 * (2 * node + 1);
  }
}
