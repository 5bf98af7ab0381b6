// Selection and finishing for the Brier score and the log loss, over tables of class counts.
//
// A score is minus the errors. One thread estimates every stump of its eight covers in floats. It
// works out exact scores only where a cover might improve a cell, and only near the best estimate.
#include "cells.cuh"
#include "select.cuh"

constexpr int SHARES_THREADS = 128;
[[maybe_unused]] constexpr float NO_ESTIMATE = -1e30f;

// The columns of `ClassSums.table` in `gpuodt/backends/counted.py`.
enum { CLASS_WEIGHT, CLASS_BASE, CLASS_OUTPUT, CLASS_FIELDS };

// CLASSES is 0 for any number of them. With LOG the loss is the log loss.
template <bool LOG, int CLASSES>
struct Shares {
  const i64* table;  // [classes][CLASS_FIELDS]
  int channels;
  double unit;

  DEVICE int classes() const { return CLASSES ? CLASSES : channels; }
  DEVICE i64 of(int label, int field) const { return __ldg(table + label * CLASS_FIELDS + field); }

  // Of a leaf with count(label) rows of each class.
  template <typename Count>
  DEVICE i64 score(Count count, int min_leaf) const {
    i64 weight = 0, base = 0;
    int rows = 0;
    for (int label = 0; label < classes(); ++label) {
      const int held = count(label);
      rows += held, weight += held * of(label, CLASS_WEIGHT), base += held * of(label, CLASS_BASE);
    }
    if (rows < min_leaf) return -ILLEGAL_TICKS;
    Poisson poisson;
    Squared squared;
    poisson.begin(count(0) * of(0, CLASS_WEIGHT)), squared.begin(weight);
#pragma unroll 1
    for (int label = 0; label < classes(); ++label) {
      if (LOG) poisson.add(label ? count(label) * of(label, CLASS_WEIGHT) : weight);
      if (!LOG) squared.add(count(label) * of(label, CLASS_OUTPUT));
    }
    return (LOG ? poisson.score(unit) : squared.score(unit)) - base;
  }

  // In a unit of estimate: a bit of likelihood, or a Brier score of 1.
  DEVICE float ticks() const {
    return (float)unit * (LOG ? 0.69314718f : classes() == 2 ? 0.5f : 1.0f);
  }

  // The most by which an estimate is wrong, in a cover of that weight. Floors add four ticks.
  DEVICE float error(float weight) const {
    return weight * (classes() + 16) * (LOG ? 0x1p-17f : 0x1p-21f) + 4 / ticks();
  }
};

// Of one stump: its likelihood in bits, or its cover's weight less its Brier score.
template <bool LOG>
struct Estimate {
  float yes = 0, no = 0, of_yes = 0, of_no = 0;
  int passed = 0;

  DEVICE static float term(float x) { return x * (LOG ? __log2f(fmaxf(x, 1)) : x); }

  DEVICE void add(int passing, int total, float weight) {
    const float one = passing * weight, other = (total - passing) * weight;
    passed += passing, yes += one, no += other, of_yes += term(one), of_no += term(other);
  }
  DEVICE float value(int rows, int min_leaf) const {
    if (min(passed, rows - passed) < max(min_leaf, 1)) return NO_ESTIMATE;
    return LOG ? of_yes + of_no - term(yes) - term(no)
               : __fdividef(of_yes, yes) + __fdividef(of_no, no);
  }
};

// The rows of counts of each subset of a thread's three tests. Below order 3, the missing tests are
// position 0, and the covers that fail them are empty.
struct Subsets {
  const int2* row[8];
  int stride[8], pairs;

  DEVICE Subsets(const Table& own, const Lower& lower, int order, int number, Triple triple, int n)
      : pairs(own.columns / 2) {
#pragma unroll
    for (int s = 0; s < 8; ++s) {
      const int all = (1 << order) - 1, tests = s & all, at = subset_row(tests, triple, n);
      row[s] = tests == all     ? own.row(launch_slab(), number)
               : !is_pair(tests) ? lower.singles.row(blockIdx.z, at)
               : tests == 3      ? lower.band.row(blockIdx.z, at)
                                 : lower.heads.row(blockIdx.z, at);
      stride[s] = tests == all     ? own.rows
                  : !is_pair(tests) ? lower.singles.rows
                  : tests == 3      ? lower.band.rows
                                    : lower.heads.rows;
    }
  }

