"""`tfrecord-stream head`."""

from __future__ import annotations

import base64
import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np

from .._codec import codec
from .._codec.interface import HEADER_SIZE, Values
from .._codec.tensors import recognised
from .._core.errors import FeatureError
from .._core.features import Feature
from .._pipeline.checked import plain_catalog, read_checked
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import shown
from .._storage.io.open_files import OpenFiles
from .._storage.records.refs import RECORD
from . import messages
from .common import (
    counted,
    files_argument,
    json_option,
    list_files,
    one_line,
    say,
    say_json,
    storage_option,
)
from .features import schema_of

_MOST_NUMBERS, _MOST_STRINGS, _MOST_STEPS = 8, 3, 3
_MOST_CHARACTERS, _MOST_BYTES = 60, 16


class _Record(NamedTuple):
    path: str
    number: int
    features: dict[str, Values | None]
    sequences: dict[str, list[Values | None]]
    # Only for a record that is no Example.
    payload: bytes | None = None
    # Only with --message.
    message: Any = None


@click.command(short_help="Print the first records.")
@files_argument
@click.option(
    "-n",
    "--records",
    "count",
    metavar="N",
    type=click.IntRange(0),
    default=3,
    show_default=True,
    help="How many records to print, in all.",
)
@messages.message_option
@storage_option
@json_option
def head(
    files: tuple[str, ...], count: int, message: Any, filesystem: FileSystem, as_json: bool
) -> None:
    """Print the first records of FILES, with long values shortened.

    With --json the values are whole, and bytes that are not UTF-8 are {"base64": ...}.

    \b
    Example:
      tfrecord-stream head -n 1 data/train-00000-of-00008
    """
    records = _read(list_files(files, filesystem, is_strict=True), filesystem, count, message)
    if as_json:
        say_json({"records": list(map(_described, records))})
        return
    is_first = True
    for record in records:
        say("\n" * (not is_first) + "\n".join(map(one_line, _lines(record))))
        is_first = False
    if is_first and count:
        click.echo("There are no records.", err=True)


def _read(
    infos: list[FileInfo], filesystem: FileSystem, count: int, message: Any
) -> Iterator[_Record]:
    catalog = plain_catalog(infos, filesystem)
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        for file, info in enumerate(infos):
            if not count:
                return
            schema = (schema_of([info], filesystem) or {}).items()
            arrays = {(f.key or name, f.sequence): f for name, f in schema}
            for _, frames, errors in read_checked(catalog, file, open_files, most=count):
                for row in range(len(frames)):
                    if row in errors:
                        raise errors[row]
                    place = shown(info.path), int(frames.table[row, RECORD])
                    count -= 1
                    if message:
                        yield _of_message(*place, message, frames.bytes_of(row)[HEADER_SIZE:-4])
                        continue
                    parsed, _ = codec().records(frames.buffers, frames.table[row : row + 1], None)
                    if not parsed:
                        yield _Record(*place, {}, {}, frames.bytes_of(row)[HEADER_SIZE:-4])
                        continue
                    features, lists = sorted(parsed[0][0].items()), sorted(parsed[0][1].items())
                    yield _Record(
                        *place,
                        {key: _typed(v, arrays.get((key, False))) for key, v in features},
                        {
                            key: [_typed(step, arrays.get((key, True))) for step in steps]
                            for key, steps in lists
                        },
                    )


def _of_message(path: str, number: int, message: Any, payload: bytes) -> _Record:
    if (found := messages.parsed(message, payload)) is None:
        raise FeatureError(
            f"{path}, record {number}: it is no valid {message.DESCRIPTOR.name}",
            remedy="Check that --message is the type that wrote it, or leave that out",
            path=path,
            record=number,
        )
    return _Record(path, number, {}, {}, message=found)


def _typed(values: Any, feature: Feature | None) -> Any:
    """The array that a schema makes of the values. What does not fit it is shown as stored."""
    if feature is None or values is None:
        return values
    if feature.type == "tensor":
        tensor = recognised(values[0]) if isinstance(values, list) and len(values) == 1 else None
        return tensor.array() if tensor and tensor.dtype else tensor.values if tensor else values
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(values, list) and feature.dtype is not None:
            values = np.frombuffer(b"".join(values), feature.dtype)
        if isinstance(values, np.ndarray) and feature.shape:
            values = values.reshape([size or -1 for size in feature.shape])
    return values


def _lines(record: _Record) -> Iterator[str]:
    yield f"{record.path}, record {record.number}"
    if record.message is not None:
        yield from messages.shortened(record.message, _string_text)
    elif record.payload is not None:
        yield f"  no Example: {_string_text(record.payload)}"
    elif not record.features and not record.sequences:
        yield "  no features"
    width = min(40, max(map(len, [*record.features, *record.sequences]), default=0))
    for key, values in record.features.items():
        yield f"  {key:{width}}  {_values_text(values)}"
    for key, steps in record.sequences.items():
        yield f"  {key:{width}}  {counted(len(steps), 'step')}"
        for step in steps[:_MOST_STEPS]:
            yield f"  {'':{width}}    {_values_text(step)}"
        if len(steps) > _MOST_STEPS:
            yield f"  {'':{width}}    ..."


def _values_text(values: Values | None) -> str:
    if values is None:
        return "no value"
    if isinstance(values, list):
        kind, shape, size = "bytes", [len(values)], len(values)
        shown_values = list(map(_string_text, values[:_MOST_STRINGS]))
    else:
        kind, shape, size = str(values.dtype), list(values.shape), values.size
        shown_values = list(map(str, values.ravel()[:_MOST_NUMBERS]))
    while len(shown_values) > 1 and len(", ".join(shown_values)) > _MOST_CHARACTERS:
        shown_values.pop()
    label = kind if shape == [1] else f"{kind}{shape}"
    return f"{label:12} {', '.join(shown_values + ['...'] * (size > len(shown_values)))}".rstrip()


def _string_text(data: bytes) -> str:
    text: str | bytes = data
    with contextlib.suppress(UnicodeDecodeError):
        # Arrays of small numbers are valid UTF-8 too, and nearly all escapes.
        if len(repr(data.decode()[:_MOST_CHARACTERS])) < 2 * _MOST_CHARACTERS:
            text = data.decode()
    most = _MOST_CHARACTERS if isinstance(text, str) else _MOST_BYTES
    return repr(text[:most]) + f"... ({len(data):,} bytes)" * (len(text) > most)


def _described(record: _Record) -> dict[str, Any]:
    described = {"path": record.path, "record": record.number}
    if record.message is not None:
        return {**described, "message": messages.as_json(record.message)}
    if record.payload is not None:
        return {**described, "payload": {"base64": base64.b64encode(record.payload).decode()}}
    return {
        **described,
        "features": {key: _plain(values) for key, values in record.features.items()},
        "sequences": {key: _plain(steps) for key, steps in record.sequences.items()},
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    # JSON has no numbers for these.
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
