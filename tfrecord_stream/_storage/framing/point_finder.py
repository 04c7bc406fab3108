"""Finds the seek points of a file that anyone wrote, while a cursor reads it from its start."""

from __future__ import annotations

from collections import deque

import numpy as np

from ..._codec.skimmer import HISTORY_BYTES, Skimmer, Spot
from ..io.blocks import Coming
from ..io.info import FileInfo
from ..io.source import ByteSource
from .cursor import Block, Readable
from .point_maker import PointMaker


class PointFinder:
    """The cursor reads through it, and it is shown each block. Not thread-safe."""

    def __init__(self, files: Readable, skimmer: Skimmer | None) -> None:
        """Without a skimmer, the only points are the file's start and end."""
        self._files, self._skimmer, self.maker = files, skimmer, PointMaker()
        # The skimmer is ahead of the cursor, so a spot waits for the block that holds its history.
        self._spots: deque[Spot] = deque()
        self._blocks: deque[Block] = deque()

    def source(self, path: str) -> ByteSource:
        return self._files.source(path)

    def read(self, info: FileInfo, offset: int, size: int, coming: Coming | None = None) -> bytes:
        data = self._files.read(info, offset, size, coming)
        # Damage sends an inflater back to the start.
        if new := memoryview(data)[self.maker.size - offset :]:
            self.maker.add(new)
            if self._skimmer:
                self._spots.extend(Spot(*fields) for fields in self._skimmer.feed(new))
            else:
                self.maker.sum_up_to(self.maker.size)
        return data

    def see(self, block: Block) -> None:
        if not self._skimmer:
            return
        blocks, spots = self._blocks, self._spots
        blocks.append(block)
        while spots and spots[0].offset <= _end(block):
            spot = spots.popleft()
            self.maker.offer(spot, self._history(spot))
            for each in blocks:
                self.maker.number(each.record, each.bounds + each.offset)
        needed = (spots[0].offset if spots else self._skimmer.settled()) - HISTORY_BYTES
        while blocks and _end(blocks[0]) <= needed:
            blocks.popleft()

    def _history(self, spot: Spot) -> bytes:
        """From the first byte that is needed, with zeros for the others, which deflate well."""
        if (first := spot.is_needed.find(1)) < 0:
            return b""
        start = spot.offset - HISTORY_BYTES + first
        history = np.zeros(HISTORY_BYTES - first, np.uint8)
        for block in self._blocks:
            low = max(start, block.offset + int(block.bounds[0]))
            if low < (high := min(spot.offset, _end(block))):
                part = memoryview(block.buffer)[low - block.offset : high - block.offset]
                history[low - start : high - start] = np.frombuffer(part, np.uint8)
        return (history * np.frombuffer(spot.is_needed, np.uint8)[first:]).tobytes()


def _end(block: Block) -> int:
    return block.offset + int(block.bounds[-1])
