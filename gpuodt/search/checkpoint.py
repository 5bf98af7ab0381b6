"""Saving a search, and taking it up again. `docs/checkpoint-format.md` describes the file."""

from __future__ import annotations

import hashlib
import json
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.files import replace_atomically
from gpuodt.search.batch import PartialBlock
from gpuodt.search.budget import Budget
from gpuodt.search.cache import Choice, Entries, Entry
from gpuodt.search.driver import Driver
from gpuodt.search.frames.protocol import Space
from gpuodt.search.incumbent import Incumbent
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.snapshot import Snapshot

FORMAT, VERSION = "gpuodt checkpoint", 3
# The newest entries only: writing them must not hold up a time limit or Ctrl-C. The open frames,
# not the cache, record how far the search has come.
_MAX_ENTRIES = 40_000
_DAMAGE = (
    *(zipfile.BadZipFile, OSError, EOFError, RuntimeError, MemoryError),  # of the archive
    *(LookupError, TypeError, ValueError),  # of its contents
)


def saved_kind(path: Path | None) -> str | None:
    """`Space.kind` of the search in this file. None if there is none, or it cannot be read."""
    try:
        with open(path or "", "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return _kind(json.loads(arrays["header"].tobytes()))
    except (*_DAMAGE, AttributeError):
        return None  # `Checkpoint.load` says what is wrong with it


class Checkpoint:
    def __init__(
        self,
        path: Path,
        space: Space,
        problem: Problem,
        options: SearchOptions,
        about: tuple[str, str] | None = None,
    ) -> None:
        """`about` is the kind and the fingerprint, for a search that is more than its space."""
        self.path, self._interval = Path(path), options.checkpoint_interval
        self._saved_at = options.clock() - options.started
        self._kind, self._data = about or (space.kind, space.fingerprint())
        self._problem = {
            "max_depth": problem.max_depth,
            "min_samples_leaf": problem.min_leaf,
            "split_penalty": float(problem.split_penalty),
            "max_leaf_nodes": problem.max_leaves,
        }
        if not self.path.resolve().parent.is_dir():
            raise ValueError(f"The folder of the checkpoint {str(self.path)!r} does not exist.")

    @contextmanager
    def at_intervals(self, budget: Budget, save: Callable[[], None]) -> Iterator[None]:
        """Call `save` whenever an interval has passed. Ctrl-C waits for the end of a step."""

        def save_when_due(seconds: float) -> None:
            if seconds - self._saved_at >= self._interval:
                self._saved_at = seconds
                save()

        with budget.deferring_ctrl_c():
            budget.chore = save_when_due
            try:
                yield
            finally:
                budget.chore = None

    def save(self, driver: Driver, incumbent: Incumbent) -> None:
        best, passes = incumbent.best, list(incumbent.passes.items())
        self.write(driver, {"best": [best.lower, best.upper, best.plan.hex()], "passes": passes})

    def load(self, driver: Driver, incumbent: Incumbent) -> None:
        """Go on from the saved search, if there is a file yet."""

        def restore(header: dict[str, Any], snapshot: Snapshot) -> None:
            driver.resume(snapshot)
            lower, upper, tree = header["best"]
            incumbent.best = incumbent.best.merge(Entry(lower, upper, bytes.fromhex(tree)))
            incumbent.passes = dict(header["passes"])

        self.read(restore)

    def write(self, driver: Driver, fields: dict[str, Any]) -> None:
        """Save a driver's open work, with these further fields in the header."""
        newest = list(islice(reversed(driver.cache.entries.items()), _MAX_ENTRIES))
        snapshot = driver.snapshot()
        header = {
            "format": FORMAT,
            "version": VERSION,
            "search": self._kind,
            "data": self._data,
            "problem": self._problem,
            **fields,
            "frames": {key.hex(): state for key, state in snapshot.frames.items()},
            "tables": [[key.hex(), block.roots_done] for key, block in snapshot.blocks.items()],
        }
        arrays: dict[str, Any] = {
            "header": _bytes(json.dumps(header).encode()),
            "keys": _bytes(b"".join([key for key, _ in newest])),
            "key_sizes": np.array([len(key) for key, _ in newest], np.int32),
            "plans": _bytes(b"".join([entry.plan for _, entry in newest])),
            "entries": np.array([_entry_record(entry) for _, entry in newest], np.int64),
        }
        for number, block in enumerate(snapshot.blocks.values()):
            arrays[f"errors{number}"], arrays[f"top{number}"] = block.arrays
        try:
            with replace_atomically(self.path) as draft, draft.open("wb") as file:
                np.savez(file, digest=_bytes(_digest(arrays)), **arrays)
        except OSError as error:
            message = f"The checkpoint could not be saved, and the search goes on: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def read(self, restore: Callable[[dict[str, Any], Snapshot], None]) -> None:
        """Hand on the header and the open work, if there is a file yet."""
        if not self.path.exists():
            return
        try:
            arrays = _read_arrays(self.path)
            header = json.loads(arrays["header"].tobytes())
            if (refusal := self._refusal(header, arrays)) is None:
                restore(header, _snapshot(header, arrays))
                return
        except _DAMAGE as error:
            refusal = f"is not a whole gpuodt checkpoint ({error})"
        raise ValueError(
            f"{str(self.path)!r} {refusal}. It was left untouched: pass another checkpoint path, "
            "or delete the file to start afresh."
        )

    def _refusal(self, header: dict[str, Any], arrays: dict[str, Any]) -> str | None:
        if header["format"] != FORMAT:
            return "is not a gpuodt checkpoint"
        if header["version"] > VERSION:
            return f"has format {header['version']}, which needs a newer gpuodt"
        # A saved bound is part of the proof, and a saved column goes to the kernels unchecked.
        has_digest = header["version"] != 1 or "digest" in arrays
        if has_digest and arrays.pop("digest").tobytes() != _digest(arrays):
            return "was changed after it was saved"
        for name, value in self._problem.items():
            if header["problem"][name] != value:
                return f"was made with {name}={header['problem'][name]}, not {value}"
        if (_kind(header), header["data"]) != (self._kind, self._data):
            return "was made for other data, other cuts of it, or another objective or constraint"
        return None


def _kind(header: dict[str, Any]) -> str:
    return str(header.get("search", "binary"))  # the only kind before version 3


def _snapshot(header: dict[str, Any], arrays: dict[str, Any]) -> Snapshot:
    return Snapshot(
        {bytes.fromhex(key): state for key, state in header["frames"].items()},
        {
            bytes.fromhex(key): PartialBlock(done, (arrays[f"errors{at}"], arrays[f"top{at}"]))
            for at, (key, done) in enumerate(header["tables"])
        },
        _entries(arrays)[::-1],
    )


def _entries(arrays: dict[str, Any]) -> Entries:
    def cut(name: str, sizes: list[int]) -> list[bytes]:
        whole = arrays[name].tobytes()
        return [whole[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]

    records = arrays["entries"].tolist()
    # Before version 3, all keys had one size.
    equal = np.full(len(records), len(arrays["keys"]) // max(1, len(records)))
    keys = cut("keys", arrays.get("key_sizes", equal).tolist())
    plans, entries = cut("plans", [record[2] for record in records]), []
    for key, tree, record in zip(keys, plans, records, strict=True):
        lower, upper, _, discrepancies, test, depth, no, yes = record
        choice = Choice(test, depth, (no, yes)) if test >= 0 else None
        entries.append((key, Entry(lower, upper, tree, discrepancies, choice)))
    return entries


def _entry_record(entry: Entry) -> tuple[int, ...]:
    test, depth, shares, *_ = entry.choice or (-1, 0, (0, 0))
    return entry.lower, entry.upper, len(entry.plan), entry.discrepancies, test, depth, *shares


def _read_arrays(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        assert arrays.zip
        if any(member.compress_type for member in arrays.zip.infolist()):
            raise ValueError("it is compressed")
        if damaged := arrays.zip.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        return {name: np.asarray(array) for name, array in arrays.items()}


def _digest(arrays: dict[str, Any]) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.digest()


def _bytes(content: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(content, np.uint8)
