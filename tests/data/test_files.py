"""Files that a crash, a second writer or a bad disk must not spoil."""

import errno
import importlib.util
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import gpuodt
from gpuodt.data.files import replace_atomically

WRITER = """
import sys
from contextlib import ExitStack
from gpuodt.data.files import replace_atomically
with ExitStack() as stack:
    for _ in range(int(sys.argv[2])):
        stack.enter_context(replace_atomically(sys.argv[1])).write_text("theirs")
    print(flush=True)
    input()
"""


def writer_at_work(path, n_drafts=1):
    command = [sys.executable, "-c", WRITER, path, str(n_drafts)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def write(path, text):
    with replace_atomically(path) as draft:
        draft.write_text(text)


def contents(folder):
    return {each.name: each.read_text() for each in folder.iterdir()}


@pytest.mark.parametrize("n_drafts", [1, 3])
def test_the_next_write_removes_what_a_killed_writer_left(tmp_path, n_drafts):
    path = tmp_path / "search.npz"
    write(path, "old")
    with writer_at_work(path, n_drafts) as process:
        process.kill()
    assert path.read_text() == "old"
    assert list(contents(tmp_path).values()).count("theirs") == n_drafts
    write(path, "new")
    assert contents(tmp_path) == {"search.npz": "new"}


def test_the_draft_of_a_living_writer_is_left_alone(tmp_path):
    path = tmp_path / "model.json"
    with writer_at_work(path) as process:
        write(path, "ours")
        assert path.read_text() == "ours"
        process.communicate(b"\n")
    assert process.returncode == 0
    assert contents(tmp_path) == {"model.json": "theirs"}


def test_any_number_of_writers_have_a_draft_each(tmp_path):
    with ExitStack() as stack:
        drafts = [stack.enter_context(replace_atomically(tmp_path / "a.csv.gz")) for _ in range(12)]
        for number, draft in enumerate(drafts):
            draft.write_text(str(number))
        assert [draft.read_text() for draft in drafts] == list(map(str, range(12)))
        assert all(draft.name.endswith(".csv.gz") for draft in drafts)
    assert contents(tmp_path) == {"a.csv.gz": "0"}


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    write(tmp_path / "model.json", "new")
    assert contents(tmp_path) == {"model.json": "new"}


KERNEL = """
import numba
from gpuodt.backends.numba_cache import cached

@cached
@numba.njit
def add(x):
    return x + 0x12345678
"""


@pytest.fixture
def call_afresh(tmp_path, monkeypatch):
    """Calls a small kernel as a new process would, and says whether its cache was used."""
    monkeypatch.setattr(pytest.importorskip("numba").config, "CACHE_DIR", "")
    (tmp_path / "kernel.py").write_text(KERNEL)
    spec = importlib.util.spec_from_file_location("kernel", tmp_path / "kernel.py")

    def call(x=1):
        monkeypatch.setitem(sys.modules, "kernel", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.add(x) == x + 0x12345678
        return bool(module.add.stats.cache_hits)

    return call


DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
    # The constant in the machine code, and the data file's number in the index.
    "other bytes": lambda content: content.replace(b"xV4", b"yV4").replace(b".1.", b".2."),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_kernel_cache_is_compiled_again(call_afresh, tmp_path, suffix, damage):
    assert [call_afresh(), call_afresh()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert [call_afresh(), call_afresh()] == [False, True]


def test_a_cache_file_of_another_signature_is_not_run(call_afresh, tmp_path):
    assert [call_afresh(1), call_afresh(0.5)] == [False, False]
    of_integers, of_floats = sorted(tmp_path.rglob("*.nbc"))
    of_floats.write_bytes(of_integers.read_bytes())
    assert [call_afresh(0.5), call_afresh(0.5), call_afresh(1)] == [False, True, True]


def test_a_full_disk_costs_only_the_cache(call_afresh, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", refuse)
    assert [call_afresh(), call_afresh()] == [False, False]


def test_no_kernel_uses_the_unchecked_cache():
    sources = {path: path.read_bytes() for path in Path(gpuodt.__file__).parent.rglob("*.py")}
    users = [
        p.name for p, text in sources.items() if b"enable_caching" in text or b"cache=True" in text
    ]
    assert users == ["numba_cache.py"]
