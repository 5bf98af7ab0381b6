// The histogram sweep over sums of row statistics, for each leaf function.
#include "histograms_count.cuh"
#include "histograms_select.cuh"
#include "leaves.cuh"

KERNEL(256, 3) histogram_count_8(Binned binned, Boxes tables, int first, const int* tiles,
                                 Statistics inputs) {
  count_lines<i64>(binned, tables, first, tiles, [&](int row, int channel) {
    const i64* own = inputs.values + (i64)__ldg(binned.sources + row) * inputs.stride;
    return __ldg(binned.weights + row) * __ldg(own + inputs.first + channel);
  });
}

template <typename Function>
DEVICE void select_by_function(const Binned& binned, const Boxes& patterns, int first,
                               const Answers& answers, const Leaf& function) {
  const auto score = [&](auto read, i64(&scores)[16]) {
    score_leaves<Function>(function, binned.channels, answers.min_leaf, read, scores);
  };
  const auto solve = [&](const Tuple<i64>& tuple, i64(&leaf)[8], i64(&stump)[8]) {
    tuple.best_stumps(binned, answers.whole_rows, score, leaf, stump);
  };
  select_tuples(binned, patterns, first, answers, ILLEGAL_TICKS, solve);
}

#define HISTOGRAM_KERNEL(name, Function)                                                     \
  KERNEL(128, 2) histogram_##name(Binned binned, Boxes patterns, int first, Answers answers, \
                                  Leaf leaf) {                                               \
    select_by_function<Function>(binned, patterns, first, answers, leaf);                    \
  }

FOR_EACH_LEAF_FUNCTION(HISTOGRAM_KERNEL)
