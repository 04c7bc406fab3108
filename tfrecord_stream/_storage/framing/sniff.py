"""Tells from its first bytes how a file is compressed, or what else it is."""

from __future__ import annotations

import contextlib
import re
import zlib
from typing import Literal, TypeAlias

from ..._codec.frames import frame_size
from ..._codec.interface import HEADER_SIZE
from ..._core.errors import Remedy, TFRecordError
from ..io.info import FileInfo
from ..io.names import shown
from ..io.open_files import OpenFiles
from .resync import repaired_length

Compression: TypeAlias = Literal["none", "gzip", "zlib"]
WINDOW_BITS = {"gzip": 31, "zlib": 15}

HEAD_SIZE = 4096
RECORDS, STATISTICS, TEXT = "records", "statistics of a dataset", "a text file"
_UNPACK = "Unpack it first"
_REWRITE = "Unpack it first, or have it written again with gzip or no compression"
_FOREIGN = [
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to get the data"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body)", "an HTML page", "Download it again"),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|Error>)", "an XML document", "Download it again"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"\x89HDF\r\n\x1a\n", "an HDF5 file", "Convert it with `tfrecord-stream convert`"),
    (rb"PAR1", "a Parquet file", "Read it with pyarrow"),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "an ArrayRecord or Riegeli file", "Use array_record"),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", "Have it written again as TFRecords"),
    (rb"Obj\x01", "an Avro file", "Have it written again as TFRecords"),
    (rb"\x80[\x04\x05]\x95", "a pickle", "Leave it out of the files to read"),
    (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "compressed with Zstandard (zstd)", _REWRITE),
    (rb"BZh[1-9](1AY|\x17rE)", "compressed with bzip2", _REWRITE),
    (rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", "compressed with Snappy", _REWRITE),
    (rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18|LZ4Block", "compressed with LZ4", _REWRITE),
    (rb"\x89LZO\x00", "compressed with LZO", _REWRITE),
    (rb"\xfd7zXZ\x00", "compressed with xz", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array", "Write it with ShardWriter"),
    (
        rb"\xff\xd8\xff[\xdb-\xef]|\x89PNG\r\n",
        "an image",
        "Pack images with `tfrecord-stream convert`",
    ),
    (rb"[\t\n\r -~]{12,}\Z", TEXT, "Leave it out of the files to read"),
]
# These have no magic number, so Hadoop itself knows them only by their suffix.
_CODECS = {"snappy": "Snappy", "lz4": "LZ4", "lzo_deflate": "LZO", "br": "Brotli"}
# A DatasetFeatureStatisticsList: a dataset, with perhaps a name, and then a count or a feature.
_STATISTICS = re.compile(rb"\x0a[\x80-\xff]*[\0-\x7f](\x0a[\x01-\x7f][ -~]+)?[\x10\x1a]")
_LARGEST_HADOOP_BLOCK = 64 << 20
# In UTF-8 or any other superset of ASCII. A few bytes are text only if they end a line.
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1a\x1c-\x1f]{12,}|[\t\r\n -~]+\n")


def sniff(
    open_files: OpenFiles, info: FileInfo, declared: Compression | None = None
) -> Compression:
    """A file that looks like nothing known counts as plain: its first record is damaged."""
    head = open_files.read(info, 0, HEAD_SIZE)
    found = detect(head, shown(info.path))
    if found and declared and found != declared:
        raise TFRecordError(
            f'{shown(info.path)}: the compression is "{found}", not "{declared}" as declared',
            remedy=Remedy.DETECT_COMPRESSION,
            path=shown(info.path),
        )
    return found or (declared if head else None) or "none"


def detect(head: bytes, path: str) -> Compression | None:
    """Raises for a file of another format."""
    # The checksum comes first: a record's length can spell any magic number.
    if frame_size(head) is not None:
        return "none"
    kind, content = _inflated(head)
    if frame_size(content) is not None:
        return kind
    if len(head) >= HEADER_SIZE and repaired_length(head) is not None:
        return "none"
    if content.startswith(b"\x1f\x8b\x08"):
        raise TFRecordError(
            f"{path}, once inflated, is compressed with gzip again", remedy=_UNPACK, path=path
        )
    for start, name, state in ((content, "", ", once inflated,"), (head, path, "")):
        if foreign := _foreign(start, name):
            raise TFRecordError(
                f"{path}{state} is {foreign[0]}, not a TFRecord file", remedy=foreign[1], path=path
            )
    # A damaged length that happens to look compressed is followed by zeros.
    is_length = not content and len(head) > 8 and not any(head[3:8]) and head[2] != 8
    return None if is_length else kind


def kind_of_content(head: bytes, path: str) -> str:
    """Words for what a file is: RECORDS also if the first header has a flipped bit."""
    kind, content = _inflated(head)
    # A shard without records, or one that is damaged. Text may start like a zlib stream.
    if not content and (kind == "gzip" or (kind and not _TEXT.fullmatch(head))):
        return RECORDS
    for start in (head, content):
        is_header = len(start) >= HEADER_SIZE and repaired_length(start) is not None
        if is_header or frame_size(start) is not None:
            return STATISTICS if _STATISTICS.match(start, HEADER_SIZE) else RECORDS
    start = content or head
    if foreign := _foreign(start, shown(path)):
        return foreign[0]
    return TEXT if _TEXT.fullmatch(start) else "does not start with a record"


def _inflated(head: bytes) -> tuple[Compression | None, bytes]:
    """The compression that it looks like, and as much of the content as that gives."""
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0
    kind: Compression | None = "gzip" if head[:2] == b"\x1f\x8b" else "zlib" if is_zlib else None
    if kind:
        with contextlib.suppress(zlib.error):
            return kind, zlib.decompressobj(WINDOW_BITS[kind]).decompress(head, 512)
    return kind, b""


def _foreign(head: bytes, path: str) -> tuple[str, str] | None:
    """What else it is, and the remedy."""
    for pattern, description, remedy in _FOREIGN:
        if re.match(pattern, head):
            return description, remedy
    codec = (_CODECS.get(path.rpartition(".")[2].lower()) or _hadoop_codec(head)) if head else None
    return (f"compressed with {codec}", _REWRITE) if codec else None


def _hadoop_codec(head: bytes) -> str | None:
    """Hadoop's blocks start with two big-endian sizes: before and after compression."""
    size, packed = int.from_bytes(head[:4], "big"), int.from_bytes(head[4:8], "big")
    if not (HEADER_SIZE <= size <= _LARGEST_HADOOP_BLOCK and 0 < packed <= size + size // 6 + 32):
        return None
    # Snappy repeats the size, seven bits to a byte.
    digits = re.match(rb"[\x80-\xff]{0,3}[\0-\x7f]|", head[8:12])
    stated = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(digits[0] if digits else b""))
    return "Snappy" if stated == size else "LZ4 or LZO"
