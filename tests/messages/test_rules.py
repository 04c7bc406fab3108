"""Random schemas and random bytes that are valid for them, against the protobuf library."""

import random
import struct

import pytest
from google.protobuf.descriptor import FieldDescriptor as F
from google.protobuf.message import DecodeError

import tfrecord_stream as tfs
from tests.codec.wire import varint
from tests.messages.schemas import declare, listed

INTEGERS = ["int32", "int64", "uint32", "uint64", "sint32", "sint64"]
INTEGERS += ["fixed32", "fixed64", "sfixed32", "sfixed64"]
SCALARS = [*INTEGERS, "bool", "float", "double", "string", "bytes", "Open", "Closed"]
FIXED = {F.TYPE_FIXED32: "<I", F.TYPE_SFIXED32: "<I", F.TYPE_FIXED64: "<Q", F.TYPE_SFIXED64: "<Q"}
FIXED |= {F.TYPE_FLOAT: "<f", F.TYPE_DOUBLE: "<d"}
WORDS = ["", "a", "b.c", 'say "é"]']
DEFAULTS = {"bool": "true", "string": "text", "bytes": "raw", "Closed": "Closed_7", "float": "1.5"}
DEFAULTS |= {"double": "-0.1", "int32": "-3", "sint64": "-9", "uint64": str(2**64 - 1)}


def random_schema(rng):
    syntax, lines = rng.choice(["proto2", "proto3", "editions"]), []
    for name in "ABC":
        fields, numbers = [], rng.sample([*range(1, 20), 300, 2**28], rng.randint(1, 7))
        members = rng.choice([0, 2, 3])
        for place, number in enumerate(numbers):
            kind = rng.choice([rng.choice(SCALARS), rng.choice("ABC")])
            label, default = rng.choice(["", "", "repeated ", "map"]), ""
            label = "oneof.o " if place < members else label
            if label == "map":
                kind, label = f"map<{rng.choice([*INTEGERS, 'bool', *['string'] * 5])},{kind}>", ""
            elif kind in "ABC" and syntax != "proto3" and rng.random() < 0.3:
                kind = f"group<{kind}>"
            elif syntax != "proto3" and label != "repeated " and kind in DEFAULTS:
                default = f" [{DEFAULTS[kind]}]" * rng.randint(0, 1)
            fields.append(f"{label}{kind} f{number}={number}{default}")
        lines.append(f"{name}: {', '.join(fields)}")
    return declare("\n".join(lines), syntax, {"Open": [0, 1], "Closed": [0, 7, -2]})["A"]


def tagged(number, wire_type, body=b""):
    return varint(number << 3 | wire_type) + varint(len(body)) * (wire_type == 2) + body


def random_value(rng, field, depth, is_key=False):
    """Its wire type, and its bytes."""
    if field.message_type:
        return 2, random_message(rng, field.message_type, depth - 1)
    if field.cpp_type == F.CPPTYPE_STRING:
        return 2, rng.choice(WORDS).encode()
    bits = rng.choice(
        [0, 1, 2, 7, 2**64 - 2] if is_key or field.enum_type else [0, 1, 2**32, rng.getrandbits(64)]
    )
    if form := FIXED.get(field.type):
        size = struct.calcsize(form)
        value = rng.uniform(-9, 9) if form in ("<f", "<d") else bits % (1 << 8 * size)
        return 5 if size == 4 else 1, struct.pack(form, value)
    return 0, varint(bits)


def random_field(rng, field, depth):
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, value = field.message_type.fields
        parts = [tagged(1, *random_value(rng, key, depth, True)) for _ in range(rng.randint(0, 2))]
        count = rng.randint(0, 1 if value.enum_type else 2)
        parts += [tagged(2, *random_value(rng, value, depth)) for _ in range(count)]
        return tagged(field.number, 2, b"".join(rng.sample(parts, len(parts))))
    wire_type, body = random_value(rng, field, depth)
    if field.type == F.TYPE_GROUP:
        return tagged(field.number, 3, body) + tagged(field.number, 4)
    if field.is_repeated and wire_type != 2 and rng.random() < 0.5:
        values = (random_value(rng, field, depth)[1] for _ in range(rng.choice([0, 2, 40])))
        return tagged(field.number, 2, b"".join(values))
    return tagged(field.number, wire_type, body)


def random_message(rng, message, depth):
    """Fields come in any order and any number of times."""
    count = rng.choice([0, 3, 9]) if depth > 0 else 0
    parts = [random_field(rng, rng.choice(message.fields), depth) for _ in range(count)]
    unknown = [tagged(99, 0, b"\x05"), tagged(21, 2, b"\xff"), tagged(22, 5, b"four")]
    unknown.append(
        tagged(23, 3, tagged(1, 3) + tagged(2, 1, bytes(8)) + tagged(1, 4)) + tagged(23, 4)
    )
    parts += rng.sample(unknown, rng.randint(0, 2) * bool(parts))
    return b"".join(rng.sample(parts, len(parts)))


