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
_UNPACK = "Unpack it first"
_FOREIGN = [
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to get the data"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body)", "an HTML page", "Download it again"),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|Error>)", "an XML document", "Download it again"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    (rb"\x89HDF\r\n\x1a\n", "an HDF5 file", "Convert it with `tfrecord-stream convert`"),
    (rb"PAR1", "a Parquet file", "Read it with pyarrow"),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "an ArrayRecord or Riegeli file", "Use array_record"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK),
    (rb"BZh[1-9]1AY", "compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ\x00", "compressed with xz", _UNPACK),
    (rb"\x93NUMPY", "a NumPy array", "Write it with ShardWriter"),
    (
        rb"\xff\xd8\xff[\xdb-\xef]|\x89PNG\r\n",
        "an image",
        "Pack images with `tfrecord-stream convert`",
    ),
    (rb"[\t\n\r -~]{12,}\Z", "a text file", "Leave it out of the files to read"),
]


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
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0
    kind: Compression | None = "gzip" if head[:2] == b"\x1f\x8b" else "zlib" if is_zlib else None
    content = b""
    if kind:
        with contextlib.suppress(zlib.error):
            content = zlib.decompressobj(WINDOW_BITS[kind]).decompress(head, 512)
        if frame_size(content) is not None:
            return kind
    if len(head) >= HEADER_SIZE and repaired_length(head) is not None:
        return "none"
    if content.startswith(b"\x1f\x8b\x08"):
        raise TFRecordError(
            f"{path}, once inflated, is compressed with gzip again", remedy=_UNPACK, path=path
        )
    _refuse_foreign(content, path, ", once inflated,")
    _refuse_foreign(head, path)
    # A damaged length that happens to look compressed is followed by zeros.
    is_length = not content and len(head) > 8 and not any(head[3:8]) and head[2] != 8
    return None if is_length else kind


def _refuse_foreign(head: bytes, path: str, state: str = "") -> None:
    for pattern, description, remedy in _FOREIGN:
        if re.match(pattern, head):
            raise TFRecordError(
                f"{path}{state} is {description}, not a TFRecord file", remedy=remedy, path=path
            )
