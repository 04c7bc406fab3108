"""Folders such as day=3, in whose names alone Hive and Spark keep the value of a column."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from urllib.parse import unquote

from ..io.names import source_type, split
from .paths import normalise

# By column. None stands for a null.
Values: TypeAlias = dict[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Those that Spark escapes, and three that Windows forbids.
_SPECIAL = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{[\]^<>|]""")
# 007 is a name, and would lose its zeros.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_name(column: str, value: str | None) -> str:
    """As in Spark, an empty string is a null."""
    return f"{_escaped(column)}={_escaped(value) if value else _NULL}"


def values_in(paths: Iterable[str], root: str = "") -> list[Values]:
    """For each file, what its folders below `root` say. Files of one folder share the dict."""
    known: dict[str, Values] = {}
    found, nothing = [], Values()
    for path in paths:
        if "=" not in path and "%3" not in path:  # A web server's links quote it.
            found.append(nothing)
            continue
        if (folder := split(path)[0]) not in known:
            names = source_type(path).unquoted(folder.removeprefix(root).split("/"))
            pairs = (map(_unescaped, each.split("=", 1)) for each in names if each.find("=") > 0)
            known[folder] = {name: None if text == _NULL else text for name, text in pairs}
        found.append(known[folder])
    return found


def columns_in(values: Iterable[Values]) -> list[str]:
    return list(dict.fromkeys(name for each in values for name in each))


def are_integers(column: str, values: Iterable[Values]) -> bool:
    texts = {each.get(column) for each in values}
    return all(text is None or _INTEGER.fullmatch(text) for text in texts)


def table_root(specs: Iterable[str | os.PathLike[str]], paths: Sequence[str]) -> str:
    """The folder that a table's columns start below: the one that was named, or holds the pattern.

    Those above it, such as runs/rate=0.1, are only where the table happens to lie.
    """
    folders: set[str] = set()
    for folder in {split(path)[0] for path in paths}:
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    named = set()
    for spec in specs:
        folder = normalise(spec).rstrip("/")
        while folder and folder not in folders:
            folder = folder.rpartition("/")[0]
        named.add(f"{folder}/")
    # commonpath would spoil a URL's two slashes.
    return os.path.commonprefix(list(named)).rpartition("/")[0]  # noqa: RUF071


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogateescape")