def random_path(rng, message, depth=3):
    """The path, and a function that gives its value in a message."""
    field = rng.choice(message.fields)
    name, is_map = field.name, field.message_type and field.message_type.GetOptions().map_entry
    last = field.message_type.fields[1] if is_map else field
    if last.message_type and depth and rng.random() < 0.85:
        rest, inner = random_path(rng, last.message_type, depth - 1)
        rest = f".{rest}"
    else:
        rest, inner = "", lambda value: value.encode() if isinstance(value, str) else value
    if not is_map:
        if field.is_repeated:
            return name + rest, lambda m: [inner(each) for each in getattr(m, name)]
        return name + rest, lambda m: inner(getattr(m, name))
    kind = field.message_type.fields[0].cpp_type
    key = rng.choice(WORDS) if kind == F.CPPTYPE_STRING else rng.choice([0, 1])
    key = bool(key) if kind == F.CPPTYPE_BOOL else key

    def entry(message):
        copied = type(message)()  # Looking up a key adds it.
        copied.CopyFrom(message)
        return inner(getattr(copied, name)[key])

    if rng.random() < 0.5:
        return f"{name}[{key!r}]{rest}", entry
    if rng.random() < 0.3:
        return f"{name}.key", lambda m: Unordered(
            k.encode() if isinstance(k, str) else k for k in getattr(m, name)
        )
    return f"{name}.value{rest}", lambda m: Unordered(map(inner, getattr(m, name).values()))


class Unordered(list):
    pass


def is_same(found, expected):
    if isinstance(expected, Unordered):
        left = list(found)
        for each in expected:
            if (
                place := next((n for n, own in enumerate(left) if is_same(own, each)), None)
            ) is None:
                return False
            del left[place]
        return not left
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(is_same, found, expected))
    if hasattr(expected, "DESCRIPTOR"):
        messages = (
            type(expected).FromString(found),
            type(expected).FromString(expected.SerializeToString()),
        )
        for each in messages:
            each.DiscardUnknownFields()
        return messages[0] == messages[1]
    return found == expected


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in range(0, 400, 50)], ids=str)
def test_every_path_has_the_values_that_protobuf_gives(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        message = random_schema(rng)
        payloads = [random_message(rng, message.DESCRIPTOR, 3) for _ in range(8)]
        paths = dict(random_path(rng, message.DESCRIPTOR) for _ in range(rng.choice([1, 12])))
        batch = tfs.parse(payloads, list(paths), message=message)
        for path, value_in in paths.items():
            expected = [value_in(message.FromString(each)) for each in payloads]
            assert is_same(listed(batch[path]), expected), (seed, path)


def test_damaged_bytes_raise_or_give_what_protobuf_gives():
    compared = 0
    for seed in range(1500):
        rng = random.Random(seed)
        message = random_schema(random.Random(seed // 10))
        payload = bytearray(random_message(rng, message.DESCRIPTOR, 2) or b"\x08")
        payload[rng.randrange(len(payload))] = rng.randrange(256)
        payload = bytes(payload[: rng.choice([None, rng.randrange(len(payload))])])
        paths = dict(random_path(rng, message.DESCRIPTOR) for _ in range(6))
        paths = {
            path: each
            for path, each in paths.items()
            if not any(s in path for s in ("[", ".key", ".value"))
        }
        try:
            batch, parsed = (
                tfs.parse([payload], list(paths), message=message),
                message.FromString(payload),
            )
        except (tfs.TFRecordError, DecodeError):
            continue
        for path, value_in in paths.items():
            found = listed(batch[path])
            assert "nan" in repr(found) or is_same(found, [value_in(parsed)]), (seed, path)
            compared += 1
    assert compared > 500


def test_elements_of_one_size_may_have_their_fields_in_other_places():
    text = """
        Line: repeated Point points=1
        Point: float x=1, fixed32 y=2, sint64 z=3 [7], bool on=4, double w=5,
            string tag=6, int32 n=7
    """
    line, rng = declare(text)["Line"], random.Random(0)
    fields, names = line.DESCRIPTOR.fields[0].message_type.fields, ["x", "y", "z", "on", "w"]

    def point():
        chosen = rng.choices(fields, k=rng.randint(0, 3))
        return tagged(1, 2, b"".join(tagged(f.number, *random_value(rng, f, 0)) for f in chosen))

    payloads = [b"".join(point() for _ in range(3000)) for _ in range(3)]
    found = tfs.parse(payloads, {name: f"points.{name}" for name in names}, message=line)
    for name in names:
        expected = [[getattr(p, name) for p in line.FromString(each).points] for each in payloads]
        assert listed(found[name]) == expected
