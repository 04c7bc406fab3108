"""The data of each workload, written once under build/benchmark."""

from __future__ import annotations

import random
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2] / "build" / "benchmark"
BATCH = 256
SHARDS = 16
CORES = 2
IMAGE, LABEL = "image/encoded", "image/class/label"
CAMERAS = ["steps/observation/image", "steps/observation/wrist_image"]

# A pair holds the features and the feature lists of a SequenceExample.
Records = Iterator[Any]


@dataclass(frozen=True)
class Workload:
    folder: str
    records: int
    make: Callable[[int], Records]
    # The type and the number of values of each feature that is read.
    features: dict[str, tuple[str, int]]
    compression: str = "none"
    shuffle_buffer: int = 10_000
    decodes: bool = False
    is_cold: bool = False
    # One of recipes.py.
    recipe: str = ""
    # If set, strings are hashed to this many ids.
    hash_buckets: int | None = None

    @property
    def files(self) -> list[str]:
        return [f"{ROOT}/{self.folder}/train-{n:05}-of-{SHARDS:05}" for n in range(SHARDS)]

    @property
    def indexes(self) -> list[str]:
        return [f"{Path(file).parent}/.tfrecord-index/{Path(file).name}.idx" for file in self.files]

    def write(self) -> None:
        import tfrecord_stream as tfs

        if Path(self.files[-1]).exists():
            return
        prefix, per_shard = ROOT / self.folder / "train", self.records // SHARDS
        with tfs.ShardWriter(
            prefix, max_records=per_shard, compression=self.compression, overwrite=True
        ) as writer:
            for record in self.make(self.records):
                features, lists = record if isinstance(record, tuple) else (record, None)
                writer.write(features, sequences=lists)


def payloads_in(path: str | Path) -> Iterator[bytes]:
    content, at = Path(path).read_bytes(), 0
    while at < len(content):
        (size,) = struct.unpack_from("<Q", content, at)
        yield content[at + 12 : at + 12 + size]
        at += 16 + size


def _table(floats: int, ints: int) -> dict[str, tuple[str, int]]:
    return {
        "label": ("int", 1),
        **{f"I{n + 1}": ("float", 1) for n in range(floats)},
        **{f"C{n + 1}": ("int", 1) for n in range(ints)},
    }


def tabular(count: int, floats: int = 13, ints: int = 26) -> Records:
    """Each int has its own width of 4 to 32 bits, so their lengths cannot be predicted."""
    rng, names = np.random.default_rng(0), list(_table(floats, ints))
    for _ in range(count):
        numbers = rng.integers(0, 1 << rng.integers(4, 33, ints)).tolist()
        values = [int(rng.integers(2)), *rng.random(floats).tolist(), *numbers]
        yield dict(zip(names, values, strict=True))


def _shuffled_keys(count: int) -> Records:
    rng = random.Random(0)
    return (dict(rng.sample(list(record.items()), len(record))) for record in tabular(count))


def _strings(count: int) -> Records:
    """As in a click log. Each string column has its own length, of 4 to 31 hex digits."""
    rng = np.random.default_rng(0)
    for record in tabular(count, 13, 2):
        digits = rng.bytes(32).hex()
        yield record | {f"S{n + 1}": digits[n : 2 * n + 4] for n in range(28)}


def _tokens(count: int) -> Records:
    rng = np.random.default_rng(0)
    for document in range(count):
        yield {"tokens": (50_000 ** rng.random(1024)).astype(np.int64), "doc": document}


def _images(count: int) -> Records:
    from photographs import photographs

    for label, encoded in photographs(count, quality=97):
        yield {IMAGE: encoded, LABEL: label + 1, "image/height": 375, "image/width": 500}


