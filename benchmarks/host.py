"""Can the scheduler keep a GPU fed? Times it alone, on a back end that replays recorded answers."""

import time
from unittest import mock

import numpy as np
from common import DEPTH_5, LARGE, Report, load, ours, parser, time_fit, warm_up

from gpuodt.backends.cpu import CpuBackend
from gpuodt.backends.cuda import CudaBackend
from gpuodt.backends.cuda.plan import Planner, Tuning
from gpuodt.backends.cuda.seam import Card
from gpuodt.data.bitsets import pack
from gpuodt.search import Problem, SearchOptions, solve
from gpuodt.search.frames.binary import space

H100 = Card(0, "H100", 90, 132, 227 << 10, 80 << 30)


class Replay:
    """Asks for batches as `cuda` would on an H100. The CPU answers each question once."""

    name = kernels = "replay"
    streams = 2
    batch_seconds = CudaBackend.batch_seconds
    triple_seconds = CudaBackend.triple_seconds

    def __init__(self, data):
        self._planner = Planner(data, 1, H100, True, Tuning())
        self._stored_share = data.n_stored / data.n_rows
        self.cpu, self.answers = CpuBackend(data, 1, 1), {}

    def recall(self, key, ask):
        if key not in self.answers:
            self.answers[key] = ask()
        return self.answers[key]

    def totals(self, itemsets):
        return self.recall(("totals", itemsets.tobytes()), lambda: self.cpu.totals(itemsets))

    def survey(self, itemsets):
        return self.recall(("survey", itemsets.tobytes()), lambda: self.cpu.survey(itemsets))

    def sweep(self, job, stop):
        key = (job.itemsets.tobytes(), job.depth, job.first, job.last)
        return self.recall(key, lambda: self.cpu.sweep(job, stop))

    def close(self):
        pass


def replay(X, y, depth):
    data = pack(np.packbits(X, axis=1, bitorder="little"), X.shape[1], y, int(y.max()) + 1)
    backend, times = Replay(data), []
    with mock.patch.object(space, "choose_backend", return_value=backend):
        for _ in range(8):
            started = time.perf_counter()
            result = solve(data, Problem(depth), SearchOptions()).result
            times.append(time.perf_counter() - started)
    return float(np.median(times[3:])), result


def main():
    options = parser(__doc__).parse_args()
    report = Report(options.out, "host")
    warm_up()
    report.table("Set", "Depth", "Scheduler, ms", "Share of a one-core fit", "Million subtrees/s")
    for name, depth in [*((name, 4) for name in LARGE), *((name, 5) for name in DEPTH_5)]:
        X, y = load(options.data, name)
        seconds, result = replay(X, y, depth)
        whole, model = time_fit(lambda depth=depth: ours(depth), X, y)
        assert result.objective == model.result_.objective
        rate = f"{result.subtrees / seconds / 1e6:.1f}"
        report.row(name, depth, f"{seconds * 1000:.1f}", f"{seconds / whole:.1%}", rate)


if __name__ == "__main__":
    main()
