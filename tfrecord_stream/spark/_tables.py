"""`CREATE TABLE ... USING`.

Spark shows a Python source a table's path and options only when it creates the table. All that a
later query gets is the schema, so they travel in the metadata of its columns.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pyspark.sql.types import StructField, StructType

from .._core.errors import ConfigError
from .._storage.io.credentials import public_options, without_secrets
from .._storage.io.names import is_local

_KEY = "tfrecord_stream.options"
_USE_VIEW = "use CREATE TEMPORARY VIEW ... USING tfrecord_stream"


def is_new_table(given: Mapping[str, str]) -> bool:
    return "provider" in given


def table_options(given: Mapping[str, str]) -> dict[str, str]:
    """The user's own, without the owner, the comment and the other properties."""
    own = {key.removeprefix("option."): given[key] for key in given if key.startswith("option.")}
    if "path" not in given:
        raise ConfigError("The table has no path", remedy="Add OPTIONS (path 'FOLDER')")
    # Spark has decoded it, and a path that starts with file: would be decoded again.
    path = given["path"].replace("%", "%25") if given["path"].startswith("file:") else given["path"]
    return {**own, "path": path}


def with_options(schema: Any, options: Mapping[str, str]) -> Any:
    """Metadata follows a column into every file that is made from it, so it holds no secret."""
    secrets = list(public_options(json.loads(options.get("storage_options") or "{}"))[1])
    secrets += [key for key in ("path", "index") if _has_secret(options.get(key, ""))]
    if secrets:
        raise ConfigError(
            f"A table cannot keep a secret, as {secrets[0]!r} is",
            remedy=("Leave the credentials to the environment", _USE_VIEW),
        )
    metadata = {_KEY: json.dumps(options)}
    return StructType([StructField(each.name, each.dataType, True, metadata) for each in schema])


def options_in(schema: Any) -> dict[str, str]:
    """For a scan that names no path."""
    for field in schema:
        if _KEY in field.metadata:
            return dict(json.loads(field.metadata[_KEY]))
    raise ConfigError(
        "No path is named. Spark passes none for a table that was created with a list of columns",
        remedy=("Pass one to load()", "create the table without that list", _USE_VIEW),
    )


def _has_secret(url: str) -> bool:
    return not is_local(url) and without_secrets(url) != url
