"""Writing a file so that a crash or a full disk leaves the old one whole.

The content goes to a hidden draft beside the file. A writer that is killed cannot remove its draft,
so the next writer of that file does. To tell a dead writer from one at work, each holds a lock that
the system releases when its process ends.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Drafts have a few fixed names, so that finding the stale ones needs no listing of the folder.
_SLOTS = 8


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it there if the block succeeds."""
    target = Path(path).resolve()
    with _draft_of(target) as draft:
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """An empty file that no other writer uses. The drafts of dead writers are removed."""
    stem = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    # The suffix is kept, since some writers choose their format by it.
    suffix = "".join(target.suffixes[-2:])
    with ExitStack() as held:
        own = None
        for slot in range(_SLOTS):
            # The lock is a file of its own, since on Windows shares a lock also bars writing.
            lock = target.with_name(f".{stem}-{slot}-lock")
            if own is not None and not lock.exists():
                continue
            with suppress(OSError):  # the slot is in use, or this folder has no locks
                held.enter_context(_locked(lock))
                draft = target.with_name(f".{stem}-{slot}{suffix}")
                draft.unlink(missing_ok=True)
                if own is None:
                    draft.touch(exist_ok=False)
                    own = draft
        yield own or target.with_name(f".{uuid.uuid4().hex}{suffix}")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold the lock file `path` and then remove it, or raise an OSError at once."""
    if sys.platform == "win32":
        # Windows itself removes such a file when its process ends.
        with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)):
            yield
        return
    import fcntl

    with open(os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            path.unlink()
            raise
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            raise BlockingIOError(
                "The last holder removed this lock, and another has made it anew."
            )
        try:
            yield
        finally:
            with suppress(OSError):  # a lock that stays is taken over by the next writer
                path.unlink()
