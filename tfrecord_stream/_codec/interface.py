"""What the native core and its portable twin both provide.

Functions that read records take `buffers` and a `table`, whose first three columns give the buffer,
start and size of one frame a row. They verify both checksums, and return a result with a list of
bad rows. If any row is bad the result is empty, and the caller finds out what is wrong with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.features import ValueType
from .ids import Ids

HEADER_SIZE = 12
FRAME_OVERHEAD = 16

Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[np.uint8]
Values: TypeAlias = NDArray[Any] | list[bytes]
# A record's features and feature lists. None stands for a Feature without a kind.
StoredRecord: TypeAlias = tuple[dict[str, Values | None], dict[str, list[Values | None]]]
# The cells, and for a sequence the rows, that a nullable column found absent.
Absent: TypeAlias = tuple[Ints, Ints]
# A column's values; where each cell starts among them, if it is variable; where each row starts
# among the cells, if it is a sequence; and what is absent, if it is nullable. Byte strings come as
# a buffer and offsets or, where they are long, as a list.
ParsedColumn: TypeAlias = tuple[
    Values | tuple[NDArray[np.uint8], Ints], Ints | None, Ints | None, Absent | None
]


class Column(NamedTuple):
    """How to read one key. A cell is a feature, or one step of a feature list."""

    key: str
    type: ValueType
    sequence: bool = False
    # Join a cell's byte strings into uint8 values.
    joined: bool = False
    # A cell holds exactly `width` values or, if variable, any multiple of that.
    variable: bool = False
    width: int = 1
    # A serialised Feature. It replaces a cell without a kind, and an empty one unless variable.
    fallback: bytes | None = None
    # Only for messages: its strings are serialised tensors.
    is_tensor: bool = False
    # Its strings become int64. The fallback then holds ids.
    ids: Ids | None = None
    # Report the cells that a fallback would replace, and the feature lists that are missing.
    nullable: bool = False
    # Each of its cells follows that of the column before, which has the same form and ids, and the
    # parser gives one column for both. A record whose feature lists then differ in length is bad.
    stacked: bool = False


class FileRanges(NamedTuple):
    """Where frames lie on disk."""

    # Rows of (file handle, offset, size). With `paths`, an index into those takes the first place.
    ranges: Ints
    paths: Sequence[bytes] = ()
    # Where the ranges of each frame begin, and where the last end. By default each has one.
    bounds: Ints | None = None


class Parser(Protocol):
    def parse(self, buffers: list[Buffer], table: Ints) -> tuple[list[ParsedColumn], list[int]]: ...

    def parse_files(
        self,
        ranges: Ints,
        paths: Sequence[bytes] = (),
        bounds: Ints | None = None,
        room: NDArray[np.uint8] | None = None,
    ) -> tuple[list[ParsedColumn], list[int]]:
        """Like `parse`, for the fields of `FileRanges`. A failed read is a bad row.

        `room` is at least as large as the frames. If a column has one string for each, which makes
        up most of it, `room` may become that column's buffer.
        """


class Codec(Protocol):
    def masked_crc(self, data: Buffer, /) -> int:
        """The checksum as TFRecord stores it."""

    def checksums(self, data: Buffer, page: int, /) -> NDArray[np.uint32]:
        """That of each `page` bytes, and of the rest."""

    def split_frames(self, data: Buffer, /) -> Ints:
        """The bounds of the whole frames that `data` starts with. Payloads are not checked."""

    def tabulate(self, bounds: list[Ints], facts: Ints, /) -> Ints:
        """A table of frames, with their file, number and offset in three more columns.

        Each run of consecutive frames has its bounds, and a row of `facts`. That is the row which
        its first frame would have, if it started at the bound 0.
        """

    def permutation(self, key: int, size: int, /) -> Ints:
        """range(size) in the order of its `draws`.

        Each number takes the place of its draw's lowest `size.bit_length()` bits, so none tie.
        """

    def find_header(self, data: Buffer, start: int, /) -> int:
        """The first offset from `start` on that holds a valid header, or -1."""

    def bad_frames(self, buffers: list[Buffer], table: Ints, /) -> list[int]: ...

    def payloads(self, buffers: list[Buffer], table: Ints, /) -> tuple[list[bytes], list[int]]: ...

    def records(
        self, buffers: list[Buffer], table: Ints, names: Sequence[str] | None, /
    ) -> tuple[list[StoredRecord], list[int]]:
        """What each record holds, under the distinct `names` or under any."""

    def ColumnParser(
        self, columns: Sequence[Column], exhaustive: bool = False, joins_strings: bool = False, /
    ) -> Parser:
        """For an exhaustive one, a record is bad if it has a value that no column reads.

        One that `joins_strings` gives even long ones as a buffer and offsets.
        """

    def allocate(self, size: int, /) -> NDArray[np.uint8]:
        """An uninitialised buffer, in memory that was used before if there is any."""

    def grow_kept_memory(self, factor: float, /) -> None:
        """Multiplies the default limits on what is kept for reuse, until the next call."""

    def read_into(
        self, buffer: NDArray[np.uint8], ranges: Ints, paths: Sequence[bytes] = (), /
    ) -> int:
        """Reads rows as in `FileRanges`, with a start in `buffer`. Gives a failed row, or -1."""

    def read_pages(
        self, buffer: NDArray[np.uint8], ranges: Ints, paths: list[bytes], sizes: Ints, page: int, /
    ) -> bool:
        """As `read_into`, from blocks of `sizes`. Gives whether each page that it met was whole.

        A block's file holds the `checksums` of its pages, and then the pages. Offsets count from
        the first page.
        """

    def statuses(self, handles: list[int], /) -> list[list[int] | None]:
        """Each open file's size, mtime and ctime, or None to leave it to `os.fstat`.

        That would give up the GIL, and wait for it again, for each file.
        """

    def mark_lines(self, text: Buffer, every: int, lines: int, /) -> tuple[Ints, int]:
        """Counts newlines on from `lines`. Gives the end of each `every`th, and the count."""

    def read_offsets(self, paths: list[bytes], table: Ints, /) -> Ints | None:
        """For rows of (path, start, size, lines to skip, count): `count` + 1 offsets from each.

        The bytes are lines of "offset size" or, with -1 lines to skip, int64. None if one cannot be
        read, has another form, or disagrees with the line before or after.
        """

    def strings(self, buffer: Buffer, sizes: Ints, /) -> list[bytes]:
        """Copies of the strings that lie end to end in it, in memory that was used before."""

    def join_into(self, buffer: memoryview, parts: list[Buffer], /) -> None:
        """The reverse: it lays them end to end at its start. IndexError if they do not fit."""

    def concatenate(self, buffers: list[Buffer], table: Ints, /) -> NDArray[np.uint8]:
        """The spans of bytes that the table names, joined. They need not be frames."""

    def pack(
        self,
        buffers: list[Buffer],
        segments: Ints,
        bounds: Ints,
        rows: Ints,
        length: int,
        fills: bytes,
        with_ids: bool,
        /,
    ) -> tuple[NDArray[np.uint8], Ints, Ints]:
        """The values of packed rows, and their position and segment ids if asked for.

        A segment is (buffer, first value, values, size), and separators fill it to its size. Row i
        has those from bounds[i] to bounds[i + 1]. `fills` holds one separator and one pad.
        """

    def tensor_slicer(
        self, columns: dict[Any, Any], exchange: object, ragged: type, /
    ) -> Callable[[int, int], dict[Any, Any]] | None:
        """A function that gives the rows from a start to a stop, with tensors that view arrays.

        `exchange` is the `__dlpack_c_exchange_api__` of the type of tensors. None if it has no
        such thing, or unless each column is a plain array, a list, or a `ragged` of those.
        """

    def unstack(self, stack: NDArray[Any], exchange: object, /) -> list[Any] | None:
        """A tensor that views each row of an array. None in the same cases."""

    def to_records(self, columns: dict[Any, Any], /) -> list[dict[Any, Any]]:
        """From arrays and lists of one length. The rows of an array are copied."""

    def to_columns(self, records: list[Any], /) -> dict[Any, Any] | None:
        """Each key's values. None unless all records are dicts with the keys of the first.

        NumPy's ints or floats of one type, and its plain arrays of one type and shape, become one
        array. Anything else stays a list.
        """

    def best_fit(self, lengths: Ints, capacity: int, /) -> Ints:
        """Each item's bin: the longest goes first, each into the fullest bin that has room.

        Ties go to the earlier item or bin.
        """
