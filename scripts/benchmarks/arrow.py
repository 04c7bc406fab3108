"""Rows per second from files to Arrow record batches, in file order, by writing.py's method."""

from __future__ import annotations

import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .isolation import Isolated, print_table, spread, take_turns
from .workloads import ROOT, WORKLOADS, Workload, payloads_in

# It pins an older TensorFlow, which its decoder does not need, so it gets its own environment.
_TFX_BSL = ["tfx-bsl==1.21.0", "tensorflow-metadata", "protobuf", "pyarrow", "numpy", "psutil"]
_CONSTRAINTS = ROOT.parents[1] / "constraints.txt"
_TFX_BSL_HOME = ROOT / "_tfx-bsl"
_ROWS_AT_ONCE = 4096
# Reads all the rows once, and gives their number.
Scan = Callable[[], int]


def _ours(work: Workload, _: int) -> Scan:
    from tfrecord_stream import arrow

    return lambda: sum(map(len, arrow.read(work.files)))


def _tfx_bsl(work: Workload, threads: int) -> Scan:
    """It only decodes, so it gets the payloads in memory, and checks no checksums."""
    from tensorflow_metadata.proto.v0 import schema_pb2
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    payloads = [each for path in work.files[:4] for each in payloads_in(path)]
    batches = [payloads[n : n + _ROWS_AT_ONCE] for n in range(0, len(payloads), _ROWS_AT_ONCE)]
    types = {"int": schema_pb2.INT, "float": schema_pb2.FLOAT, "byte": schema_pb2.BYTES}
    features = [{"name": name, "type": types[kind]} for name, (kind, _) in work.features.items()]
    schema, pool = schema_pb2.Schema(feature=features), ThreadPoolExecutor(threads)

    def decode(first: int) -> int:
        decoder = ExamplesToRecordBatchDecoder(schema.SerializeToString())  # Not thread-safe.
        return sum(len(decoder.DecodeBatch(batch)) for batch in batches[first::threads])

    return lambda: sum(pool.map(decode, range(threads)))


def _parquet(work: Workload, _: int, compression: str) -> Scan:
    from pyarrow import dataset, parquet

    from tfrecord_stream import arrow

    folder = ROOT / f"{work.folder}-parquet-{compression}"
    folder.mkdir(exist_ok=True)
    for number, path in enumerate(work.files):
        table = arrow.read(path).to_table()
        parquet.write_table(table, folder / f"{number}.parquet", compression=compression)
    return lambda: sum(map(len, dataset.dataset(folder).to_batches()))


_READERS: dict[str, Callable[[Workload, int], Scan]] = {
    "arrow.read": _ours,
    "tfx-bsl": _tfx_bsl,
    "Parquet, snappy": functools.partial(_parquet, compression="snappy"),
    "Parquet, uncompressed": functools.partial(_parquet, compression="none"),
}


def turns(workload: str, reader: str, threads: int) -> Iterator[float]:
    scan = _READERS[reader](WORKLOADS[workload], threads)
    while True:
        rows, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < 1.5:
            rows += scan()
        yield rows / elapsed


def _python_with_tfx_bsl() -> str:
    python = str(_TFX_BSL_HOME / "bin" / "python")
    if not Path(python).exists():
        subprocess.run([sys.executable, "-m", "venv", _TFX_BSL_HOME], check=True)
    install = [python, "-m", "pip", "install", "-q", "--no-deps", "-c", str(_CONSTRAINTS)]
    subprocess.run([*install, *_TFX_BSL], check=True)
    return python


def report(rounds: int) -> None:
    peer, rows = _python_with_tfx_bsl(), []
    for workload in ("tabular", "strings"):
        WORKLOADS[workload].write()
        entrants = {(n, 0): Isolated(turns, workload, n, 0) for n in _READERS if n != "tfx-bsl"}
        for threads in (1, 2):
            entrants["tfx-bsl", threads] = Isolated(
                turns, workload, "tfx-bsl", threads, python=peer
            )
        taken = take_turns(entrants, rounds)
        best_last = sorted(taken.items(), key=lambda each: statistics.median(each[1]))
        rates = {name: own for (name, _), own in best_last}
        ours, *others = (rates[name] for name in _READERS)
        rows.append([workload, f"{statistics.median(ours):,.0f}"])
        for theirs in others:
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            rows[-1].append(f"{statistics.median(theirs):,.0f}: {spread(ratios, '.2f')}")
    print_table(["Rows/s, and our ratio to it", *_READERS], rows)
