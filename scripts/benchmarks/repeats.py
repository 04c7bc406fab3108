"""How early an endless stream repeats tokens, on many lanes and with shards that differ."""

from __future__ import annotations

import shutil
from typing import Any

import numpy as np

from .isolation import print_table
from .workloads import ROOT

_FOLDER, _LANES, _DOCUMENTS, _SHORT, _LONG = ROOT / "repeats", 64, 64_000, 10, 100
_FRACTIONS = (0.5, 0.9, 1.0)


def _write(shards: int, compression: str) -> str:
    """The last quarter of the shards has the long documents. No token is there twice."""
    import tfrecord_stream as tfs

    folder, first, count = _FOLDER / f"{compression}-{shards}", 1, _DOCUMENTS // shards
    with tfs.ShardWriter(folder / "train", max_records=count, compression=compression) as writer:
        for shard in range(shards):
            length = _LONG if 4 * shard >= 3 * shards else _SHORT
            tokens = np.arange(first, first := first + count * length)
            writer.write_batch({"tokens": tokens.reshape(count, length).tolist()})
    return str(folder)


def _repeats(files: str, count: bool, filters: bool) -> list[str]:
    import tfrecord_stream as tfs

    features = {"tokens": tfs.Feature("int", (None,))}
    options: dict[str, Any] = {"shuffle": True, "stop": "never", "lanes": _LANES, "count": count}
    rows: Any = tfs.TFRecordStream(files, features, **options)
    if filters:
        rows = rows.filter(lambda batch: batch["tokens"].lengths > _SHORT, batched=True)
    total = _DOCUMENTS * (_LONG + 3 * _SHORT * (not filters)) // 4
    found, size = [], 0
    for row in rows.pack("tokens", 128):
        found.append(row["tokens"][row["segment_ids"] > 0])
        if (size := size + len(found[-1])) >= total:
            break
    firsts = (np.concatenate(found)[: int(total * fraction)] for fraction in _FRACTIONS)
    return [f"{1 - len(np.unique(each)) / len(each):.1%}" for each in firsts]


def report() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    rows = []
    for compression, shards in ("none", 64), ("gzip", 64), ("gzip", 256):
        files = _write(shards, compression)
        for count in True, False:
            name = f"{shards} shards, {compression}, count={count}"
            rows.append([name, *(" / ".join(_repeats(files, count, f)) for f in (False, True))])
    parts = " / ".join(f"{fraction:.0%}" for fraction in _FRACTIONS)
    print_table([f"Repeats in the first {parts} of a pass", "pack", "filter, then pack"], rows)
    shutil.rmtree(_FOLDER)
