"""One search on two one-thread Dask workers, against one thread without Dask.

`speed` needs two free cores. It records each task's time in the output folder, and `replay` deals
those times out to more workers. The replay is a simulation: it starts tasks in their recorded
order, one at a time at the measured cost of a task to the coordinator, and assumes that more
workers would be given the same tasks and that none waits for another's answer. That cost is
the processor time of the fitting process and Dask's scheduler, per task. An idle cluster also uses
some, on watching itself. That part goes by the second and not by the task, so it is measured apart
and slows the coordinator by its share. A second column charges it to the tasks, which understates
the speed-up the more, the longer the recording took.
"""

import heapq
import json
import time
from unittest import mock

from common import Report, generate, geometric_mean, load, ours, parser, warm_up
from distributed import Client, LocalCluster

from gpuodt.search.executors.dask.link import Link

WORKERS = 2
REPLAYED = (8, 64, 512)


def timed_fit(model, X, y):
    """Seconds, and those of them that this process spent on a core."""
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(X, y)
    return time.perf_counter() - wall, time.process_time() - cpu


def idle_share(seconds=10):
    """Of a core, for a cluster in this process that has nothing to do."""
    before = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - before) / seconds


def on_cluster(model, X, y, idle):
    """The seconds of the fit and a record of it. Dask's own scheduler runs in this process."""
    tasks, moments, receive = {}, [], Link.receive

    def record(link):
        if received := receive(link):
            number, report = received
            tasks[number] = report.seconds
            moments.append((time.perf_counter() - report.seconds, time.perf_counter()))
        return received

    with mock.patch.object(Link, "receive", record):
        seconds, coordinating = timed_fit(model, X, y)
    began, ended = zip(*moments, strict=True)
    return seconds, {
        "tasks": [tasks[number] for number in sorted(tasks)],
        "dispatch": (coordinating - idle * seconds) / (1 - idle) / len(tasks),
        "dispatch_with_idling": coordinating / len(tasks),
        "serial": max(0.0, seconds - (max(ended) - min(began))),
    }


def speed(options, report):
    warm_up()
    cluster = LocalCluster(
        n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    report.table(
        "Set", "Errors", "One thread, s", "Two workers, s", "Speed-up", "Subtrees, ratio", "Tasks",
        "Same tree",
    )  # fmt: skip
    speedups, ratios, short = [], [], []
    with cluster, Client(cluster) as client:
        # Both workers load their kernels, as this process has.
        ours(5, client=client).fit(*generate(3000, 50))
        idle = idle_share()
        for name in options.sets:
            X, y = load(options.data, name)
            alone = ours(options.depth, time_limit=options.limit)
            spread = ours(options.depth, time_limit=options.limit, client=client)
            one, _ = timed_fit(alone, X, y)
            two, record = on_cluster(spread, X, y, idle)
            if not (alone.result_.optimal and spread.result_.optimal):
                report.row(name, f"not proven in {options.limit:g} s", *[""] * 6)
                continue
            (options.out / f"cluster-{name}.json").write_text(json.dumps(record | {"alone": one}))
            speedups.append(one / two)
            ratios.append(spread.result_.subtrees / alone.result_.subtrees)
            short += [name] * (one < 60)
            report.row(
                name, f"{spread.result_.objective:g}", f"{one:.1f}", f"{two:.1f}",
                f"{speedups[-1]:.2f}", f"{ratios[-1]:.3f}", spread.result_.tasks,
                spread.export_text() == alone.export_text(),
            )  # fmt: skip
    if not speedups:
        return []
    return [
        f"Speed-up at depth {options.depth}: {geometric_mean(speedups):.2f} (target: 1.7 or more).",
        f"Subtrees solved: at most {max(ratios):.3f} times one machine's (target: 1.3 or less).",
        *(f"{name} took one thread less than the minute that the target asks." for name in short),
    ]


def makespan(record, workers, dispatch="dispatch"):
    free, now = [0.0] * workers, 0.0
    for seconds in record["tasks"]:
        now += record[dispatch]
        heapq.heapreplace(free, max(free[0], now) + seconds)
    return record["serial"] + max(free)


def replay(options, report):
    report.table(
        "Set", "Workers", "Simulated s", "Simulated speed-up", "Efficiency", "Limited by",
        "Speed-up with idling charged to tasks",
    )  # fmt: skip
    lines = []
    for name in options.sets:
        path = options.out / f"cluster-{name}.json"
        if not path.exists():
            lines.append(f"{name} has no record to replay: run the part `speed` first.")
            continue
        record = json.loads(path.read_text())
        tasks, alone = record["tasks"], record["alone"]
        for workers in (WORKERS, *REPLAYED):
            seconds = makespan(record, workers)
            floors = {
                "the work": sum(tasks) / workers,
                "the coordinator": len(tasks) * record["dispatch"],
                "the longest task": max(tasks),
                "the start and the end": record["serial"],
            }
            report.row(
                name, workers, f"{seconds:.2f}", f"{alone / seconds:.1f}",
                f"{alone / seconds / workers:.0%}", max(floors, key=floors.get),
                f"{alone / makespan(record, workers, 'dispatch_with_idling'):.1f}",
            )  # fmt: skip
        lines.append(
            f"Simulation for {name}: no number of workers passes a speed-up of "
            f"{alone / makespan(record, len(tasks)):.0f}, with {len(tasks)} tasks of up to "
            f"{max(tasks):.2f} s, {1000 * record['dispatch']:.1f} ms of coordinating for each, and "
            f"{record['serial']:.2f} s outside them."
        )
    return lines


def main():
    parts = {"speed": speed, "replay": replay}
    options = parser(__doc__, parts)
    options.add_argument("--sets", nargs="+", default=["splice-1"])
    options.add_argument("--depth", type=int, default=5)
    options.add_argument("--limit", type=float, default=900, help="seconds for each fit")
    options = options.parse_args()
    report = Report(options.out, "cluster")
    lines = [line for part in options.only for line in parts[part](options, report)]
    for line in ("", *lines):
        report.line(line)


if __name__ == "__main__":
    main()
