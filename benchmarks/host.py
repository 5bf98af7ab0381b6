"""Can the host keep a GPU fed? Times whole fits under `cuda`, with the kernels' own time left out.

The time is that of all the host's threads together, in the real back end down to its calls into
CuPy. Those calls cost a few microseconds each, and are counted. It needs g++, and no GPU.
"""

import sys
from pathlib import Path
from statistics import median

import numpy as np
from common import DEPTH_5, LARGE, Report, generate, load, ours, parser, time_fit

import gpuodt

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for the tests' emulator

from dry_device import DryDevice, Idle

# Sets as (name, depth, whether every threshold is a test).
PARTS = {
    "targets": [("german-credit", 5, False), ("wilt", 4, True)],
    "depth-5": [(name, 5, False) for name in DEPTH_5 if name != "german-credit"],
    "large": [(name, 4, False) for name in LARGE],
}
CALLS = "launches", "copies", "waits"
RESAMPLED = 1000, 100


def problem(folder, name, depth, every_threshold):
    """The table, and what makes a model for a back end."""
    if not every_threshold:
        return *load(folder, name), lambda backend: ours(depth, backend=backend)
    table = np.loadtxt(folder / "numeric" / f"{name}.txt.gz")
    X, y = table[:, 1:], table[:, 0].astype(int)
    return X, y, lambda backend: ours(depth, backend=backend, max_thresholds=None)


def host_seconds(device, work, repeats=5):
    """The median seconds, and what `work` returns. A first call works out the device's answers."""
    times = []
    with device.installed():
        for _ in range(1 + repeats):
            device.calls.clear()
            began = device.seconds()
            outcome = work()
            times.append(device.seconds() - began)
    return median(times[1:]), outcome


def host_time(device, X, y, make, repeats=5):
    return host_seconds(device, lambda: make("cuda").fit(X, y), repeats)


def single_fit_time(device):
    return host_time(device, *generate(*RESAMPLED), lambda backend: ours(3, backend=backend))[0]


def bootstrap_time(device, n_fits=4000):
    """For each fit. Idle kernels leave trees of no cost, which take as long to read as any."""
    X, y = generate(*RESAMPLED)
    rows = np.random.default_rng(0).integers(len(y), size=(n_fits, len(y)))
    model = ours(3, backend="cuda")
    seconds, fits = host_seconds(device, lambda: gpuodt.fit_many(model, X, y, rows=rows), 3)
    assert (fits.statuses == "optimal").all()
    return seconds / n_fits


def main():
    options = parser(__doc__, PARTS).parse_args()
    report = Report(options.out, "host")
    report.table("Set", "Depth", "Host, ms", "Share of a one-core fit", *map(str.title, CALLS))
    for name, depth, every_threshold in (case for part in options.only for case in PARTS[part]):
        X, y, make = problem(options.data, name, depth, every_threshold)
        device = DryDevice(Idle())
        seconds, model = host_time(device, X, y, make)
        make("cpu").fit(X, y)
        whole, expected = time_fit(lambda make=make: make("cpu"), X, y)
        assert model.export_text() == expected.export_text()
        cells = f"{seconds * 1000:.1f}", f"{seconds / whole:.1%}", *map(device.calls.get, CALLS)
        report.row(name, depth, *cells)
    if "targets" in options.only:
        report.table("Depth 3 on 1,000 x 100", "Host, ms a fit")
        for name, measure in {"fit": single_fit_time, "fit_many": bootstrap_time}.items():
            report.row(name, f"{measure(DryDevice(Idle())) * 1000:.3g}")


if __name__ == "__main__":
    main()
