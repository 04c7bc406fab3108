"""Spark's options, which are all strings."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from .._core.errors import ConfigError
from .._storage.io.filesystem import FileSystem


class Options:
    def __init__(self, given: Mapping[str, str], action: str, known: Sequence[str]) -> None:
        """`given` has its keys in lower case."""
        self._given, known = dict(given), sorted([*known, "storage_options"])
        self._is_write = action == "Writing"
        taken = {*map(str.lower, known), "path", "paths"}
        # Spark's own start with two underscores.
        if unknown := [key for key in given if key not in taken and not key.startswith("__")]:
            raise ConfigError(
                f"{action} the format tfrecord_stream has no option {unknown[0]!r}",
                remedy=f"Use some of: {', '.join(known)}",
            )

    def text(self, name: str) -> str | None:
        return self._given.get(name.lower())

    def number(self, name: str, least: int = 1) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not text.isdecimal() or int(text) < least:
            remedy = f"Pass a whole number, {least} or more"
            raise ConfigError(f"The option {name} is {text!r}", remedy=remedy)
        return int(text)

    def flag(self, name: str) -> bool:
        if (text := self._given.get(name, "false").lower()) not in ("true", "false"):
            raise ConfigError(f"The option {name} is {text!r}", remedy="Pass True or False")
        return text == "true"

    def choice(self, name: str, choices: Sequence[str]) -> str | None:
        if (text := self.text(name)) is not None and text.lower() not in choices:
            raise ConfigError(
                f"The option {name} is {text!r}", remedy=f"Pass {' or '.join(choices)}"
            )
        return text and text.lower()

    def paths(self) -> list[str]:
        paths = [*filter(None, [self.text("path")]), *json.loads(self.text("paths") or "[]")]
        if not paths:
            raise ConfigError(
                "No path is named. Spark passes none for an INSERT into a table, or for AS SELECT"
                if self._is_write
                else "No path is named",
                remedy=f"Pass one to {'save' if self._is_write else 'load'}()",
            )
        return paths

    def filesystem(self) -> FileSystem:
        try:
            return FileSystem({**json.loads(self.text("storage_options") or "{}")})
        except (ValueError, TypeError):
            raise ConfigError(
                "The option storage_options is no JSON object",
                remedy='Pass one such as json.dumps({"anon": True})',
            ) from None
