"""Builds protobuf messages byte by byte, in layouts that no library would write."""

import struct
from itertools import pairwise

import numpy as np

from tests.data import frame

KINDS = {"byte": 1, "float": 2, "int": 3}


def varint(value):
    value &= (1 << 64) - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def tag(number, wire_type):
    return varint(number << 3 | wire_type)


def field(number, *parts):
    body = b"".join(parts)
    return tag(number, 2) + varint(len(body)) + body


def packed(*values):
    return field(1, *map(varint, values))


def unpacked(*values):
    return b"".join(tag(1, 0) + varint(value) for value in values)


def floats(*values):
    return field(1, struct.pack(f"<{len(values)}f", *values))


def entry(key, *value):
    return field(1, field(1, key), field(2, *value))


def framed(payloads):
    """The arguments that the codec takes."""
    frames = [frame(payload) for payload in payloads]
    return frames, np.array([(n, 0, len(each)) for n, each in enumerate(frames)]).reshape(-1, 3)


def comparable(value):
    """Arrays become bytes, so that NaNs compare and dtypes count. Joined strings become lists."""
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.tobytes()
    if isinstance(value, tuple) and getattr(value[0], "dtype", None) == np.uint8 and not value[2:]:
        return [value[0][start:stop].tobytes() for start, stop in pairwise(value[1])]
    if isinstance(value, dict):
        return [(key, comparable(each)) for key, each in value.items()]
    return list(map(comparable, value)) if isinstance(value, list | tuple) else value


class RandomExamples:
    """Valid Examples. `quirks` is the chance of an unusual but legal layout at each point."""

    def __init__(self, rng, types, quirks):
        self.rng, self.types, self.quirks = rng, types, quirks
        self.shuffles = rng.random() < 0.3

    def quirk(self):
        return self.rng.random() < self.quirks

    def unknown(self, depth=0):
        if not self.quirk():
            return b""
        number = self.rng.choice([4, 15, 16, 1000, (1 << 29) - 1])
        inner = self.unknown(depth + 1) if depth < 3 else b""
        return self.rng.choice(
            [
                tag(number, 0) + varint(self.integer()),
                tag(number, 1) + self.rng.randbytes(8),
                field(number, self.rng.randbytes(self.rng.randrange(5))),
                tag(number, 3) + inner + tag(number, 4),
                tag(self.rng.choice([number, 2, 3]), 5) + self.rng.randbytes(4),
            ]
        )

    def integer(self, bits=64):
        return self.rng.getrandbits(self.rng.randint(1, bits))

    def values(self, kind, count):
        if self.quirk() and count > 1:
            return self.values(kind, 1) + self.unknown() + self.values(kind, count - 1)
        if kind == "byte":
            sizes = [self.rng.choice([0, 1, 9, 200, 3000]) for _ in range(count)]
            return b"".join(field(1, self.rng.randbytes(size)) for size in sizes)
        if kind == "int":
            bits = self.rng.choice([7, 16, 28, 30, 64])
            return (unpacked if self.quirk() else packed)(
                *(self.integer(bits) for _ in range(count))
            )
        if self.quirk():
            return b"".join(tag(1, 5) + self.rng.randbytes(4) for _ in range(count))
        return field(1, self.rng.randbytes(4 * count))

    def feature(self, kind, count):
        if self.quirk():
            return self.unknown()
        earlier = self.feature(self.rng.choice(list(KINDS)), 1) if self.quirk() else b""
        count = self.rng.choice([0, 1, 2, 70]) if self.quirk() else count
        return earlier + self.unknown() + field(KINDS[kind], self.values(kind, count))

    def entry(self, key, value):
        parts = [field(1, key.encode()), field(2, value), self.unknown()]
        if self.quirk():
            parts.append(self.rng.choice([field(2, value), field(1, key.encode())]))
        if self.quirk():
            self.rng.shuffle(parts)
        return field(1, *parts) + self.unknown()

    def __call__(self):
        keys = [key for key in self.types if not self.quirk()]
        keys += [key for key in self.types if self.quirk()]
        if self.shuffles or self.quirk():
            self.rng.shuffle(keys)
        maps = {False: [], True: []}
        for key in keys:
            kind, count, is_list = self.types[key]
            value = self.feature(kind, count)
            if is_list:
                steps = range(self.rng.randrange(4))
                value = b"".join(
                    field(1, self.feature(kind, count)) + self.unknown() for _ in steps
                )
            maps[is_list].append(self.entry(key, value))
        cut = self.rng.randrange(len(keys) + 1) if self.quirk() else 0
        start = field(1, *maps[False][:cut]) if cut else b""
        return (
            start
            + self.unknown()
            + field(1, *maps[False][cut:])
            + (field(2, *maps[True]) if maps[True] or self.quirk() else b"")
        )


def mutate(rng, payload):
    data = bytearray(payload or b"\0")
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(5):
            case 0:
                data[at : at + 1] = bytes([rng.randrange(256)])
            case 1:
                data[at : at + 1] = bytes([rng.choice([0, 1, 0x0A, 0x0B, 0x0C, 0x12, 0x80, 0xFF])])
            case 2:
                data[at : at + 1] = bytes(
                    [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
                )
            case 3:
                del data[at : at + rng.choice([1, 1000])]
            case 4:
                data[at:at] = rng.randbytes(1)
    return bytes(data)
