"""DALI's index files: one line of `<offset> <size>` for each record."""

from __future__ import annotations

import codecs
import re

import numpy as np

from ..._codec.frames import frame_size
from ..._codec.interface import FRAME_OVERHEAD, HEADER_SIZE
from ..._core.arrays import Ints, ints
from ..._core.errors import StaleIndexError, Verbatim, error_of
from ..._core.system import shell_word
from ..framing.cursor import MAX_RECORD_BYTES
from ..framing.scan import scan
from ..io.credentials import lacking_secrets
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown
from ..io.open_files import OpenFiles
from ..metadata.manifest import INDEX_FOLDER as INDEX_FOLDER

_LINES_AT_ONCE = 1 << 16


def encode_index(offsets: Ints) -> bytes:
    pairs = np.stack([offsets[:-1], np.diff(offsets)], axis=1)
    return b"".join(
        (b"%d %d\n" * len(part)) % tuple(part.ravel().tolist())
        for part in np.split(pairs, range(_LINES_AT_ONCE, len(pairs), _LINES_AT_ONCE))
    )


def decode_index(text: bytes, index_path: str, data: FileInfo) -> Ints:
    """The offsets, ending with the file's size. They must cover the data file exactly."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's redirection.
        text = text.decode("utf-16", errors="replace").encode()
    text = text.removeprefix(codecs.BOM_UTF8)
    if text.translate(None, b"0123456789 \t\r\n"):
        lines = enumerate(text.splitlines(), 1)
        number, line = next(each for each in lines if re.search(rb"[^\d \t]", each[1]))
        shown_line = line[:40].decode(errors="replace")
        raise stale(index_path, data, f"line {number} is {shown_line!r}, not two whole numbers")
    numbers = np.fromstring(text, dtype=np.int64, sep=" ") if text.strip() else ints([])
    if len(numbers) % 2:
        raise stale(index_path, data, "an offset lacks its size, so the index is cut short")
    starts, sizes = numbers[0::2], numbers[1::2]
    offsets = np.concatenate([ints([0]), starts + sizes])
    wrong = np.flatnonzero(
        (starts != offsets[:-1]) | (sizes < FRAME_OVERHEAD) | (sizes > data.size)
    )
    if len(wrong):
        at = int(wrong[0])
        cause = (
            f"entry {at + 1} is '{starts[at]} {sizes[at]}', not a record at byte {offsets[at]:,}"
        )
        raise stale(index_path, data, cause, at, int(offsets[at]))
    if offsets[-1] != data.size:
        cause = f"its {len(sizes):,} records cover {offsets[-1]:,} bytes, not {data.size:,}"
        raise stale(index_path, data, cause)
    return offsets


def check_against_data(
    offsets: Ints, index_path: str, data: FileInfo, open_files: OpenFiles
) -> None:
    """Compares a few entries with the headers in the file. Each read then checks its own."""
    records = len(offsets) - 1
    is_remote = open_files.source(data.path).is_remote
    spots = {records - 1} if is_remote else {0, records // 2, records - 1}
    for record in sorted(spots) if records else ():
        start, end = offsets[record : record + 2].tolist()
        size = frame_size(open_files.read(data, start, HEADER_SIZE))
        if size == end - start:
            continue
        if size is None:
            # Damage to the file only merges records, while another file's index cuts through them.
            real = scan(open_files, data, "none", MAX_RECORD_BYTES)
            if real.damage and real.offsets is not None and np.isin(real.offsets, offsets).all():
                return
        cause = f"no record of {end - start:,} bytes starts at byte {start:,}"
        raise stale(index_path, data, cause, record, start)


def missing(index_path: str, filesystem: FileSystem) -> Exception:
    error = error_of(
        FileNotFoundError,
        f"The index {shown(index_path)} does not exist",
        remedy="Run `tfrecord-stream index` on the data",
        path=shown(index_path),
    )
    withheld = filesystem.withheld  # Some servers hide a file from strangers.
    return lacking_secrets(error, shown(index_path), withheld) if withheld else error


def stale(
    index_path: str,
    data: FileInfo,
    cause: str,
    record: int | None = None,
    offset: int | None = None,
) -> StaleIndexError:
    """Without an `index_path`, the error is about a count from a manifest or from TFDS."""
    path, folder = shown(data.path), index_path.rpartition("/")[0]
    command = f"tfrecord-stream index --force {shell_word(path)}"
    if folder and folder.removesuffix(f"/{INDEX_FOLDER}") != path.rpartition("/")[0]:
        command += f" --out {shell_word(shown(folder))}"
    return StaleIndexError(
        f"{shown(index_path) or 'The published count'} does not describe {path}: {cause}",
        remedy=Verbatim(f"If the data file is as it should be, rebuild the index with: {command}"),
        path=path,
        record=record,
        offset=offset,
    )
