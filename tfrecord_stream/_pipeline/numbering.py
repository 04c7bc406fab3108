"""`record_key`: gives each parsed record its number in file order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from .._core.arrays import Ints
from .._core.errors import ConfigError, Fault, FeatureError, RowFaults
from .._storage.index.catalog import Catalog
from .tables.base import Table
from .tables.columns import Columns
from .tables.records import Records

# It takes parsed records and their origins.
Number: TypeAlias = Callable[[Table, Ints], Table]
_RENAME = "Choose another name"


def require_room_for(key: str, selection: Iterable[str] | None) -> None:
    if selection == "raw":
        raise ConfigError(
            'record_key adds a feature, and with features="raw" a record is only bytes',
            remedy="Leave out one of the two",
        )
    if selection and key in selection:
        raise ConfigError(f"record_key={key!r} is one of the stream's features", remedy=_RENAME)


def numbered(key: str, catalog: Catalog, table: Table, origins: Ints) -> Table:
    assert catalog.record_bounds is not None
    files = origins[:, 0]
    numbers = catalog.record_bounds[files] + origins[:, 1] - catalog.margins[files, 0]
    if isinstance(table, Columns):
        return table.with_column(key, numbers)
    records = table.held()
    for row in (row for row, record in enumerate(records) if key in record):
        cause = f"record_key={key!r} is one of its features"
        raise RowFaults({row: Fault(FeatureError, cause, _RENAME, skippable=False)})
    return Records([{**record, key: n} for record, n in zip(records, numbers, strict=True)])
