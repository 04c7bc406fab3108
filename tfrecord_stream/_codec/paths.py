"""Follows a path such as `tracks.states.x` or `counts["cat"]` through a message's descriptor."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from .._core.errors import ConfigError

# As in the protobuf library, and in cpp/wire.h.
MOST_DEPTH = 100
_PART = re.compile(
    r"""(\w+)(?:\[("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\]]*)\])?(?:\.(?=.)|$)""", re.S
)
# The fields of an Example itself, as opposed to the names of its features.
_OWN_FIELDS = re.compile(r"(features|context)\.feature[\[.]|feature_lists\.feature_list[\[.]")
_KEY_TYPES: dict[int, Any] = {
    FieldDescriptor.CPPTYPE_INT32: np.int32,
    FieldDescriptor.CPPTYPE_INT64: np.int64,
    FieldDescriptor.CPPTYPE_UINT32: np.uint32,
    FieldDescriptor.CPPTYPE_UINT64: np.uint64,
}


class Hop(NamedTuple):
    field: Any
    # The path up to here.
    path: str
    # That of one entry of a map. The next hop is then the entry's value.
    key: Any = None


class Route(NamedTuple):
    hops: list[Hop]
    # If they lead to an Example, the name of a feature in it.
    feature: str | None = None


def descriptor_of(message: Any) -> Descriptor:
    described = getattr(message, "DESCRIPTOR", message)
    if not hasattr(described, "fields_by_name"):
        raise TypeError(
            f"message must be a protobuf message's generated class, or its Descriptor, not "
            f"{message!r}."
        )
    return described  # type: ignore[no-any-return]


def is_repeated(field: Any) -> bool:
    """protobuf 7 has no `label`, and 5 has no `is_repeated`."""
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_example(message: Any) -> bool:
    """Whichever package has declared it."""
    first = message.fields_by_number.get(1)
    features = first and first.message_type and first.message_type.fields_by_name.get("feature")
    return message.name in ("Example", "SequenceExample") and bool(features) and is_map(features)


def route_of(root: Descriptor, path: str) -> Route:
    hops, at = list[Hop](), 0
    message: Any = root
    while True:
        before = path[: max(0, at - 1)]
        if message is None:
            raise _refusal(path, f"{before!r} is no message, so it has no fields", "End it there")
        if is_example(message) and not _OWN_FIELDS.match(path, at):
            return Route(hops, path[at:])
        part = _PART.match(path, at)
        if not part or part[1] not in message.fields_by_name:
            name, names = part[1] if part else path[at:], ", ".join(message.fields_by_name)
            owner = f"{before!r}, a {message.name}," if before else message.name
            raise _refusal(path, f"{owner} has no field {name!r}", f"Use one of these: {names}")
        field, at = message.fields_by_name[part[1]], part.end()
        here = path[: part.end(1) if part[2] is None else part.end(2) + 1]
        if part[2] is not None:
            hops.append(Hop(field, here, _key(field, part[2], path)))
            field = field.message_type.fields_by_name["value"]
        hops.append(Hop(field, here))
        if len(hops) > MOST_DEPTH:
            raise _refusal(path, f"it is over {MOST_DEPTH} fields long", "Use tfs.parse on a part")
        if at < len(path):
            message = field.message_type
        elif is_map(field):
            remedy = f"Name an entry, as in {here}[KEY], or read {here}.key and {here}.value"
            raise _refusal(path, "it ends at a map", remedy)
        else:
            return Route(hops)


def _key(field: Any, text: str, path: str) -> Any:
    if not is_map(field):
        remedy = "Leave out the brackets. Index a repeated field's rows in the batch"
        raise _refusal(path, f"{field.name!r} is no map", remedy)
    kind = field.message_type.fields_by_name["key"].cpp_type
    try:
        key = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        key = None
    if kind in _KEY_TYPES:
        limits = np.iinfo(_KEY_TYPES[kind])
        if type(key) is int and limits.min <= key <= limits.max:
            return key
        wanted = f"a number that {limits.dtype} holds"
    elif kind == FieldDescriptor.CPPTYPE_BOOL:
        if type(key) is bool:
            return key
        wanted = "True or False"
    elif type(key) is str:
        return key.encode()
    else:
        wanted = "a string in quotes"
    raise _refusal(path, f"{text} is no key of {field.name!r}", f"Write {wanted}")


def _refusal(path: str, cause: str, remedy: str) -> ConfigError:
    return ConfigError(f"The path {path!r} cannot be read: {cause}", remedy=remedy)
