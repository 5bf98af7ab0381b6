// The leaf functions of `gpuodt/objectives/leaves.py`, operation for operation. The intrinsics keep
// the compiler from fusing a product with a sum, which would change the last bit.
//
// Each takes its inputs one at a time, so that their number costs no registers.
#pragma once
#include "sums.cuh"

// A tree's score lies well within the bias, so a sum with a negated ILLEGAL_TICKS stays below it.
[[maybe_unused]] constexpr i64 SCORE_BIAS = 1ll << 54;
[[maybe_unused]] constexpr i64 ILLEGAL_TICKS = 1ll << 56;

// The channels of ranked rows and of a lattice.
enum { BASE_CHANNEL, ROWS_CHANNEL, FIRST_INPUT };

struct Leaf {
  double unit;
  int first_input;  // the table's channel
};

struct LeastSum {
  i64 best;

  DEVICE void begin(i64 saving) { best = max(saving, 0ll); }
  DEVICE void add(i64 saving) { best = max(best, saving); }
  DEVICE i64 score(double) const { return best; }
};

struct Squared {
  double weight, squares;

  DEVICE void begin(i64 sum) { weight = (double)max(sum, 1ll), squares = 0; }
  DEVICE void add(i64 sum) { squares = __dadd_rn(squares, __dmul_rn((double)sum, (double)sum)); }
  DEVICE i64 score(double unit) const {
    return __double2ll_rd(__dmul_rn(__ddiv_rn(squares, weight), unit));
  }
};

DEVICE double logarithm(double x) {
  const i64 bits = __double_as_longlong(x), exponent = (bits - 0x3fe6a09e667f3bcdll) >> 52;
  const double mantissa = __longlong_as_double(bits - exponent * (1ll << 52));
  const double z = __ddiv_rn(__dadd_rn(mantissa, -1.0), __dadd_rn(mantissa, 1.0));
  const double square = __dmul_rn(z, z);
  double series = 2.0 / 17;
#pragma unroll
  for (int power = 15; power > 0; power -= 2)
    series = __dadd_rn(__dmul_rn(series, square), 2.0 / power);
  return __dadd_rn(__dmul_rn((double)exponent, 0.6931471805599453), __dmul_rn(z, series));
}

// The first events wait in `total` until the exposure, which is the second input, has come.
struct Poisson {
  double total, exposure;

  DEVICE void begin(i64 sum) { total = (double)sum, exposure = 0; }
  DEVICE void add(i64 sum) {
    double events = (double)sum;
    if (exposure == 0) exposure = max(events, 1.0), events = total, total = 0;
    total = __dadd_rn(total, __dmul_rn(events, logarithm(__ddiv_rn(max(events, 1.0), exposure))));
  }
  DEVICE i64 score(double unit) const { return __double2ll_rd(__dmul_rn(total, unit)); }
};

// Score several leaves, whose sums in a channel come from read(channel, sums). One that has fewer
// than `min_leaf` rows scores -ILLEGAL_TICKS.
template <typename Function, int LEAVES, typename Read>
DEVICE void score_leaves(const Leaf& leaf, int channels, int min_leaf, Read read,
                         i64 (&scores)[LEAVES]) {
  i64 sums[LEAVES];
  u32 too_small = 0;
  read(0, sums);
  if (min_leaf) {
#pragma unroll
    for (int s = 0; s < LEAVES; ++s) too_small |= (u32)(sums[s] < min_leaf) << s;
  }
  if (leaf.first_input) read(leaf.first_input, sums);

  Function functions[LEAVES];
#pragma unroll
  for (int s = 0; s < LEAVES; ++s) functions[s].begin(sums[s]);
#pragma unroll 1
  for (int channel = leaf.first_input + 1; channel < channels; ++channel) {
    read(channel, sums);
#pragma unroll
    for (int s = 0; s < LEAVES; ++s) functions[s].add(sums[s]);
  }
#pragma unroll
  for (int s = 0; s < LEAVES; ++s)
    scores[s] = too_small >> s & 1 ? -ILLEGAL_TICKS : functions[s].score(leaf.unit);
}

#define FOR_EACH_LEAF_FUNCTION(DEFINE) \
  DEFINE(least, LeastSum) DEFINE(squared, Squared) DEFINE(poisson, Poisson)
