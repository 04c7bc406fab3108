"""Finds what the records hold, for an error that prints a dict of features to paste."""

from __future__ import annotations

import contextlib

from .._codec import codec
from .._codec.inference import Survey
from .._codec.interface import StoredRecord
from .._storage.index.catalog import Catalog
from .._storage.io.open_files import OpenFiles
from .._storage.records.refs import RecordRefs
from .._storage.records.sample import sample_records
from .checked import read_checked

# Reading so much takes a few seconds, for which an error can wait.
_MOST_BYTES, _MOST_RECORDS, _MOST_FILES = 64 << 20, 100_000, 256
INCOMPLETE = (
    "Other records may hold more features, which it would leave out. For a dict that fits them "
    "all, run `tfrecord-stream inspect --all` on the files"
)


def surveyed(catalog: Catalog, names: tuple[str, ...] | None) -> tuple[Survey, bool]:
    """Of these names, or of any. Also whether it has seen all the records, and not only some."""
    survey = Survey(names=names)
    if len(catalog) <= _MOST_FILES and catalog.sizes.sum() <= _MOST_BYTES:
        with contextlib.closing(OpenFiles(catalog.filesystem)) as open_files:
            files = (read_checked(catalog, file, open_files) for file in range(len(catalog)))
            for checked in (each for blocks in files for each in blocks):
                for record in readable(checked.frames, range(len(checked.frames))):
                    survey.add(record)
                if survey.records > _MOST_RECORDS:
                    break
            else:
                return survey, True
    for record in sample_records(catalog, 128, 16):
        survey.add(record)
    return survey, False


def readable(frames: RecordRefs, rows: range | list[int]) -> list[StoredRecord]:
    tables = (frames.table[row : row + 1] for row in rows)
    return [each for table in tables for each in codec().records(frames.buffers, table, None)[0]]