def _pictures(size: tuple[int, int], **saving: Any) -> Callable[[int], Records]:
    def make(count: int) -> Records:
        from photographs import mosaics, photographs

        # Enlarged, a photograph would have too little detail.
        made = (photographs if size[0] <= 640 else mosaics)(count, size=size, **saving)
        return ({IMAGE: encoded, LABEL: label} for label, encoded in made)

    return make


def _documents(count: int) -> Records:
    rng = np.random.default_rng(0)
    for length in rng.lognormal(np.log(300), 1.1, count).clip(1, 8192).astype(int):
        yield {"tokens": (50_000 ** rng.random(length)).astype(np.int64)}


def _episodes(count: int) -> Records:
    """As TFDS stores RLDS. Every tenth has failed."""
    from photographs import photographs

    rng = np.random.default_rng(0)
    frames = [encoded for _, encoded in photographs(1024, quality=93, size=(256, 256))]
    for number, steps in enumerate(rng.integers(40, 161, count)):
        chosen = {name: rng.choice(len(frames), steps, replace=False) for name in CAMERAS}
        images = {name: [frames[n] for n in own] for name, own in chosen.items()}
        actions = rng.random(7 * steps, dtype=np.float32)
        yield {"success": number % 10 > 0, "steps/action": actions, **images}


def _rows(count: int) -> Records:
    rng = np.random.default_rng(0)
    return ({"row": rng.random(256, dtype=np.float32)} for _ in range(count))


_TABLE = _table(13, 26)
_CLICKS = _table(13, 2) | {f"S{n + 1}": ("byte", 1) for n in range(28)}
_PICTURE = {IMAGE: ("byte", 1), LABEL: ("int", 1)}
_IMAGES = {**_PICTURE, "image/height": ("int", 1), "image/width": ("int", 1)}
_LABELLED = {LABEL: ("int", 1), IMAGE: ("byte", 1)}
_THREE = {"label": ("int", 1), "I30": ("float", 1), "C100": ("int", 1)}

WORKLOADS = {
    "tabular": Workload("tabular", 400_000, tabular, _TABLE),
    "tokens": Workload("tokens", 96_000, _tokens, {"tokens": ("int", 1024), "doc": ("int", 1)}),
    "images": Workload("images", 4800, _images, _IMAGES, shuffle_buffer=1000),
    "gzip": Workload("gzip", 400_000, tabular, _TABLE, compression="gzip"),
    "imagenet": Workload("images", 4800, _images, _PICTURE, shuffle_buffer=1000, decodes=True),
    **{
        name: Workload("images", 4800, _images, _PICTURE, "none", 1000, decodes=True, recipe=name)
        for name in ("deit", "dino")
    },
    "documents": Workload("documents", 80_000, _documents, {}),
    "episodes": Workload("episodes", 160, _episodes, {}, shuffle_buffer=8000),
    "cifar": Workload("cifar", 16_000, _pictures((32, 32), format="PNG"), _LABELLED),
    "png": Workload(
        "png", 1600, _pictures((256, 256), format="PNG"), _LABELLED, shuffle_buffer=1000
    ),
    "photos": Workload(
        "photos", 160, _pictures((3000, 2000), quality=90), _LABELLED, shuffle_buffer=100
    ),
    "progressive": Workload(
        "progressive",
        1600,
        _pictures((640, 480), quality=90, progressive=True),
        _LABELLED,
        shuffle_buffer=1000,
    ),
    "shuffled-keys": Workload("shuffled-keys", 400_000, _shuffled_keys, _TABLE),
    "strings": Workload("strings", 240_000, _strings, _CLICKS, hash_buckets=1_000_000),
    "3-of-200": Workload("wide", 80_000, lambda count: tabular(count, 66, 133), _THREE),
    "cold-tabular": Workload("tabular", 400_000, tabular, _TABLE, is_cold=True),
    "cold-images": Workload("images", 4800, _images, _IMAGES, shuffle_buffer=1000, is_cold=True),
    "random-rows": Workload("rows", 200_000, _rows, {"row": ("float", 256)}),
}