  DEVICE int load(int s, int label, int j) const {
    return __ldg((const int*)(row[s] + (i64)(label * pairs + j / 2) * stride[s]) + j % 2);
  }
  // The rows of a class that pass j, in each cover or in one.
  DEVICE void passing(int label, int j, int (&counts)[8]) const {
#pragma unroll
    for (int s = 0; s < 8; ++s) counts[s] = load(s, label, j);
    separate(counts);
  }
  DEVICE int passing(int label, int j, int cover) const {
    int count = 0;
#pragma unroll
    for (int s = 0; s < 8; ++s)
      if ((s & cover) == cover)
        count += __popc(s ^ cover) % 2 ? -load(s, label, j) : load(s, label, j);
    return count;
  }
};

// A thread's covers. They lie in shared memory, since registers take no index that varies.
struct Covers {
  i64 leaf[8][SHARES_THREADS];
  i64 hope[8][SHARES_THREADS];  // no stump scores more; in the end, what the best one found scores
  float near[8][SHARES_THREADS];  // the best stump's estimate is greater
  int range[8][SHARES_THREADS];   // and its position lies from the low half to the high half
};

template <bool LOG, int CLASSES>
DEVICE void estimate_stumps(const Shares<LOG, CLASSES>& shares, const Subsets& subsets, int n,
                            int min_leaf, Covers& covers) {
  float weight[8] = {}, best[8];
  int rows[8] = {}, range[8] = {};
  for (int label = 0; label < shares.classes(); ++label) {
    int total[8];
    subsets.passing(label, 0, total);
#pragma unroll
    for (int s = 0; s < 8; ++s)
      rows[s] += total[s], weight[s] += total[s] * (float)shares.of(label, CLASS_WEIGHT);
  }
#pragma unroll
  for (int s = 0; s < 8; ++s) best[s] = NO_ESTIMATE;
#pragma unroll 1
  for (int j = 1; j < n; ++j) {
    Estimate<LOG> estimates[8];
    for (int label = 0; label < shares.classes(); ++label) {
      int total[8], passing[8];
      subsets.passing(label, 0, total), subsets.passing(label, j, passing);
#pragma unroll
      for (int s = 0; s < 8; ++s)
        estimates[s].add(passing[s], total[s], (float)shares.of(label, CLASS_WEIGHT));
    }
#pragma unroll
    for (int s = 0; s < 8; ++s) {
      const float found = estimates[s].value(rows[s], min_leaf);
      const float margin = 2.5f * shares.error(weight[s]);
      if (found > best[s] - margin)
        range[s] = j << 16 | (found > best[s] + margin ? j : range[s] & 0xffff);
      best[s] = fmaxf(best[s], found);
    }
  }
#pragma unroll
  for (int s = 0; s < 8; ++s) {
    const float error = shares.error(weight[s]);
    const float hope = (best[s] + error - (LOG ? 0 : weight[s])) * shares.ticks();
    covers.hope[s][threadIdx.x] = (i64)fminf(fmaxf(hope, -(float)ILLEGAL_TICKS), 0);
    covers.near[s][threadIdx.x] = best[s] - 2.5f * error, covers.range[s][threadIdx.x] = range[s];
  }
}

template <bool LOG, int CLASSES>
DEVICE i64 best_stump(const Shares<LOG, CLASSES>& shares, const Subsets& subsets, int min_leaf,
                      const Covers& covers, int s) {
  const int range = covers.range[s][threadIdx.x];
  i64 best = covers.leaf[s][threadIdx.x];
#pragma unroll 1
  for (int j = range & 0xffff; j <= range >> 16 && best < 0; ++j) {
    Estimate<LOG> estimate;
    int rows = 0;
    for (int label = 0; label < shares.classes(); ++label) {
      const int total = subsets.passing(label, 0, s);
      estimate.add(subsets.passing(label, j, s), total, (float)shares.of(label, CLASS_WEIGHT));
      rows += total;
    }
    if (estimate.value(rows, min_leaf) <= covers.near[s][threadIdx.x]) continue;
    i64 score = 0;
#pragma unroll 1
    for (int answer = 0; answer < 2; ++answer) {
      const auto count = [&](int label) {
        const int passing = subsets.passing(label, j, s);
        return answer ? passing : subsets.passing(label, 0, s) - passing;
      };
      score += shares.score(count, 0);
    }
    best = max(best, score);
  }
  return best;
}

