"""manifest.json: the size, count and compression of each file in a folder."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping

import msgspec

from ..._core.errors import StaleIndexError, TFRecordError
from ..._core.system import locked
from ..framing.sniff import Compression
from ..io.filesystem import FileSystem
from ..io.lease import leased
from ..io.names import is_local, shown
from . import BAD_DOCUMENT, convert_entries, require_version

# Where the manifest and the indexes lie, beside the data.
INDEX_FOLDER = ".tfrecord-index"
MANIFEST_NAME = "manifest.json"
# Inside that, for a bucket's locks.
LOCK_FOLDER = "locks"
_FORMAT = "tfrecord-stream manifest"
_VERSION = 1


# A folder may have a million, which the garbage collector need not track.
class Entry(msgspec.Struct, frozen=True, gc=False):
    bytes: int
    records: int
    compression: Compression
    # Only `index` reads this, to skip unchanged files. Copying data changes it, and harms nothing.
    stamp: int = 0
    # Whether a compressed file has an index. Not every server can list a folder.
    seek_points: bool = False

    @property
    def has_index(self) -> bool:
        return self.compression == "none" or self.seek_points

    def __post_init__(self) -> None:
        # No compression fits more records into a byte, and a wild count must not become an array.
        if not 0 <= self.records <= 128 * self.bytes:
            raise ValueError(f"{self.bytes:,} bytes cannot hold {self.records:,} records")


class _Manifest(msgspec.Struct):
    format: str
    version: int
    files: dict[str, Entry]


def read_manifest(folder: str, filesystem: FileSystem) -> dict[str, Entry]:
    """The entries by file name; none if the folder has no manifest."""
    path = f"{folder}/{MANIFEST_NAME}"
    content = filesystem.read_if_present(path)
    if content is None:
        return {}
    with contextlib.suppress(*BAD_DOCUMENT):
        manifest = msgspec.json.decode(content, type=_Manifest)
        if (manifest.format, manifest.version) == (_FORMAT, _VERSION):
            return manifest.files
    # The slow way finds the cause. It also reads what msgspec refuses: a byte order mark, and the
    # name of a file that is not in UTF-8.
    try:
        document = json.loads(content)
        if document["format"] != _FORMAT:
            raise ValueError("another format")
        require_version(document["version"], _VERSION, path, TFRecordError)
        return convert_entries(document["files"], Entry)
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


def _fields(entry: Entry) -> dict[str, object]:
    fields = msgspec.structs.asdict(entry)
    return {name: value for name, value in fields.items() if value is not False}


def encode_manifest(entries: Mapping[str, Entry | None]) -> bytes:
    lines = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(_fields(entry))}"
        for name, entry in sorted(entries.items())
        if entry
    )
    return f'{{"format": "{_FORMAT}", "version": {_VERSION}, "files": {{\n{lines}\n}}}}\n'.encode()
