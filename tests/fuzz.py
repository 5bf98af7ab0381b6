"""Damaged model and checkpoint files: each must load and work, or get a ValueError that names it.

    python -m tests.fuzz --count 20000

This needs Linux, for its caps on memory and time.
"""

import argparse
import io
import json
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import gpuodt
from gpuodt.search import Problem
from tests import FIXTURES
from tests.search.test_checkpoint import run, table
from tests.support.problems import bitsets, check_optimal

SECONDS, BYTES = 10, 4 << 30
VALUES = [None, True, -1, 0, 1, 2, 7, 2**31, 2**63, 10**400, -0.5, 1e308, np.nan, np.inf]
VALUES += ["", "x", "\ud800", "2020-13-45", [], [[]], [0, 0], [None] * 3, {}, {"": {}}]


def pick(rng, options):
    return options[rng.integers(len(options))]


def damage_bytes(rng, content):
    content, (start, end) = bytearray(content), np.sort(rng.integers(len(content), size=2))
    style = rng.integers(5)
    if style == 0:
        return content[:start]
    if style == 1:
        return content[:start] + content[end:]
    if style == 2:
        return content[:end] + content[start:]
    # An archive's directory is at its end.
    for at in rng.integers(len(content) if style == 3 else 400, size=rng.integers(1, 4)):
        content[~at] ^= 1 << rng.integers(8)
    return content


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(min(len(value), 6)):
            yield value, key
            yield from places(value[key])


def damage_json(rng, content):
    document = json.loads(content)
    for _ in range(rng.choice([1, 1, 2])):
        found = list(places(document))
        (parent, key), (other, other_key) = pick(rng, found), pick(rng, found)
        style = rng.integers(6)
        if style == 0:
            del parent[key]
        elif style == 1 and isinstance(parent[key], list):
            parent[key] *= 2
        else:
            new = other[other_key] if style == 2 else pick(rng, VALUES)
            parent[key] = json.loads(json.dumps(new))
    return json.dumps(document).encode()


def damage_arrays(rng, content):
    arrays = dict(np.load(io.BytesIO(content)))
    name = pick(rng, ["header", *arrays])
    if name == "header" and rng.random() < 0.8:
        arrays[name] = np.frombuffer(damage_json(rng, arrays[name].tobytes()), np.uint8)
    elif rng.random() < 0.5:
        arrays[name].flat[rng.integers(arrays[name].size)] ^= 1 << rng.integers(7)
    else:
        array = arrays.pop(name)
        arrays |= pick(rng, [{}, {name: array[1:]}, {name: array.astype(float)}, {name: "x"}])
    pick(rng, [np.savez] * 9 + [np.savez_compressed])(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def try_model(rng, path):
    content = pick(rng, sorted(FIXTURES.glob("model-*.json"))).read_bytes()
    path.write_bytes(pick(rng, [damage_bytes, damage_json, damage_json, damage_json])(rng, content))
    model = gpuodt.load(path)
    first = getattr(model, "estimators_", [model])[0]
    names = [column.name for column in first.tree_.schema.columns]
    gaps = pd.DataFrame([[None] * len(names)] * 2, columns=pd.Index(names, object))
    with warnings.catch_warnings(action="ignore"):
        assert len(model.predict(gaps)) == 2
        assert repr(model)
        assert model.result_.to_dict()
        assert model.export_text()


def try_checkpoint(rng, path):
    version = pick(rng, [1, 2, 2])
    content = (FIXTURES / f"checkpoint-v{version}.npz").read_bytes()
    # Version 1 has no digest, so only damage to its bytes can be told.
    path.write_bytes(pick(rng, [damage_bytes, damage_arrays][:version])(rng, content))
    X, y = table()
    check_optimal(X, y, Problem(6), run(bitsets(X, y), Problem(6), path))


def check(seed, folder):
    rng, path = np.random.default_rng(seed), folder / "damaged"
    attempt = try_checkpoint if seed % 8 == 0 else try_model
    try:
        attempt(rng, path)
    except ValueError as error:
        if str(path) not in str(error):
            raise
        return "refused"
    return "loaded"


def out_of_time(*_):
    sys.exit(f"over {SECONDS} s")


def main():
    import resource

    options = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options.add_argument("--count", type=int, default=1000)
    count, outcomes = options.parse_args().count, Counter()
    run(bitsets(*table()), Problem(6), None)  # compiling is not timed
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + BYTES, used + BYTES))
    signal.signal(signal.SIGALRM, out_of_time)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(count):
            signal.alarm(SECONDS)
            try:
                outcomes[check(seed, Path(folder))] += 1
            except (Exception, SystemExit):
                outcomes["failed"] += 1
                print(f"Seed {seed}:", traceback.format_exc(-3), flush=True)
    signal.alarm(0)
    print(dict(outcomes))
    sys.exit(bool(outcomes["failed"]))


if __name__ == "__main__":
    main()
