"""Rows of different lengths."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from . import pytree
from .arrays import Ints, bounds_of, ints, ranges
from .casts import array_of, common_dtype, holds
from .checks import whole_number


class Ragged:
    """A batch of rows that have different lengths, stored end to end without padding.

    `len(r)` is the number of rows, `r[i]` is one row, and a loop goes over the rows. Indexing with
    a slice, a mask or a list of row numbers gives another `Ragged`. Call `to_padded` for a tensor.
    It is a node of torch's pytree, so `tree_map` and `torch.export` reach its values and offsets.

    Args:
        values: The values of all the rows: a tensor, a list of bytes or, where a second dimension
            varies too, another `Ragged`.
        offsets: A tensor of where each row starts, and where the last one ends. Row `i` is
            `values[offsets[i]:offsets[i + 1]]`.
    """

    __module__ = "tfrecord_stream"

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values = values
        self.offsets = offsets
        if not pytree.registered and type(offsets) is not np.ndarray:
            register_ragged()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not pytree.registered:
            register_ragged()

    @classmethod
    def from_rows(cls, rows: Iterable[Any]) -> Ragged:
        """Builds a `Ragged` from separate rows.

        Args:
            rows: Each is a tensor, an array, a list of numbers, a list of byte strings or, for
                one more level, a `Ragged`.
        """
        import torch  # Only users' functions call this, and they work on tensors.

        listed = list(rows)
        if listed and all(isinstance(row, torch.Tensor) and row.ndim for row in listed):
            # An empty row may not know its type.
            values = torch.cat([row for row in listed if len(row)] or listed[:1])
            offsets = torch.from_numpy(bounds_of(list(map(len, listed))))
            return cls(values, offsets.to(values.device, non_blocking=True))
        try:
            marked = [as_variable(row, 1) for row in listed]
        except TypeError as error:
            raise TypeError(f"A row {error}.") from None
        return convert(join_rows(marked), torch.from_numpy)

    @property
    def lengths(self) -> Any:
        """The length of each row, as a tensor."""
        return self.offsets[1:] - self.offsets[:-1]

    def truncate(self, n: int) -> Ragged:
        """Returns a `Ragged` in which long rows are cut short.

        Args:
            n: How many values to keep from the start of each row.
        """
        offsets = _on_host(self.offsets)
        return self._gather(offsets[:-1], np.minimum(np.diff(offsets), whole_number("n", n, 0)))

    def to_padded(self, fill: Any = 0, length: int | None = None) -> Any:
        """Returns one tensor, in which all the rows are padded to the same length.

        Rows of byte strings give a list of lists.

        Args:
            fill: The value to pad with. One that the dtype cannot hold is an error.
            length: The length to pad to. The default is that of the longest row. A row that is
                longer is an error, so call `truncate` first.
        """
        values = self.values.to_padded(fill) if isinstance(self.values, Ragged) else self.values
        longest = int(self.lengths.max()) if len(self) else 0
        if length is not None:
            if whole_number("length", length, 0) < longest:
                raise ValueError(
                    f"A row has {longest:,} values, and length is {length:,}. Pass a larger "
                    f"length, or call truncate({length}) first."
                )
            longest = int(length)
        if isinstance(values, list):
            blank = b"" if fill == 0 else fill
            for size in _inner_sizes(values):
                blank = [blank] * size
            rows = Ragged(values, self.offsets)
            pad: Any = copy.deepcopy if isinstance(blank, list) else lambda each: each
            return [row + [pad(blank) for _ in range(longest - len(row))] for row in rows]
        _require_fill(fill, values.dtype)
        shape = (len(self), longest, *values.shape[1:])
        if isinstance(values, np.ndarray):
            padded, columns = np.full(shape, fill, values.dtype), np.arange(longest)
        elif str(values.dtype) in ("torch.uint16", "torch.uint32", "torch.uint64"):
            # torch cannot assign to a part of such a tensor.
            signed = Ragged(values.to(self.offsets.dtype), self.offsets)
            bits = np.uint64(fill).astype(np.int64).item()
            return signed.to_padded(bits, length).to(values.dtype)
        else:
            padded = values.new_full(shape, fill)
            columns = self.offsets.new_ones(longest).cumsum(0) - 1
        padded[columns < self.lengths[:, None]] = values
        return padded

    def to(self, device: Any, *, non_blocking: bool = False) -> Ragged:
        """Returns the same rows on another device, like `Tensor.to`.

        Args:
            device: The device. A dtype in its place converts the values, and not the offsets.
            non_blocking: Whether the copy may run in the background, as for a tensor.
        """
        values, place = self.values, self.offsets.new_empty(0).to(device).device
        if not isinstance(values, list):
            values = values.to(device, non_blocking=non_blocking)
        return Ragged(values, self.offsets.to(place, non_blocking=non_blocking))

    def pin_memory(self) -> Ragged:
        """Returns a copy in pinned memory. A loader with `pin_memory=True` calls this."""
        return convert(self, lambda tensor: tensor.pin_memory())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """A number gives that row. A slice, a mask or a list of numbers gives a Ragged."""
        if not isinstance(index, slice):
            if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
                return self._choose(_on_host(index))
            row = range(len(self))[operator.index(index)]
            return self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        rows = range(len(self))[index]
        if rows.step != 1:
            return self._choose(ints(rows))
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def _choose(self, index: Any) -> Ragged:
        if index.ndim != 1 or (len(index) and index.dtype.kind not in "biu"):
            raise IndexError(
                f"Rows cannot be chosen with {index.dtype} values of the shape {index.shape}. "
                "Pass a mask or a list of row numbers, with one axis."
            )
        if index.dtype == bool and len(index) != len(self):
            raise IndexError(f"The mask has {len(index):,} values, for {len(self):,} rows.")
        offsets, rows = _on_host(self.offsets), index if len(index) else ints([])
        return self._gather(offsets[:-1][rows], np.diff(offsets)[rows])

    def _gather(self, starts: Ints, lengths: Ints) -> Ragged:
        values, chosen, bounds = self.values, ranges(starts, lengths), bounds_of(lengths)
        values = (
            [values[n] for n in chosen.tolist()] if isinstance(values, list) else values[chosen]
        )
        is_numpy = isinstance(self.offsets, np.ndarray)
        return Ragged(values, bounds if is_numpy else self.offsets.new_tensor(bounds))


def register_ragged() -> None:
    """With torch's pytree. A program may make a Ragged without ever importing a stream."""
    pytree.register(Ragged, "values", "offsets")


