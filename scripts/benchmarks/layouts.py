"""The wide set: layouts of real datasets, for which the library was not designed in particular."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .workloads import BATCH, WORKLOADS, Records, Workload


@dataclass(frozen=True)
class Stored:
    """How to read one key. Its names are those of `tfs.Feature`."""

    type: str
    shape: tuple[int | None, ...] = ()
    dtype: str | None = None
    sequence: bool = False


@dataclass(frozen=True)
class Layout:
    work: Workload
    features: dict[str, Stored]
    batch: int = BATCH
    # Our readers get these keys as one feature each. tf.data is faster without stacking them.
    stacks: dict[str, list[str]] = field(default_factory=dict)
    # If set, a row is kept where this float is below 0.55.
    filter_by: str = ""


def _ranking(count: int) -> Records:
    """A query, and 12 scores for each of its 5 to 40 documents."""
    rng = np.random.default_rng(0)
    for query, length in enumerate(rng.integers(5, 41, count).tolist()):
        yield (
            {"query": query},
            dict(zip(_SCORES, rng.random((12, length), np.float32), strict=True)),
        )


def _multihot(count: int) -> Records:
    rng, order = np.random.default_rng(0), random.Random(0)
    for _ in range(count):
        ids, lengths = rng.integers(0, 1_000_000, (100, 9)), rng.integers(1, 10, 100)
        present = np.flatnonzero(rng.random(100) >= 0.3).tolist()
        order.shuffle(present)
        yield {"label": order.randrange(2)} | {_BAGS[n]: ids[n, : lengths[n]] for n in present}


def _genome(count: int) -> Records:
    """As Basenji stores it: one-hot bases, and float16 tracks of which most values are zero."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        bases = np.eye(4, dtype=np.uint8)[rng.integers(0, 4, 131_072)]
        tracks = rng.poisson(0.5, (896, 512)) * rng.integers(1, 9, 512) / 8
        yield {"sequence": bases.tobytes(), "target": tracks.astype(np.float16).tobytes()}


def _video(count: int) -> Records:
    """The frames stay encoded, so any bytes of a small JPEG's size will do."""
    rng = np.random.default_rng(0)
    for label, length in enumerate(rng.integers(24, 73, count).tolist()):
        sizes = rng.integers(4000, 12_000, length).tolist()
        yield {"label": label}, {"frames": [rng.bytes(size) for size in sizes]}


def _audio(count: int) -> Records:
    rng = np.random.default_rng(0)
    for speaker, length in enumerate(rng.integers(16_000, 64_000, count).tolist()):
        yield {"speaker": speaker, "samples": rng.random(length, np.float32)}


def _fields(count: int) -> Records:
    rng = np.random.default_rng(0)
    return ({"hour": n, "field": rng.random(4 * 256 * 256, np.float32)} for n in range(count))


def _text(count: int) -> Records:
    rng = np.random.default_rng(0)
    for number, size in enumerate(rng.lognormal(np.log(800), 1, count).clip(20, 50_000).tolist()):
        yield {"id": number, "text": rng.bytes(int(size) // 2).hex()}


def _work(name: str, records: int, make: Callable[[int], Records], **options: Any) -> Workload:
    return Workload(name, records, make, {}, **options)


_SCORES, _BAGS = [f"score_{n}" for n in range(12)], [f"bag_{n}" for n in range(100)]
_INT, _TABULAR = Stored("int"), WORKLOADS["tabular"]
_TABLE = Layout(_TABULAR, {name: Stored(kind) for name, (kind, _) in _TABULAR.features.items()})
_COLUMNS = {stem: [name for name in _TABLE.features if name[0] == stem] for stem in "IC"}
_RANKING = Layout(
    _work("ranking", 48_000, _ranking),
    {"query": _INT} | dict.fromkeys(_SCORES, Stored("float", sequence=True)),
)
_MULTIHOT = Layout(
    _work("multihot", 192_000, _multihot),
    {"label": _INT} | dict.fromkeys(_BAGS, Stored("int", (None,))),
)

LAYOUTS = {
    "table": _TABLE,
    "table-stacked": replace(_TABLE, stacks=_COLUMNS),
    "tiny-batches": replace(_TABLE, batch=8),
    "huge-batches": replace(_TABLE, batch=16_384),
    "filtered": replace(_TABLE, filter_by="I1"),
    "ranking": _RANKING,
    "ranking-stacked": replace(_RANKING, stacks={"scores": _SCORES}),
    "multihot": _MULTIHOT,
    "multihot-stacked": replace(_MULTIHOT, stacks={"bags": _BAGS}),
    "text": Layout(_work("text", 400_000, _text), {"id": _INT, "text": Stored("byte")}),
    "audio": Layout(
        _work("audio", 3840, _audio, shuffle_buffer=256),
        {"speaker": _INT, "samples": Stored("float", (None,))},
        batch=32,
    ),
    "video": Layout(
        _work("video", 1600, _video, shuffle_buffer=128),
        {"label": _INT, "frames": Stored("byte", sequence=True)},
        batch=16,
    ),
    "fields": Layout(
        _work("fields", 640, _fields, shuffle_buffer=64),
        {"hour": _INT, "field": Stored("float", (4, 256, 256))},
        batch=8,
    ),
    "genome": Layout(
        _work("genome", 384, _genome, compression="zlib", shuffle_buffer=32),
        {
            "sequence": Stored("byte", (131_072, 4), "uint8"),
            "target": Stored("byte", (896, 512), "float16"),
        },
        batch=4,
    ),
}
