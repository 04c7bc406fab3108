"""The data source. Spark makes one for each read or write, and pickles it between its steps."""

from __future__ import annotations

from typing import Any

from pyspark.sql.datasource import DataSource

from .._core.cached import cached_property
from ._reader import Files, TableReader
from ._tables import is_new_table, options_in, table_options, with_options
from ._writer import TableWriter

# For Spark Connect, which does not tell the size of its cluster.
_USUAL_CORES = 200


class TFRecordSource(DataSource):  # type: ignore[misc]
    # Of the cluster. Spark plans in processes that have no session to ask.
    cores = _USUAL_CORES

    @classmethod
    def name(cls) -> str:
        return "tfrecord_stream"

    def schema(self) -> Any:
        if is_new_table(self.options):
            options = table_options(self.options)
            return with_options(Files(options).schema(), options)
        return self._files.schema()

    def reader(self, schema: Any) -> TableReader:
        if not {"path", "paths"} & self.options.keys():
            return Files({**options_in(schema), **self.options}).reader(schema, self.cores)
        return self._files.reader(schema, self.cores)

    def writer(self, schema: Any, overwrite: bool) -> TableWriter:
        return TableWriter(self.options, schema, overwrite)

    @cached_property
    def _files(self) -> Files:
        return Files(self.options)


def register(session: Any) -> None:
    """Lets a Spark session read and write TFRecord files, as the format "tfrecord_stream".

    Call it once for each session. Reading divides large indexed files among tasks. Writing makes
    shards, their indexes and a schema file, and publishes them only when every task has succeeded.
    The driver and every executor need this package, and must see the files under the same names.

    ```python title="sketch"
    tfrecord_stream.spark.register(spark)
    table.write.format("tfrecord_stream").mode("overwrite").save("s3://bucket/clicks")
    table = spark.read.format("tfrecord_stream").load("s3://bucket/clicks")
    ```

    Args:
        session: A `SparkSession` of PySpark 4. The cores that its cluster has at this moment
            decide the default size of a reading task.
    """
    context = getattr(session, "sparkContext", None)
    cores = context.defaultParallelism if context else _USUAL_CORES
    session.dataSource.register(type("TFRecordSource", (TFRecordSource,), {"cores": cores}))
