"""Compiles paths in a protobuf message into the tables of the native walker, which has no twin."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from numpy.typing import NDArray

from .._core.arrays import Ints
from . import BACKEND_VARIABLE, INSTALL_REMEDY, backend, codec
from .ids import Ids
from .interface import Buffer
from .paths import Hop, is_map, is_repeated

_DTYPES = {
    FieldDescriptor.CPPTYPE_INT32: "int32",
    FieldDescriptor.CPPTYPE_INT64: "int64",
    FieldDescriptor.CPPTYPE_UINT32: "uint32",
    FieldDescriptor.CPPTYPE_UINT64: "uint64",
    FieldDescriptor.CPPTYPE_DOUBLE: "float64",
    FieldDescriptor.CPPTYPE_FLOAT: "float32",
    FieldDescriptor.CPPTYPE_BOOL: "bool",
    FieldDescriptor.CPPTYPE_ENUM: "int32",
}


class Role(enum.IntEnum):
    """cpp/walker.h explains these, and the fields of `Target` and `Field`."""

    VALUES, INSIDE, ENTRY, ENTRIES = range(4)


class Cause(enum.IntEnum):
    FRAME, MALFORMED, WIRE_TYPE, TOO_DEEP, OTHER_MESSAGE = range(5)


class Target(NamedTuple):
    role: Role
    place: int
    key: bytes = b""


class Field(NamedTuple):
    number: int
    type: int
    is_repeated: bool
    oneof: int
    known: list[int]
    targets: list[Target]


class Leaf(NamedTuple):
    """A column of the walker. It gives the bytes of its numbers, or strings as the parser does."""

    # None for strings and messages.
    dtype: np.dtype[Any] | None
    default: bytes = b""
    # Then it gives the bytes of int64 ids, and the places of the strings that have none.
    ids: Ids | None = None
    # Then it gives its strings as frames, with their bounds.
    is_framed: bool = False


class Walker(Protocol):
    def walk(
        self, buffers: list[Buffer], table: Ints, /
    ) -> tuple[list[Any], list[Ints], list[Ints], list[tuple[int, int, int, int]]]:
        """The leaves, the bounds of each leaf and of each node, and the faults.

        A fault is a row, a `Cause`, a node and a field's number.
        """


class _Native(Protocol):
    def Walker(self, nodes: Sequence[Sequence[Field]], leaves: Sequence[Leaf], /) -> Walker: ...

    def frame(self, payloads: list[bytes], /) -> tuple[NDArray[np.uint8], Ints]:
        """Their frames, and the bounds of those."""


def native(needed_by: str) -> _Native:
    if backend() != "native":
        raise ImportError(
            f"{needed_by} needs tfrecord_stream's native reader. {INSTALL_REMEDY}, and do not set "
            f"{BACKEND_VARIABLE}=python."
        )
    module: Any = codec()
    return module  # type: ignore[no-any-return]


def dtype_of(described: FieldDescriptor) -> np.dtype[Any] | None:
    return np.dtype(_DTYPES[described.cpp_type]) if described.cpp_type in _DTYPES else None


@dataclass
class _Node:
    message: Descriptor
    # The path to it, for messages.
    path: str
    targets: dict[int, list[Target]] = field(default_factory=dict)


class Tables:
    """Paths that start alike share their nodes."""

    def __init__(self, message: Descriptor) -> None:
        self.nodes, self.leaves = [_Node(message, "")], list[Leaf]()

    def add(self, hops: Sequence[Hop], leaf: Leaf) -> list[int]:
        """Makes the path end in a new leaf. Gives the nodes on the way that are repeated."""
        node, repeated = self.nodes[0], []
        for hop in hops[:-1]:
            described, key = hop.field, b""
            role = Role.ENTRIES if is_map(described) else Role.INSIDE
            if hop.key is not None:
                dtype = dtype_of(described.message_type.fields_by_name["key"])
                role, key = Role.ENTRY, np.array(hop.key, dtype).tobytes() if dtype else hop.key
            targets = node.targets.setdefault(described.number, [])
            target = next((each for each in targets if (each.role, each.key) == (role, key)), None)
            if target is None:
                targets.append(target := Target(role, len(self.nodes), key))
                self.nodes.append(_Node(described.message_type, hop.path))
            repeated += [target.place] * (is_repeated(described) and role != Role.ENTRY)
            node = self.nodes[target.place]
        last = Target(Role.VALUES, len(self.leaves))
        node.targets.setdefault(hops[-1].field.number, []).append(last)
        self.leaves.append(leaf)
        return repeated

    def walker(self) -> Walker:
        nodes = [[_field(each, node) for each in node.message.fields] for node in self.nodes]
        return native("message=").Walker(nodes, self.leaves)


def _field(described: Any, node: _Node) -> Field:
    oneof, values = described.containing_oneof, described.enum_type
    # Before editions, protobuf had no `is_closed`.
    is_closed = values and getattr(
        values, "is_closed", getattr(values.file, "syntax", "") == "proto2"
    )
    return Field(
        described.number,
        described.type,
        is_repeated(described),
        oneof.index if oneof and len(oneof.fields) > 1 else -1,
        [each.number for each in values.values] if is_closed else [],
        node.targets.get(described.number, []),
    )
