"""One large gzip file of another writer: indexing it, reading it, resuming in it, and seeking."""

from __future__ import annotations

import contextlib
import itertools
import statistics
import struct
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .isolation import isolated, median_rate, print_table, ratio_spread, ratios_of
from .readers import features_of
from .speed import rate_of
from .workloads import BATCH, ROOT, SHARDS, WORKLOADS

_FOLDER, _WORK, _STORED_BYTES = ROOT / "compressed", WORKLOADS["tabular"], 2e9


def _write() -> None:
    """The same piece again and again, which is far longer than deflate's history."""
    if (_FOLDER / "one/train.gz").exists():
        return
    _WORK.write()
    content = b"".join(Path(file).read_bytes() for file in _WORK.files[:2])
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    piece = deflater.compress(content) + deflater.flush(zlib.Z_SYNC_FLUSH)
    each = round(_STORED_BYTES / SHARDS / len(piece))
    files = {f"many/train-{n:02}.gz": each for n in range(SHARDS)} | {"one/train.gz": each * SHARDS}
    for name, count in files.items():
        (_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        with open(_FOLDER / name, "wb") as file:
            checksum = 0
            file.write(b"\x1f\x8b\x08\0\0\0\0\0\0\x03")
            for _ in range(count):
                file.write(piece)
                checksum = zlib.crc32(content, checksum)
            file.write(b"\x03\0" + struct.pack("<II", checksum, count * len(content) % 2**32))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _index(folder: Path) -> None:
    from tfrecord_stream._cli import main

    with contextlib.suppress(SystemExit):
        main(["index", "--force", str(folder)])


def _inflate(path: Path) -> None:
    inflater = zlib.decompressobj(31)
    with open(path, "rb") as file:
        while data := file.read(1 << 16):
            inflater.decompress(data)


def measure_indexing() -> list[float]:
    """The seconds for it and for zlib, and the index's part of the file's size."""
    path = _FOLDER / "one/train.gz"
    seconds = [_seconds(lambda: _index(path.parent)), _seconds(lambda: _inflate(path))]
    _index(_FOLDER / "many")
    index = path.parent / ".tfrecord-index/train.gz.idx"
    return [*seconds, index.stat().st_size / path.stat().st_size]


def _loader(name: str, shuffle: bool | str) -> Any:
    import tfrecord_stream as tfs

    features = features_of(_WORK)
    stream = tfs.TFRecordStream(_FOLDER / name, features, batch_size=BATCH, shuffle=shuffle)
    return tfs.StreamLoader(stream)


def _rate(loader: Any, seconds: float = 1.5) -> float:
    sizes = (len(batch["label"]) for _ in itertools.count() for batch in loader)
    return rate_of(sizes, seconds, 12)


def measure_reading(shuffle: bool, rounds: int) -> list[list[float]]:
    """The rates in one file and in many, and the seconds until the first batch after a resume."""
    loaders, rates, waits = [_loader(name, shuffle) for name in ("one", "many")], [[], []], []
    for number in range(1 + rounds):
        for side in [0, 1][:: -1 if number % 2 else 1]:
            rates[side].append(_rate(loaders[side]))
    saved = _loader("one", shuffle)
    saved.skip(len(saved) * 95 // 100)
    next(iter(saved))
    for _ in range(rounds):
        (resumed := _loader("one", shuffle)).load_state_dict(saved.state_dict())
        waits.append(_seconds(lambda resumed=resumed: next(iter(resumed))))
    return [rates[0][1:], rates[1][1:], waits]


def measure_seeking() -> list[float]:
    import tfrecord_stream as tfs

    dataset = tfs.IndexedDataset(_FOLDER / "one", features_of(_WORK))
    numbers = np.random.default_rng(0).integers(len(dataset), size=(100, BATCH)).tolist()
    single = rate_of((bool(dataset[n]) for batch in numbers for n in batch), 1.5, 12)
    return [single, _rate(_loader("one", "global"), 30)]


def report(rounds: int) -> None:
    _write()
    ours, zlibs, share = isolated(measure_indexing)
    print(f"Indexing: {ours:.1f} s, {ours / zlibs:.2f} of zlib's time. The index is {share:.1%}.\n")
    report_reading(rounds)


def report_reading(rounds: int) -> None:
    rows = []
    for shuffle in False, True:
        one, many, waits = isolated(measure_reading, shuffle, rounds)
        ratio, wait = ratio_spread(ratios_of(one, many), ".2f"), statistics.median(waits)
        rows.append([f"`{shuffle}`", median_rate(one), median_rate(many), ratio, f"{wait:.3f} s"])
    names = [
        "Rows/s in one file",
        f"In {SHARDS} files",
        "Ratio",
        "First batch after a resume at 95%",
    ]
    print_table(["`shuffle`", *names], rows)
    single, shuffled = (median_rate([rate]) for rate in isolated(measure_seeking))
    print(f'Random rows/s: {single} from IndexedDataset, {shuffled} with shuffle="global".\n')