// One thread per row of the launch.
template <bool LOG, int CLASSES>
DEVICE void select_shares(const int* n_tests, const Rows& rows, const Table& own,
                          const Lower& lower, const Shares<LOG, CLASSES>& shares,
                          const Scores<u64>& scores) {
  DYNAMIC_SHARED(i64, memory);
  Covers& covers = *(Covers*)memory;
  const int n = n_tests[blockIdx.z], row = rows.first + thread_id(), me = threadIdx.x;
  if (row >= rows.end(n)) return;
  const Triple triple = rows.triple(row, n);
  const Subsets subsets(own, lower, rows.order, row, triple, n);
  const int first = 8 - (1 << rows.order);  // of the covers that pass the missing tests

  estimate_stumps(shares, subsets, n, scores.min_leaf, covers);
#pragma unroll 1
  for (int s = first; s < 8; ++s) {
    const auto count = [&](int label) { return subsets.passing(label, 0, s); };
    const i64 leaf = covers.leaf[s][me] = shares.score(count, scores.min_leaf);
    covers.hope[s][me] = max(covers.hope[s][me], leaf);
  }

  // Each test's own score is kept for the whole parent, so there every stump is wanted.
  u32 wanted = 0;
#pragma unroll 1
  for (int at = 0; at < 8 * rows.order; ++at) {
    const int s = at % 8, head = at / 8, other = s ^ 1 << head;
    if (s < first || covers.hope[s][me] == covers.leaf[s][me]) continue;
    const auto improves = [&](int size, i64 score) {
      return score + SCORE_BIAS > (i64)__ldcg(&cell_above(scores, triple, head, s, size));
    };
    const i64 hope = covers.hope[s][me];
    if (rows.order == 1 || improves(scores.sizes - 1, hope + covers.hope[other][me]) ||
        (scores.sizes > 1 && improves(2, hope + covers.leaf[other][me])))
      wanted |= 1 << s;
  }
  for (int s = first; s < 8; ++s) covers.hope[s][me] = covers.leaf[s][me];
#pragma unroll 1
  for (; wanted; wanted &= wanted - 1) {
    const int s = __ffs(wanted) - 1;
    covers.hope[s][me] = best_stump(shares, subsets, scores.min_leaf, covers, s);
  }

#pragma unroll 1
  for (int at = 0; at < 8 * rows.order; ++at) {
    const int s = at % 8, head = at / 8, other = s ^ 1 << head;
    if (s >= first && s < other)
      credit_cell(scores, triple, head, s, own.columns, covers.leaf[s][me], covers.hope[s][me],
                  covers.leaf[other][me], covers.hope[other][me]);
  }
}

template <bool LOG>
DEVICE void finish_shares(const int* n_tests, const Table& singles, int first, int last,
                          const Shares<LOG, 0>& shares, const Scores<u64>& scores, int* top) {
  const Closing pair(scores, n_tests);
  if (pair.a >= scores.n_a) return;
  i64 leaves[4] = {};
  const i64 bases[4] = {};
#pragma unroll
  for (int s = 0; s < 4; ++s) {
    const auto count = [&](int label) {
      int counts[4];
#pragma unroll
      for (int t = 0; t < 4; ++t)
        counts[t] = singles.count(pair.parent, t % 2 ? pair.b : 0, label, t / 2 ? pair.a : 0);
      separate(counts);
      return counts[s];
    };
    if (pair.is_named()) leaves[s] = shares.score(count, scores.min_leaf);
  }
  pair.close(scores, first, last, leaves, bases, 0, singles.columns, top);
}

#define SHARES_SELECT_KERNEL(name, LOG, CLASSES)                                                \
  KERNEL(SHARES_THREADS, 2)                                                                     \
  name(const int* n_tests, Rows rows, Table own, Lower lower, const i64* classes, double unit,  \
       Scores<u64> scores) {                                                                    \
    const Shares<LOG, CLASSES> shares{classes, own.channels, unit};                             \
    select_shares(n_tests, rows, own, lower, shares, scores);                                   \
  }
#define SHARES_KERNELS(name, LOG)                                                               \
  SHARES_SELECT_KERNEL(shares_two_##name, LOG, 2)                                               \
  SHARES_SELECT_KERNEL(shares_any_##name, LOG, 0)                                               \
  KERNEL(128) shares_finish_##name(const int* n_tests, Table singles, int first, int last,      \
                                   const i64* classes, double unit, Scores<u64> scores,         \
                                   int* top) {                                                  \
    const Shares<LOG, 0> shares{classes, singles.channels, unit};                               \
    finish_shares(n_tests, singles, first, last, shares, scores, top);                          \
  }

SHARES_KERNELS(squared, false)
SHARES_KERNELS(poisson, true)