def convert(ragged: Ragged, function: Callable[[Any], Any]) -> Ragged:
    """Applies a function to each array or tensor in it."""
    values = ragged.values
    if isinstance(values, Ragged):
        values = convert(values, function)
    elif not isinstance(values, list):
        values = function(values)
    return Ragged(values, function(ragged.offsets))


class VariableArray(np.ndarray[Any, Any]):
    """One record's variable-length values. The type tells collation to make a Ragged."""

    __module__ = "tfrecord_stream"
    # How many leading dimensions are ragged in a batch.
    depth = 1

    def __array_finalize__(self, source: Any) -> None:
        if getattr(source, "depth", 1) > 1:
            self.depth = source.depth

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Elementwise results stay variable. Anything reduced is an ordinary value."""
        if context and array.shape == self.shape:
            return super().__array_wrap__(array)
        return np.asarray(array)[()]

    def __getitem__(self, index: Any) -> Any:
        """An ordinary array: code that cuts or pads to one length expects a dense batch."""
        return np.asarray(self)[index]


class VariableList(list[Any]):
    """Like VariableArray, for byte strings and for steps of different lengths."""

    __module__ = "tfrecord_stream"
    # An empty step, which shows the type of the steps even where there are none.
    blank: Any = None


class StringList(list[Any]):
    """One record's byte strings in a fixed shape. The type keeps them from being transposed."""

    __module__ = "tfrecord_stream"


def depth_of(value: Any) -> int:
    """How many levels of a record's value are ragged in a batch."""
    if isinstance(value, VariableArray):
        return value.depth
    if isinstance(value, VariableList):
        return 1 + depth_of(value[0] if value else value.blank)
    return 0


