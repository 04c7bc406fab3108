"""manifest.json: the size, count and compression of each file in a folder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from ..._core.errors import StaleIndexError, TFRecordError
from ..._core.system import locked
from ..framing.sniff import Compression
from ..io.filesystem import FileSystem
from ..io.lease import leased
from ..io.names import is_local, shown
from . import BAD_DOCUMENT

# Where the manifest and the indexes lie, beside the data.
INDEX_FOLDER = ".tfrecord-index"
MANIFEST_NAME = "manifest.json"
# Inside that, for a bucket's locks.
LOCK_FOLDER = "locks"
_FORMAT = "tfrecord-stream manifest"
_VERSION = 1
_COMPRESSIONS: dict[str, Compression] = {"none": "none", "gzip": "gzip", "zlib": "zlib"}


class Entry(NamedTuple):
    bytes: int
    records: int
    compression: Compression
    # Only `index` reads this, to skip unchanged files. Copying data changes it, and harms nothing.
    stamp: int


# An Entry as a plain tuple, which the garbage collector need not track.
Row: TypeAlias = tuple[int, int, Compression, int]


def read_manifest(folder: str, filesystem: FileSystem) -> dict[str, Entry]:
    """The entries by file name; none if the folder has no manifest."""
    return {name: Entry(*row) for name, row in read_rows(folder, filesystem).items()}


def read_rows(folder: str, filesystem: FileSystem) -> dict[str, Row]:
    path = f"{folder}/{MANIFEST_NAME}"
    content = filesystem.read_if_present(path)
    if content is None:
        return {}
    try:
        text = content.decode(json.detect_encoding(content))
        del content
        document = json.loads(text, object_hook=_row_if_valid)
        if document["format"] != _FORMAT:
            raise ValueError("another format")
        if document["version"] != _VERSION:
            raise TFRecordError(
                f"{shown(path)} has version {document['version']}, and this release reads version "
                f"{_VERSION}",
                remedy="Upgrade tfrecord-stream",
                path=shown(path),
            )
        rows: dict[str, Row] = document["files"]
        for name, row in rows.items():
            if type(row) is not tuple:
                raise ValueError(f"the entry of {name} is {row}")
        return rows
    except BAD_DOCUMENT as error:
        raise StaleIndexError(
            f"{shown(path)} is not a valid manifest ({type(error).__name__}: {error})",
            remedy="Rebuild it by running `tfrecord-stream index --force` on the data",
            path=shown(path),
        ) from None


def update_manifest(
    folder: str, entries: Mapping[str, Entry | None], filesystem: FileSystem
) -> None:
    """Adds entries, or removes them where they are None."""
    path, source = f"{folder}/{MANIFEST_NAME}", filesystem.source(folder)
    # Writers take turns at their own names in this folder too, and none of those holds a slash.
    turn = leased(source, f"{folder}/{LOCK_FOLDER}", f"/{MANIFEST_NAME}")
    # Some network file systems cannot lock. An entry that another writer drops only costs a scan.
    with locked(folder) if is_local(folder) else turn:
        try:
            known = read_manifest(folder, filesystem)
        except StaleIndexError:
            known = {}
        source.write(path, encode_manifest({**known, **entries}))


def encode_manifest(entries: Mapping[str, Entry | None]) -> bytes:
    lines = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(entry._asdict())}"
        for name, entry in sorted(entries.items())
        if entry
    )
    return f'{{"format": "{_FORMAT}", "version": {_VERSION}, "files": {{\n{lines}\n}}}}\n'.encode()


def _row_if_valid(fields: dict[str, Any]) -> Row | dict[str, Any]:
    """Converts each entry as it is parsed, so that its dict need not be kept."""
    try:
        size, records = fields["bytes"], fields["records"]
        compression = _COMPRESSIONS[fields["compression"]]
    except (KeyError, TypeError):
        return fields
    # No compression fits more records into a byte, and a wild count must not become an array.
    if type(size) is int and type(records) is int and 0 <= records <= 128 * size:
        return size, records, compression, fields.get("stamp", 0)
    return fields
