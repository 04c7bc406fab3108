"""Spark sums every column of the tabular workload, through each reader in turn on one cluster."""

from __future__ import annotations

import contextlib
import os
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from .isolation import isolated, print_table, spread
from .workloads import WORKLOADS

_WORK = WORKLOADS["tabular"]
_EXECUTORS = 2
_OURS, _ROWS, _BATCHES = "tfrecord_stream", "Python, giving rows", "Python, giving Arrow batches"
_PARQUET = "Spark's own Parquet reader"


def _rows(paths: list[str]) -> Iterator[tuple[Any, ...]]:
    """Protobuf's compiled parser on each record. Unlike our reader, it skips the checksums."""
    from tfrecord_stream._codec.example_pb2 import Example

    kinds = [(name, kind == "int") for name, (kind, _) in _WORK.features.items()]
    for path in paths:
        with open(path, "rb", buffering=1 << 20) as file:
            while header := file.read(12):
                payload = file.read(struct.unpack_from("<Q", header)[0] + 4)[:-4]
                found = Example.FromString(payload).features.feature
                yield tuple(
                    [
                        found[name].int64_list.value[0]
                        if is_int
                        else found[name].float_list.value[0]
                        for name, is_int in kinds
                    ]
                )


def _per_record_source() -> type:
    import pyarrow as pa
    from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
    from pyspark.sql.pandas.types import to_arrow_schema

    class Reader(DataSourceReader):
        def __init__(self, schema: Any, gives_batches: bool) -> None:
            self._schema, self._gives_batches = to_arrow_schema(schema), gives_batches

        def partitions(self) -> list[Any]:
            """One for each core, so that it pays for no more tasks than it must."""
            return [InputPartition(_WORK.files[n::_EXECUTORS]) for n in range(_EXECUTORS)]

        def read(self, partition: Any) -> Iterator[Any]:
            rows = _rows(partition.value)
            if not self._gives_batches:
                yield from rows
            while chunk := list(islice(rows, 10_000)):
                yield pa.record_batch(list(zip(*chunk, strict=True)), schema=self._schema)

    class PerRecord(DataSource):
        def reader(self, schema: Any) -> Reader:
            return Reader(schema, self.options["batches"] == "true")

    return PerRecord


@contextlib.contextmanager
def _cluster(scratch: str) -> Iterator[Any]:
    import pyspark
    from pyspark.sql import SparkSession

    # Executors keep their logs in SPARK_HOME, which would be the installed package.
    for name in ("bin", "jars", "python"):
        Path(scratch, name).symlink_to(Path(pyspark.__file__).with_name(name))
    here = Path(__file__).resolve().parent
    os.environ.update(
        SPARK_HOME=scratch,
        SPARK_SCALA_VERSION="2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        PYSPARK_PYTHON=sys.executable,
        PYTHONPATH=os.pathsep.join(map(str, [here.parent, here.parent.parent])),
    )
    settings = {"spark.ui.enabled": "false", "spark.sql.warehouse.dir": f"{scratch}/warehouse"}
    builder = SparkSession.builder.master(f"local-cluster[{_EXECUTORS},1,1024]")
    with builder.config(map=settings).getOrCreate() as session:
        gateway = session.sparkContext._gateway  # noqa: SLF001
        yield session
    gateway.shutdown()
    gateway.proc.communicate()  # The driver's JVM ends when its input does.


def measure(rounds: int) -> dict[str, list[float]]:
    """The seconds from `load` to the result, in each round after two that warm the JVMs up."""
    from pyspark.sql import functions

    import tfrecord_stream.spark

    with tempfile.TemporaryDirectory() as scratch, _cluster(scratch) as session:
        tfrecord_stream.spark.register(session)
        session.dataSource.register(_per_record_source())
        table = session.read.format(_OURS).load(_WORK.files)
        table.write.parquet(parquet := f"{scratch}/parquet")
        per_record = {"format": "PerRecord", "schema": table.schema}
        readers = {
            _OURS: lambda: session.read.format(_OURS).load(_WORK.files),
            _BATCHES: lambda: session.read.load(**per_record, batches=True),
            _ROWS: lambda: session.read.load(**per_record, batches=False),
            _PARQUET: lambda: session.read.parquet(parquet),
        }
        sums = [functions.count("*"), *map(functions.sum, table.columns)]
        seconds: dict[str, list[float]] = {name: [] for name in readers}
        results = []
        for number in range(2 + rounds):
            for name in list(readers)[:: -1 if number % 2 else 1]:
                started = time.perf_counter()
                results.append(readers[name]().agg(*sums).collect()[0])
                seconds[name].append(time.perf_counter() - started)
    assert results[0][0] == _WORK.records
    # Floats are added in another order by each reader.
    assert all(abs(a - b) < 1e-3 for row in results for a, b in zip(row, results[0], strict=True))
    return {name: own[2:] for name, own in seconds.items()}


def report(rounds: int) -> None:
    _WORK.write()
    seconds, rows = isolated(measure, rounds), []
    for name, own in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(own, seconds[_OURS], strict=True)]
        rate = _WORK.records / statistics.median(own)
        rows.append([name, f"{rate:,.0f}", "" if name == _OURS else spread(ratios, ".1f")])
    print_table(["Reader on Spark", "Records/s", "Our speed, as a multiple of it"], rows)
