"""What a stream shares with its iterators and loaders."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._pipeline.pipeline import Pipeline
from .._pipeline.plain import PICKLE_VERSION, from_plain, require_version, to_plain
from .distributed import Ranks
from .ipc.shared_epoch import SharedEpoch, is_spawning
from .notes.peers import Peers
from .tensors import TORCH


@dataclass
class StreamParts:
    # Pickles name it, so it has a place that never moves.
    __module__ = "tfrecord_stream"

    pipeline: Pipeline
    ranks: Ranks
    shared: SharedEpoch = field(default_factory=SharedEpoch)

    def __post_init__(self) -> None:
        self.peers = Peers(self.pipeline)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": PICKLE_VERSION,
            "pipeline": to_plain(self.pipeline),
            "ranks": self.ranks.to_plain(),
            "epoch": self.shared.to_plain(),
            **({"peers": self.peers.for_spawning()} if is_spawning() else {}),
        }

    def __setstate__(self, plain: dict[str, Any]) -> None:
        require_version(plain)
        self.pipeline = from_plain(plain["pipeline"], TORCH)
        self.ranks, self.shared = Ranks(**plain["ranks"]), SharedEpoch.from_plain(plain["epoch"])
        self.peers = Peers(self.pipeline, plain.get("peers"))
