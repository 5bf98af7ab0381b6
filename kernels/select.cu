// Selection over counts that are already in a table.
#include "select.cuh"

constexpr int SELECT_THREADS = 128;

// One thread per row of the launch.
template <int ORDER, bool SIGNED>
DEVICE void select_stored(const int* n_tests, const Rows& rows, const Table& own,
                          const Lower& lower, const Scores<int>& scores) {
  const int n = n_tests[blockIdx.z], row = rows.first + thread_id();
  if (row >= rows.end(n) || scores.children.skips(rows.root)) return;
  Selector<ORDER, SIGNED> selector(lower, rows.triple(row, n), n, scores.min_leaf);
  selector.scan({own.row(launch_slab(), row), own.columns / 2, own.rows}, 0, (n + 1) / 2);
  selector.credit(scores);
  if constexpr (ORDER == 3) selector.keep(scores.children, n);
}

#define SELECT_KERNEL(name, ORDER, SIGNED)                                          \
  KERNEL(SELECT_THREADS, SIGNED ? 4 : 3)                                            \
  name(const int* n_tests, Rows rows, Table own, Lower lower, Scores<int> scores) { \
    select_stored<ORDER, SIGNED>(n_tests, rows, own, lower, scores);                \
  }

SELECT_KERNEL(select_1_signed, 1, true)
SELECT_KERNEL(select_2_signed, 2, true)
SELECT_KERNEL(select_3_signed, 3, true)
SELECT_KERNEL(select_1_classes, 1, false)
SELECT_KERNEL(select_2_classes, 2, false)
SELECT_KERNEL(select_3_classes, 3, false)
