"""`DataFrame.write`. Spark pickles the writer, and calls each method in another process."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from .._core.errors import Refusal
from .._storage.io.names import shown
from .._writing.arguments import checked_compression
from .._writing.batch import CheckedBatch
from .._writing.claim import Conflict
from .._writing.forms import SchemaBuilder
from .._writing.job_folder import JobFolder, LeftShard
from .._writing.shard_set import DEFAULT_SHARD_BYTES, ShardCutter
from .._writing.target import Target, writable_path
from ._folders import RowsByFolder, partition_columns
from ._options import Options
from ._output import Output
from ._partitioned import MODES, PartitionedOutput
from ._types import refuse_unwritable

_OPTIONS = ("compression", "max_bytes", "max_records", "name")
_PARTITIONING = ("partitionBy", "partitionOverwriteMode")


@dataclass
class TaskOutput(WriterCommitMessage):  # type: ignore[misc]
    shards: list[LeftShard]
    schema: SchemaBuilder
    # With partitionBy, the shards are these, by their folders.
    folders: dict[str, list[LeftShard]] = field(default_factory=dict)


class TableWriter(DataSourceArrowWriter):  # type: ignore[misc]
    def __init__(self, given: Mapping[str, str], schema: Any, overwrite: bool) -> None:
        """It refuses what it can before any task runs."""
        options = Options(given, "Writing", _OPTIONS + _PARTITIONING)
        filesystem, folder = options.filesystem(), options.paths()[0]
        target = Target(writable_path(folder, filesystem).rstrip("/") or "/", filesystem)
        self._compression = checked_compression(options.text("compression"))
        most_bytes = options.number("max_bytes") or DEFAULT_SHARD_BYTES
        self._limits = most_bytes, options.number("max_records")
        self._columns = partition_columns(options.text("partitionBy"), schema)
        schema = StructType([each for each in schema if each.name not in self._columns])
        refuse_unwritable(schema)
        self._output = Output(target, options.text("name"), overwrite)
        mode = options.choice("partitionOverwriteMode", MODES)
        self._partitioned = PartitionedOutput(self._output, self._columns, overwrite, mode)
        with self._explaining():
            # The types of the columns, and no more.
            nulls = [pa.nulls(1, column.type) for column in to_arrow_schema(schema)]
            self._types = CheckedBatch(pa.table(nulls, names=schema.names), has_schema=True).schema
            (self._partitioned if self._columns else self._output).check(self._types)
        self._job = JobFolder(target)
        self._job.create()

    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskOutput:
        if self._columns:
            return self._write_folders(iterator)
        schema = SchemaBuilder()

        def fill(cutter: ShardCutter) -> None:
            for table in iterator:
                batch = CheckedBatch(table, has_schema=True)
                schema.merge(batch.schema)
                batch.encode(cutter.add_many)

        with self._explaining():
            shards = self._job.write_shards(fill, *self._limits, self._compression)
        return TaskOutput(shards, schema)

    def _write_folders(self, iterator: Iterator[pa.RecordBatch]) -> TaskOutput:
        with contextlib.closing(RowsByFolder(self._columns)) as rows, self._explaining():
            for batch in iterator:
                rows.add(batch)
            how = *self._limits, self._compression
            folders = {name: self._job.write_shards(fill, *how) for name, fill in rows.folders()}
        return TaskOutput([], rows.schema, folders)

    def _commit_folders(self, messages: list[TaskOutput]) -> None:
        schema, left = SchemaBuilder(), dict[str, list[LeftShard]]()
        with self._explaining():
            for each in messages:
                schema.merge(each.schema)
                for folder, shards in each.folders.items():
                    left.setdefault(folder, []).extend(shards)
            self._partitioned.commit(self._job, left, schema)
        self._job.remove()

    def commit(self, messages: list[TaskOutput]) -> None:
        """Spark passes the output of one attempt at each task, in the order of the partitions."""
        if self._columns:
            self._commit_folders(messages)
            return
        schema, left = SchemaBuilder(), [shard for each in messages for shard in each.shards]
        if not left and self._output.keeps_records():
            self._job.remove()
            return
        if not left:  # Readers need a file to find that there are no records.
            schema = self._types
            left = self._job.write_shards(None, *self._limits, self._compression)
        with self._explaining():
            for each in messages:
                schema.merge(each.schema)
            shards = self._job.adopt(left)
            with self._job.publishing([self._output.name]) as publication:
                self._output.stage(publication, shards, schema)
        self._job.remove()

    def abort(self, messages: list[TaskOutput | None]) -> None:
        """Spark also calls this after a commit that failed."""
        self._job.remove()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            path = shown(self._output.target.folder)
            raise refusal.after(f"{path}:").error(path) from None
        except Conflict as conflict:
            raise conflict.error(
                'To keep both, run this job again with mode("append"), or in another folder',
                ". This job has changed nothing",
            ) from None
