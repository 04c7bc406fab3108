"""`--message`: shows records that hold a protobuf message of their own."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from .._codec.messages import dtype_of
from .._codec.paths import is_example, is_map, is_repeated

# Of a repeated field, and of the keys of a map.
_MOST_SHOWN, _MOST_KEYS = 3, 32
_EXAMPLE_TYPES = {"int64_list": "int64", "float_list": "float32", "bytes_list": "bytes"}


def _imported(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    module, _, name = text.partition(":")  # type: ignore[assignment]
    if not (module and name):
        raise click.BadParameter("Write MODULE:CLASS, as in scenario_pb2:Scenario.")
    sys.path.append(os.getcwd())  # Where protoc has most likely put it.
    try:
        found: Any = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError) as error:
        raise click.BadParameter(f"{error}. Install it, or run this in its folder.") from None
    if not hasattr(found, "FromString"):
        raise click.BadParameter(f"{text} is no class of protobuf messages.")
    return found


message_option = click.option(
    "--message",
    metavar="MODULE:CLASS",
    callback=_imported,
    help="The records' protobuf class, if they are no Examples.",
)


def parsed(message: Any, payload: bytes) -> Any:
    """None if it is no such message."""
    try:
        found = message.FromString(payload)
    except DecodeError:
        return None
    return found if found.ListFields() or not payload else None


class PathSurvey:
    """The paths that have a value in some messages."""

    def __init__(self, message: Any) -> None:
        self.message, self.records = message, 0
        self._present, self._kinds = Counter[str](), dict[str, tuple[str, int]]()
        self._keys: dict[str, set[Any]] = {}

    def add(self, record: Any) -> None:
        found: dict[str, tuple[str, int]] = {}
        self._visit(record, "", 0, found)
        self._present.update(found.keys())
        self._kinds |= found
        self.records += 1

    def paths(self) -> list[dict[str, Any]]:
        """A map with many keys is listed only as a whole, and one with few only by its keys."""
        many = tuple(f"{path}[" for path, keys in self._keys.items() if len(keys) > _MOST_KEYS)
        few = [path for path, keys in self._keys.items() if len(keys) <= _MOST_KEYS]
        return [
            {"path": path, "type": kind, "levels": levels, "present": self._present[path]}
            for path, (kind, levels) in self._kinds.items()
            if not path.startswith((*many, *(f"{each}." for each in few)))
        ]

    def features_block(self) -> str:
        lines = [f"    {each['path']!r}," for each in self.paths()]
        return "\n".join([f"message={self.message.DESCRIPTOR.name},", "features=[", *lines, "]"])

    def _visit(self, message: Any, start: str, levels: int, found: dict[str, Any]) -> None:
        if is_example(message.DESCRIPTOR):
            return found.update(_in_example(message, start, levels))
        for field, value in message.ListFields():
            if field.is_extension:
                continue
            path = start + field.name
            if not is_map(field):
                values = value if is_repeated(field) else [value]
                self._note(field, values, path, levels + is_repeated(field), found)
                continue
            key_field, value_field = field.message_type.fields
            keys = self._keys.setdefault(path, set())
            self._note(key_field, (), f"{path}.key", levels + 1, found)
            self._note(value_field, value.values(), f"{path}.value", levels + 1, found)
            for key in sorted(value):
                if len(keys) <= _MOST_KEYS:
                    keys.add(key)
                    entry = f"{path}[{json.dumps(key, ensure_ascii=False)}]"
                    self._note(value_field, [value[key]], entry, levels, found)

    def _note(self, field: Any, values: Any, path: str, levels: int, found: dict[str, Any]) -> None:
        if not field.message_type:
            found[path] = str(dtype_of(field) or "bytes"), levels
        for each in values if field.message_type else ():
            self._visit(each, f"{path}.", levels, found)


def _in_example(example: Any, start: str, levels: int) -> Iterator[tuple[str, tuple[str, int]]]:
    for field, part in example.ListFields():
        named = part.feature if field.number == 1 else part.feature_list
        for name, value in sorted(named.items()):
            for feature in [value] if field.number == 1 else value.feature[:1]:
                if kind := feature.WhichOneof("kind"):
                    yield start + name, (_EXAMPLE_TYPES[kind], levels + field.number)


def shortened(message: Any, show: Any, indent: str = "  ") -> Iterator[str]:
    """Its lines, with only the start of each repeated field. `show` gives a string's text."""
    for field, value in message.ListFields():
        if is_map(field):
            entry = field.message_type.fields_by_name["value"]
            items = [(f"{field.name}[{key!r}]", entry, value[key]) for key in sorted(value)]
        elif is_repeated(field):
            items = [(f"{field.name}[{n}]", field, v) for n, v in enumerate(value[:_MOST_SHOWN])]
        else:
            items = [(field.name, field, value)]
        most = _MOST_KEYS if is_map(field) else _MOST_SHOWN
        for name, own, each in items[:most]:
            if own.message_type:
                yield f"{indent}{name}"
                yield from shortened(each, show, indent + "  ")
            elif isinstance(each, str | bytes):
                yield f"{indent}{name}: {show(each.encode() if isinstance(each, str) else each)}"
            else:
                text_format.PrintFieldValue(own, each, out := text_format.TextWriter(True))
                yield f"{indent}{name}: {out.getvalue()}"
        if is_repeated(field) and len(value) > most:
            yield f"{indent}{field.name}: ... ({len(value):,} in all)"


def as_json(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True)
