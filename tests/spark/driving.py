"""Calls the data source as Spark does, with a pickle between any two steps, but without Java."""

import pickle
import re
from pathlib import Path

import pyarrow as pa
from pyspark.sql.datasource import CaseInsensitiveDict
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from tfrecord_stream.spark._source import TFRecordSource


def contents(folder):
    """All that it holds, hidden or not, apart from the times of files in the manifest."""
    found = {
        str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")
    }
    for name in [name for name in found if name.endswith("manifest.json")]:
        found[name] = re.sub(rb'"stamp": \d+', b"", found[name])
    return found


def sent(value):
    return pickle.loads(pickle.dumps(value))


def source(path, **options):
    texts = {name: str(value) for name, value in {"path": path, **options}.items()}
    return TFRecordSource(CaseInsensitiveDict(texts))


class Job:
    def __init__(self, path, schema, mode="overwrite", **options):
        self._writer = source(path, **options).writer(from_arrow_schema(schema), mode != "append")

    def attempt(self, batches):
        return sent(sent(self._writer).write(iter(batches)))

    def commit(self, messages):
        try:
            sent(self._writer).commit(messages)
        except Exception:
            self.abort()
            raise

    def abort(self):
        sent(self._writer).abort([None])


def write(path, *partitions, **options):
    """Each partition is a table, or a dict of columns."""
    tables = list(map(pa.table, partitions))
    job = Job(path, tables[0].schema, **options)
    job.commit([job.attempt(table.to_batches(4)) for table in tables])


class Scan:
    def __init__(self, path, schema=None, **options):
        made = source(path, **options)
        self.schema = schema or made.schema()
        self._reader = sent(made).reader(self.schema)

    def tables(self):
        """One for each task."""
        parts, expected = self._reader.partitions(), to_arrow_schema(self.schema)
        return [pa.Table.from_batches(sent(self._reader).read(sent(p)), expected) for p in parts]


def read(path, schema=None, **options):
    return pa.concat_tables(Scan(path, schema, **options).tables()).to_pydict()