def as_variable(value: Any, depth: int) -> Any:
    """One record's value, marked so that `depth` levels of it are ragged in a batch."""
    if type(value) is VariableArray and value.depth == depth == 1 and value.ndim:
        return value
    if isinstance(value, Ragged):  # It says itself how many levels it has.
        own = convert(value, _on_host)
        steps = VariableList(as_variable(each, 1) for each in own)
        steps.blank = as_variable(own.values[:0], 1)
        return steps
    if isinstance(value, (list, tuple)):
        if depth > 1:
            steps = VariableList(as_variable(each, depth - 1) for each in value)
            steps.blank = getattr(value, "blank", None)
            if not steps and steps.blank is None:  # Its levels must not depend on its batch.
                steps.blank = as_variable([], depth - 1)
            return steps
        if isinstance(value, VariableList) or _holds_strings(value):
            return VariableList(value)
        value = value or ints([])
    array = array_of(value)
    if not array.ndim or array.dtype.kind not in "biufc":
        raise TypeError(f"is {_summary(array, value)}, not a list or array of numbers or bytes")
    marked = array.view(VariableArray)
    if depth > 1:
        marked.depth = min(depth, array.ndim)
    return marked


def join_rows(rows: Sequence[Any], depth: int | None = None) -> Ragged:
    """Records' marked values as one Ragged of NumPy arrays. Raises ValueError."""
    offsets = bounds_of([len(row) for row in rows])
    # An empty row may not know its type.
    filled = [row for row in rows if len(row)] or rows[:1] or [ints([])]
    depth = depth or getattr(filled[0], "depth", 1)
    if depth == 1 and isinstance(filled[0], np.ndarray):
        return Ragged(concatenated(list(map(np.asarray, filled))), offsets)
    if depth > 1 and all(
        isinstance(row, np.ndarray) and row.ndim >= depth and row.size for row in filled
    ):
        return Ragged(_join_arrays(filled, depth), offsets)
    inner = [
        each for row in filled for each in (np.asarray(row) if isinstance(row, np.ndarray) else row)
    ]
    if not inner and (blank := getattr(filled[0], "blank", None)) is not None:
        return Ragged(join_rows([blank])[:0], offsets)
    if not inner and isinstance(filled[0], np.ndarray):  # An empty array still has its type.
        blank = np.zeros(filled[0].shape[1:], filled[0].dtype)
        return Ragged(join_rows([blank], depth - 1)[:0], offsets)
    if depth > 1:
        return Ragged(join_rows(inner, depth - 1), offsets)
    is_nested = bool(inner) and isinstance(inner[0], VariableArray | VariableList)
    return Ragged(join_rows(inner) if is_nested else inner, offsets)


def _join_arrays(arrays: Sequence[Any], depth: int) -> Any:
    """What `join_rows` makes of their entries, without an object for each line of an image."""
    joined = concatenated([np.asarray(each).reshape(-1, *each.shape[depth:]) for each in arrays])
    shapes = np.array([each.shape[:depth] for each in arrays])
    for axis in range(depth - 1, 0, -1):
        joined = Ragged(joined, bounds_of(shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1))))
    return joined


def concatenated(arrays: Sequence[Any]) -> Any:
    """Raises ValueError where NumPy would round whole numbers to give them one dtype."""
    return np.concatenate(arrays, dtype=common_dtype(arrays), casting="unsafe")


def _require_fill(fill: Any, dtype: Any) -> None:
    name = str(dtype).removeprefix("torch.")
    # Any dtype holds 0. NumPy has no bfloat16, whose range is that of float32.
    is_plain = isinstance(fill, (int, float, np.number)) and fill != 0
    if is_plain and not holds(name if name in np.sctypeDict else np.float32, fill):
        raise ValueError(
            f"The values are {name}, which cannot hold the fill {fill}. Pass another, or convert "
            "them first, as in ragged.to(torch.int64) or ragged.to(torch.float32)."
        )


def _holds_strings(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, bytes | str)


def _summary(array: Any, value: Any) -> str:
    return f"an array of {array.dtype}" if array.ndim else f"a single {type(value).__name__}"


def _on_host(values: Any) -> Any:
    return np.asarray(values.cpu() if hasattr(values, "cpu") else values)


def _inner_sizes(values: list[Any]) -> list[int]:
    """The sizes of the lists nested in `values`, innermost first."""
    return (
        [*_inner_sizes(values[0]), len(values[0])] if values and isinstance(values[0], list) else []
    )
