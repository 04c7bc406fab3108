"""`spark.read`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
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
from .._core.features import Feature, as_text, is_text
from .._order.spec import Sources
from .._pipeline.absent import check_declared
from .._pipeline.folder_features import only_in_folders
from .._pipeline.options import Options as StreamOptions
from .._pipeline.source import Source, open_catalog
from .._storage.discovery.listing import TableFiles
from .._storage.discovery.partition_folders import columns_in, table_root, values_in
from .._storage.discovery.paths import normalise
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.metadata.schema import find_schema
from .._storage.records.sample import sample_records
from ..arrow._decoding import PAYLOAD, ArrowDecoder
from ..arrow._features import TableFeatures, table_features
from ..arrow._reader import ArrowStream
from ._folders import inferred_type
from ._options import Options
from ._partitions import partitions
from ._tasks import task_bytes
from ._types import feature_for, matching, spark_type

_OPTIONS = (
    *("basePath", "index", "max_errors", "max_record_bytes", "on_error", "partition_bytes", "raw"),
)
_WORDING: Wording = {
    Remedy.SKIP: 'set option("on_error", "skip")',
    Remedy.READ_RAW: 'Set option("raw", True), and parse the bytes with the type that wrote them',
}
_TEXT = as_text(Feature("byte"))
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
        files = (tuple if options.flag("raw") else TableFiles)(options.paths())
        self._catalog, self._groups = open_catalog(
            files, False, None, "auto", options.filesystem(), largest
        )
        self._root = _root(options.text("basePath"), files, self._catalog.paths())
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
            chosen = self._chosen = self._chosen or self._inferred()
        except FeatureError as error:
            raise with_remedy(error, _NAME_COLUMNS) from None
        if len(chosen.features) == len(
            chosen.in_folders
        ):  # Spark would count no rows, however many records there are.
            path = shown(catalog.info(0).path)
            raise FeatureError(
                f"The first records from {path} on have no feature, so the columns are unknown",
                remedy=(_NAME_COLUMNS, 'set option("raw", True) if they are no Examples'),
                path=path,
            )
        columns = ArrowDecoder(chosen, catalog).schema
        kinds, values = {e.name: spark_type(e.type) for e in columns}, values_in(catalog.paths())
        kinds |= {n: inferred_type(own.get(n) for own in values) for n in chosen.in_folders}
        return StructType([StructField(*each) for each in kinds.items()])

    def _inferred(self) -> TableFeatures:
        chosen = table_features(None, self._catalog, self._root)
        assert chosen.features != "raw"
        # Spark's types come from the text, unless some records hold the feature as well.
        stored = self._stored_keys() if chosen.in_folders else ()
        in_folders = {name: _TEXT for name in chosen.in_folders if name not in stored}
        return chosen._replace(features=chosen.features | in_folders)

    def _stored_keys(self) -> set[str]:
        return {key for record in sample_records(self._catalog) for part in record for key in part}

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
        known = {*(stored or self._stored_keys()), *columns_in(values_in(catalog.paths()))}
        keys = {name: matching(name, known) or name for name in schema.names}
        in_folders, features = only_in_folders(set(keys.values()), catalog), {}
        for field in schema:
            key = keys[field.name]
            feature = _TEXT if key in in_folders else feature_for(field, stored.get(key))
            if key != field.name and not feature.key:
                feature = as_text(dataclasses.replace(feature, key=key), is_text(feature))
            features[field.name] = feature
        check_declared(features, catalog, self._groups, as_nulls=True)
        names = tuple(name for name, key in keys.items() if key in in_folders)
        return TableFeatures(features, in_folders=names)


def _root(base: str | None, files: Sequence[Any], paths: list[str]) -> str:
    if base is None:
        return table_root(files, paths)
    root = normalise(base).rstrip("/")
    if outside := next((path for path in paths if not path.startswith(f"{root}/")), None):
        problem = f"{shown(outside)} does not lie in the basePath {shown(root)}"
        raise ConfigError(problem, remedy="Name the table's own folder", path=shown(outside))
    return root


@dataclass
class TableReader(DataSourceReader):  # type: ignore[misc]
    """It has no `pushFilters`. Spark keeps one list of partitions for all scans of a DataFrame, so
    those that one query's filter had left out would be missing from the next query too.
    """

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
        cast = _without_plus(column, field.type).cast(field.type)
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


def _without_plus(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Spark takes the folder zone=+1 for a number, and Arrow would not."""
    is_parsed = column.type == pa.large_string() and pa.types.is_integer(kind)
    return pc.utf8_ltrim(column, "+") if is_parsed else column


def _holds_booleans(kind: pa.DataType) -> bool:
    return _holds_booleans(kind.value_type) if pa.types.is_list(kind) else bool(kind == pa.bool_())
