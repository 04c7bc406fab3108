"""Records per second written, on the tabular workload."""

from __future__ import annotations

import importlib
import time

from .isolation import isolated, print_table
from .workloads import ROOT, WORKLOADS, tabular

_RECORDS = 20_000


def measure(writer_name: str) -> float:
    path, records = ROOT / "_written", list(tabular(_RECORDS))
    path.unlink(missing_ok=True)
    if writer_name != "tfrecord_stream":
        types = WORKLOADS["tabular"].features
        records = [{key: (value, types[key][0]) for key, value in each.items()} for each in records]
    writer = importlib.import_module(writer_name).TFRecordWriter(str(path))
    started = time.perf_counter()
    for record in records:
        writer.write(record)
    writer.close()
    return _RECORDS / (time.perf_counter() - started)


def report() -> None:
    ROOT.mkdir(parents=True, exist_ok=True)
    names = ("tfrecord", "tfrecord_stream.compat", "tfrecord_stream")
    rates = {name: sorted(isolated(measure, name) for _ in range(3))[1] for name in names}
    rows = [
        [name, f"{rate:,.0f}", f"{rate / rates['tfrecord']:.1f}x"] for name, rate in rates.items()
    ]
    print_table(["TFRecordWriter of", "Records/s", "Ratio"], rows)
