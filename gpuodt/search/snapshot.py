"""An open search as plain data: what a checkpoint stores, and what goes to and from a worker."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuodt.search.batch import PartialBlock
from gpuodt.search.cache import Entries
from gpuodt.search.frames.protocol import FrameState


@dataclass
class Snapshot:
    """Frames and blocks are filed by their nodes' keys, and go on when a search reaches them."""

    frames: dict[bytes, FrameState] = field(default_factory=dict)
    blocks: dict[bytes, PartialBlock] = field(default_factory=dict)
    entries: Entries = field(default_factory=list)
