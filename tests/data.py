"""Makes test files with protobuf and crc32c alone, so that no test trusts the package's writer."""

import gzip
import os
import struct
import zlib
from pathlib import Path

import crc32c

from tfrecord_stream._codec import example_pb2

ID = {"id": "int"}
COMPRESSORS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zlib": zlib.compress,
}


def checksum(data):
    crc = crc32c.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def frame(payload):
    return header(len(payload)) + payload + checksum(payload)


def feature(values):
    """None has no kind. A type, such as `int`, is the empty list of that type."""
    message = example_pb2.Feature()
    if values is None:
        return message
    listed = [] if isinstance(values, type) else values if isinstance(values, list) else [values]
    kind = values if isinstance(values, type) else type(listed[0])
    target = {int: message.int64_list, float: message.float_list, bytes: message.bytes_list}[kind]
    target.SetInParent()
    target.value.extend(listed)
    return message


def example(features, lists=None):
    message = example_pb2.SequenceExample()
    for key, values in features.items():
        message.context.feature[key].CopyFrom(feature(values))
    for key, steps in (lists or {}).items():
        message.feature_lists.feature_list[key].feature.extend(map(feature, steps))
    return message.SerializeToString(deterministic=True)


def write(path, records, compression="none"):
    """Each record is a payload, or a dict of features."""
    payloads = (each if isinstance(each, bytes) else example(each) for each in records)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(COMPRESSORS[compression](b"".join(map(frame, payloads))))
    return str(path).replace(os.sep, "/")


def shards(folder, counts, compression="none", *, name="part", first=0, padding=0):
    """Files whose records have consecutive ids."""
    paths, extra = [], {"padding": bytes(padding)} if padding else {}
    for index, count in enumerate(counts):
        records = ({"id": n, **extra} for n in range(first, first + count))
        paths.append(write(Path(folder) / f"{name}-{index:05}", records, compression))
        first += count
    return paths


def batches(items):
    """The ids in each item, whether it is a record or a batch."""
    return [item["id"].reshape(-1).tolist() for item in items]


def ids(items):
    return [each for batch in batches(items) for each in batch]


def flip(path, offset, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1 << bit
    Path(path).write_bytes(data)


def mixture(folder, compression="none"):
    """Two weighted sources of uneven shards, one of them empty, with the ids 0 to 82."""
    first = shards(folder, [23, 0, 1, 30], compression, name="a")
    return {tuple(first): 3, tuple(shards(folder, [9, 20], compression, name="b", first=54)): 1}
