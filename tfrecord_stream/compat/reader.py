"""Generators of records, which need no torch. None touches a file before its first item.

The functions share these arguments:

    index_path: An index of the file, or None. With one and no `shard`, reading starts at a random
        record and wraps round.
    description: The features to give: a list of names, or a dict of name to "byte", "float" or
        "int", which is checked. None or an empty one gives all.
    shard: (number, count), to read one of `count` disjoint parts.
    compression_type: "gzip" or "zlib", which is checked, or None to detect it.
    seed: Fixes the order, where it is random.
    bytes_as: With "array", a byte string comes as an array of uint8.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from .._core.checks import whole_number
from .._pipeline.options import ReaderId
from .._storage.discovery.listing import Path
from . import example_pb2, iterator_utils
from ._decoding import ExampleDecoder, decode_payloads
from ._description import BytesAs, Described
from ._errors import ShardError
from ._job import Decoder, Job, Split, seed_or_random, splits_of
from ._messages import extract_feature_dict, process_feature

__all__ = [
    "example_loader",
    "example_pb2",
    "extract_feature_dict",
    "iterator_utils",
    "multi_tfrecord_loader",
    "process_feature",
    "sequence_loader",
    "tfrecord_iterator",
    "tfrecord_loader",
]

_Shard = tuple[int, int] | None


def tfrecord_iterator(
    data_path: Path,
    index_path: Path | None = None,
    shard: _Shard = None,
    compression_type: str | None = None,
    *,
    seed: int | None = None,
) -> Iterator[memoryview]:
    """Yields the payload of each record, unparsed. A view stays valid after the next is read."""
    yield from _read(Split(data_path, index_path), decode_payloads, shard, compression_type, seed)


def example_loader(
    data_path: Path,
    index_path: Path | None,
    description: Described = None,
    shard: _Shard = None,
    compression_type: str | None = None,
    *,
    seed: int | None = None,
    bytes_as: BytesAs = "bytes",
) -> Iterator[dict[str, Any]]:
    """Yields a dict for each Example: 1-D arrays, and `bytes` for a single byte string."""
    decode = ExampleDecoder(description, None, bytes_as)
    yield from _read(Split(data_path, index_path), decode, shard, compression_type, seed)


def sequence_loader(
    data_path: Path,
    index_path: Path | None,
    context_description: Described = None,
    features_description: Described = None,
    shard: _Shard = None,
    compression_type: str | None = None,
    *,
    seed: int | None = None,
    bytes_as: BytesAs = "bytes",
) -> Iterator[tuple[dict[str, Any], dict[str, list[Any]]]]:
    """Yields two dicts for each SequenceExample: its context, and the steps of each list."""
    lists = () if features_description is None else features_description
    decode = ExampleDecoder(context_description, lists, bytes_as)
    yield from _read(Split(data_path, index_path), decode, shard, compression_type, seed)


def tfrecord_loader(
    data_path: Path,
    index_path: Path | None,
    description: Described = None,
    shard: _Shard = None,
    sequence_description: Described = None,
    compression_type: str | None = None,
    *,
    seed: int | None = None,
    bytes_as: BytesAs = "bytes",
) -> Iterator[Any]:
    """`example_loader`, or `sequence_loader` if `sequence_description` is anything but None."""
    decode = ExampleDecoder(description, sequence_description, bytes_as)
    yield from _read(Split(data_path, index_path), decode, shard, compression_type, seed)


def multi_tfrecord_loader(
    data_pattern: Path,
    index_pattern: Path | None,
    splits: Mapping[Any, float],
    description: Described = None,
    sequence_description: Described = None,
    compression_type: str | None = None,
    infinite: bool = True,
    shard: _Shard = None,
    *,
    seed: int | None = None,
    bytes_as: BytesAs = "bytes",
) -> Iterator[Any]:
    """Mixes the records of several files, as `tfrecord_loader` gives them.

    Each key of `splits` fills the `{}` of the patterns, and its value is that file's ratio. If
    `infinite`, a file that ends starts again. A `shard` takes its part of every file.
    """
    files = splits_of(data_pattern, index_pattern, splits)
    decode = ExampleDecoder(description, sequence_description, bytes_as)
    if shard is None:
        yield from Job(files, decode, compression_type, seed_or_random(seed), infinite).records()
        return
    # Shards share no seed, so each one's records must follow from the files alone.
    parts = [
        functools.partial(_read, file, decode, shard, compression_type, seed) for file in files
    ]
    ratios = [file.weight for file in files]
    yield from iterator_utils.sample_iterators(parts, ratios, infinite, seed=seed)


def _read(
    file: Split, decode: Decoder, shard: _Shard, compression_type: str | None, seed: int | None
) -> Iterator[Any]:
    job = Job([file], decode, compression_type, seed_or_random(seed))
    if shard is None:
        return job.records()
    part, parts = shard
    part, parts = whole_number("shard[0]", part, 0), whole_number("shard[1]", parts, 1)
    if part >= parts:
        raise ShardError(f"shard is {shard}, but its first number must be below its second.")
    if file.index_path is None:
        return job.records(ReaderId(worker=part, workers=parts))
    return job.stretch(part, parts)
