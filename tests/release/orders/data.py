"""The records of the stored orders. Not one byte of them may change.

A state holds hashes of its files, so they are encoded here by hand: no library promises the same
bytes in its next version.
"""

import hashlib
import os
import struct
import zlib
from pathlib import Path

from tests.data import frame

# A pickle holds the files' times.
TIME = 1_700_000_000


def chance(*parts):
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "little")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def example(**features):
    def listed(values):
        if isinstance(values[0], bytes):
            return field(1, b"".join(field(1, value) for value in values))
        return field(3, field(1, b"".join(map(varint, values))))

    entries = (field(1, key.encode()) + field(2, listed(own)) for key, own in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def gzipped(data):
    """In stored blocks, which are the same without any compressor."""
    parts = [b"\x1f\x8b\x08\0\0\0\0\0\0\xff"]
    for start in range(0, len(data), 5000):
        block = data[start : start + 5000]
        parts += [struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block]
    return b"".join([*parts, b"\x01\0\0\xff\xff", struct.pack("<II", zlib.crc32(data), len(data))])


def document(n, **more):
    return example(id=[n], tokens=[16 * n + at for at in range(1 + chance(n) % 11)], **more)


def heavy(n):
    """The first record looks like a sample of large ones, so bytes decide the default window."""
    return document(n) if n % 100_000 else document(n, padding=[bytes(1_100_000)])


def episode(n):
    frames = [b"%d.%d" % (n, at) + bytes(1500) for at in range(1 + chance(n) % 6)]
    return example(id=[n], frames=frames)


def uneven(files, most):
    """One file is empty, and one has a single record."""
    counts = [most // 4 + chance(files, n) % (most - most // 4) for n in range(files - 2)]
    return [counts[0], 0, *counts[1:], 1]


# The records in each file, what makes a record of its id, and what becomes of a file's bytes.
DATASETS = {
    "web": (uneven(30, 300), document, bytes),
    "code": (uneven(9, 300), document, bytes),
    "tiny": ([37], document, bytes),
    "gzip": (uneven(40, 120), document, gzipped),
    "heavy": ([900, 700], heavy, gzipped),
    "episodes": (uneven(8, 70), episode, bytes),
    # More than two of the longest default windows.
    "long": ([40_000, 9, 30_000], lambda n: example(id=[n]), bytes),
}


def lay_out(folder):
    """Writes the files, and returns a hash of them."""
    whole = hashlib.sha256()
    for number, (name, (counts, make, finish)) in enumerate(DATASETS.items()):
        first = 100_000 * number
        for index, count in enumerate(counts):
            content = finish(b"".join(frame(make(n)) for n in range(first, first + count)))
            path = Path(folder, f"{name}-{index:03}")
            path.write_bytes(content)
            os.utime(path, (TIME, TIME))
            whole.update(content)
            first += count
    return whole.hexdigest()
