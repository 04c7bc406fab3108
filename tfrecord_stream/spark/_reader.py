"""`spark.read`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructField, StructType

from .._core.arrays import ints
from .._core.errors import (
    ConfigError,
    FeatureError,
    Remedy,
    TFRecordError,
    Wording,
    reworded,
    with_remedy,
)
from .._order.spec import Sources
from .._pipeline.absent import check_declared
from .._pipeline.options import Options as StreamOptions
from .._pipeline.source import Source, open_catalog
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.metadata.schema import find_schema
from ..arrow._decoding import PAYLOAD, ArrowDecoder
from ..arrow._features import TableFeatures, table_features
from ..arrow._reader import ArrowStream
from ._options import Options
from ._partitions import partitions
from ._tasks import task_bytes
from ._types import feature_for, spark_type

_OPTIONS = ("index", "max_errors", "max_record_bytes", "on_error", "partition_bytes", "raw")
_WORDING: Wording = {
    Remedy.SKIP: 'set option("on_error", "skip")',
    Remedy.READ_RAW: 'Set option("raw", True), and parse the bytes with the type that wrote them',
}
_NAME_COLUMNS = 'Name the columns and their types, as in .schema("label long, tokens array<long>")'


class Files:
    """What one `load` names. They are listed once, as for Spark's own formats."""

    def __init__(self, given: Mapping[str, str]) -> None:
        options = Options(given, "Reading", _OPTIONS)
        self._index, self._limit = options.text("index"), options.number("partition_bytes")
        most_errors = options.number("max_errors", 0)
        on_error: Any = options.text("on_error") or "raise"
        self._options = StreamOptions(
            on_error=on_error,
            max_errors=StreamOptions.max_errors if most_errors is None else most_errors,
            threads=1,  # Spark runs a task on each core.
        )
        largest = options.number("max_record_bytes") or MAX_RECORD_BYTES
        self._catalog, self._groups = open_catalog(
            options.paths(), False, None, "auto", options.filesystem(), largest
        )
        # None until the columns are known.
        self._chosen = TableFeatures("raw") if options.flag("raw") else None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_catalog": self._catalog.to_plain(is_for_tasks=True)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _catalog=Catalog.from_plain(state["_catalog"]))

    def schema(self) -> Any:
        """For a user who gives none."""
        catalog = self._catalog
        try:
            chosen = self._chosen = self._chosen or table_features(None, catalog)
        except FeatureError as error:
            raise with_remedy(error, _NAME_COLUMNS) from None
        if not chosen.features:  # Spark would count no rows, however many records there are.
            path = shown(catalog.info(0).path)
            raise FeatureError(
                f"The first records from {path} on have no feature, so the columns are unknown",
                remedy=(_NAME_COLUMNS, 'set option("raw", True) if they are no Examples'),
                path=path,
            )
        columns = ArrowDecoder(chosen, catalog).schema
        return StructType([StructField(each.name, spark_type(each.type)) for each in columns])

    def reader(self, schema: Any, cores: int) -> TableReader:
        catalog, chosen = self._catalog, self._chosen or self._features_for(schema)
        if chosen.features == "raw" and schema.names != [PAYLOAD]:
            problem = f"With the option raw, the only column is {PAYLOAD!r}"
            raise ConfigError(problem, remedy="Leave out the option, or the schema")
        limit = self._limit or task_bytes(catalog.sizes.tolist(), cores)
        catalog_of = functools.partial(
            Catalog, filesystem=catalog.filesystem, max_record_bytes=catalog.max_record_bytes
        )
        tasks = partitions(catalog, self._index, limit, catalog_of)
        return TableReader(chosen, to_arrow_schema(schema), self._options, tasks)

    def _features_for(self, schema: Any) -> TableFeatures:
        catalog = self._catalog
        try:
            has_file = find_schema(catalog.paths(), catalog.filesystem) is not None
        except FeatureError:  # The files' schemas differ, and the user's says how to read them.
            has_file = False
        stored = table_features(None, catalog).features if has_file else {}
        assert stored != "raw"
        features = {field.name: feature_for(field, stored.get(field.name)) for field in schema}
        check_declared(features, catalog, self._groups, as_nulls=True)
        return TableFeatures(features)


@dataclass
class TableReader(DataSourceReader):  # type: ignore[misc]
    chosen: TableFeatures
    schema: pa.Schema
    options: StreamOptions
    tasks: list[list[dict[str, Any]]]

    def __getstate__(self) -> dict[str, Any]:
        """Spark sends the reader to every task, and each task's partition apart from it."""
        return {**vars(self), "tasks": []}

    def partitions(self) -> list[Any]:
        return list(map(InputPartition, self.tasks))

    def read(self, partition: Any) -> Iterator[pa.RecordBatch]:
        for catalog in map(Catalog.from_plain, partition.value):
            try:
                source = Source.of(catalog, Sources([1], ints([0, len(catalog)])), self.options)
                for batch in ArrowStream(source, ArrowDecoder(self.chosen, catalog), None):
                    columns = [_cast(batch[each.name], each, catalog) for each in self.schema]
                    yield pa.record_batch(columns, schema=self.schema)
            except TFRecordError as error:
                is_no_example = Remedy.READ_RAW.value in (error.remedy or "")
                is_misfit = isinstance(error, FeatureError) and not is_no_example
                if self.chosen.are_inferred and is_misfit:
                    guess = f"The columns were inferred from the first records. {_NAME_COLUMNS}"
                    raise with_remedy(error, guess) from None
                raise reworded(error, _WORDING) from None


def _cast(column: pa.Array, field: pa.Field, catalog: Catalog) -> pa.Array:
    """It refuses to lose a value. Spark itself would take a null for 0 where it expects none."""
    try:
        cast = column.cast(field.type)
        if column.null_count and not field.nullable:
            cause = "a record lacks it, and it is NOT NULL"
        elif _holds_booleans(field.type) and not cast.cast(column.type).equals(column):
            cause = "a value is neither 0 nor 1"
        else:
            return cast
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        cause = str(error)
    path, others = shown(catalog.info(0).path), len(catalog) - 1
    place = path + f" or one of the next {others:,} files" * bool(others)
    raise FeatureError(
        f"{place}: {field.name!r} cannot be read as {field.type} ({cause})",
        remedy="Give it another type in the schema",
        path=path,
    )


def _holds_booleans(kind: pa.DataType) -> bool:
    return _holds_booleans(kind.value_type) if pa.types.is_list(kind) else bool(kind == pa.bool_())
