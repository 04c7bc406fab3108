"""The files that describe data: manifests, schemas, and those of TFDS."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from ..._core.errors import TFRecordError
from ..io.names import shown

_T = TypeVar("_T")
# What reading and walking a JSON document raises if it is malformed, too deep or of another form.
BAD_DOCUMENT = (
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
    msgspec.DecodeError,
)


def require_version(found: object, known: int, path: str, kind: type[TFRecordError]) -> None:
    if found != known:
        raise kind(
            f"{shown(path)} has version {found}, and this release reads version {known}",
            remedy="Upgrade tfrecord-stream",
            path=shown(path),
        )


def convert_entries(entries: Mapping[str, Any], kind: type[_T]) -> dict[str, _T]:
    """One by one, because msgspec's errors leave out the keys of a dict."""
    converted = {}
    for name, fields in entries.items():
        try:
            converted[name] = msgspec.convert(fields, kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"the entry of {name!r}: {error}") from None
    return converted
