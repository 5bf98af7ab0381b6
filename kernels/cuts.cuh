// Ranked rows, and the probes that are asked of them in groups.
#pragma once
#include "leaves.cuh"

constexpr int GROUP = 16;
enum { PROBE_COVER, PROBE_CUT, PROBE_AXIS, PROBE_MIN_LEAF, PROBE_RELAXED, PROBE_FIELDS };
enum { SIDE_BASE, SIDE_LEAF, SIDE_EXACT, SIDE_RELAXED, SIDE_FIELDS };

// `Ranks`, and what each row adds to a leaf.
struct Ranked {
  const int* ranks;       // [axes][rows]
  const int* order;       // [axes][rows]: twice the row, plus 1 if a cut lies before it
  const i64* statistics;  // [rows][channels]
  int rows;
  int axes;
  int channels;

  DEVICE bool answer(int axis, int cut, int row) const {
    return cut == 0 || __ldg(ranks + (i64)axis * rows + row) <= cut;
  }
  DEVICE i64 statistic(int row, int channel) const {
    return __ldg(statistics + (i64)row * channels + channel);
  }
};

struct Sorted {
  int* order;  // [covers][axes][rows]: `Ranked::order` within each cover
  int* sizes;  // [covers]
  int covers;
};
