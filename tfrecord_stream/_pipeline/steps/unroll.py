"""`unroll`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..._codec.inference import describe_keys
from ..._core.arrays import Ints, bounds_of, ranges
from ..._core.checks import Names, names_in, one_of
from ..._core.errors import Fault, FeatureError, Remedy, RowFaults
from ..._core.features import Feature
from ..._core.ragged import as_variable, depth_of, join_rows
from .. import columns
from ..misfit import Blame, Path, of_rows
from ..references import STEP_BYTES, can_refer
from ..rows import Rows, no_rows
from ..tables.columns import Columns
from ..tables.records import Records
from ..tables.view import View, join_tables
from .base import Context, Step, children_of
from .episodes import Episodes, flattened

# For sizing buffers, before any episode has been read.
_FEW_STEPS = 16
# The features of the group, each with the key of its offsets.
_Members = dict[Path, str | None]


@dataclass(frozen=True)
class Unroll(Step):
    kind = "unroll"
    changes_count = makes_rows = gives_types = True
    group: tuple[str, ...]
    offsets: tuple[tuple[str, tuple[int, ...]], ...]
    edges: Literal["repeat", "drop"] = "repeat"

    @classmethod
    def of(cls, group: Names, offsets: Mapping[str, Iterable[int]] | None, edges: str) -> Unroll:
        names = tuple(name.rstrip("/") for name in names_in("group", group))
        if not names or not all(names):
            raise ValueError(f'group must be a prefix such as "steps", or names, not {group!r}.')
        if not isinstance(offsets, Mapping | None):
            raise TypeError(
                f"offsets must be a dict of names to lists of numbers, not {offsets!r}."
            )
        checked = tuple(_checked_offsets(*each) for each in (offsets or {}).items())
        return cls(names, checked, one_of("edges", edges, "repeat", "drop"))

    def __str__(self) -> str:
        return f"unroll({self.group[0] if len(self.group) == 1 else list(self.group)!r})"

    @property
    def takes_records(self) -> bool:
        return True

    @property
    def margins(self) -> tuple[int, int]:
        """How many steps at the start and at the end of an episode give no row."""
        offsets = [0, *(n for _, own in self.offsets for n in own)]
        return (-min(offsets), max(offsets)) if self.edges == "drop" else (0, 0)

    def signature(self) -> str:
        """Beyond the margins, the offsets change what a row holds, and not which rows there are."""
        dropped = f", drop={self.margins}" if self.edges == "drop" else ""
        return f"unroll(group={self.group!r}{dropped})"

    def needs(self, features: Mapping[str, Feature]) -> Iterable[str]:
        """The smallest for each name or prefix. If one has none, the error lists them all."""
        names = sorted(features, key=lambda n: (features[n].type != "int", len(features[n].shape)))
        keys = (*self.group, *dict(self.offsets))
        members = [name for name in names if _closest(name, self.group)]
        found = [next((name for name in members if _closest(name, [key])), "") for key in keys]
        return found if all(found) else features

    def row_bytes(self, before: int) -> int:
        width = max((len(offsets) for _, offsets in self.offsets), default=1)
        return max(1, before * width // _FEW_STEPS)

    def held_bytes(self, given: Rows, made: Rows) -> int:
        tables = made.table.tables.values() if isinstance(made.table, View) else [made.table]
        plans = (table.values for table in tables if isinstance(table, Columns))
        return STEP_BYTES * len(made) + sum(
            columns.bytes_in(p.values, columns.SAMPLES) for p in plans
        )

    def apply(self, rows: Rows, context: Context) -> Rows:
        plans, blame = self._plans(rows, context), rows.table.blame
        counts = np.concatenate([np.diff(plan.bounds) for plan in plans])
        if not counts.any():
            return no_rows()
        episodes, sizes = np.repeat(np.arange(len(rows)), counts), list(map(len, plans))
        tables = [
            Columns(plan, np.arange(len(own)), of_rows(blame, own))
            for plan, own in zip(plans, np.split(episodes, bounds_of(sizes)[1:-1]), strict=True)
            if len(own)
        ]
        table = join_tables(tables, list(filter(None, sizes)))
        steps, numbers = children_of(rows, counts, table), ranges(0 * counts, counts)
        steps.origins = np.column_stack([steps.origins[:, :3], numbers])
        if not any(self.margins):
            return steps
        before, after = self.margins
        is_kept = (numbers >= before) & (numbers < np.repeat(counts, counts) - after)
        return steps.take(np.flatnonzero(is_kept)) if is_kept.any() else no_rows()

    def _plans(self, rows: Rows, context: Context) -> list[Episodes]:
        """One for all the rows, or one for each if a function may have made them differ."""
        if not rows.table.holds_records():
            values = flattened(rows.table.columns(context.tensors))
            members = self._members(values, len(rows), context)
            return [self._plan(values, members, rows.origins, context)]
        plans, faults, blame = [], {}, rows.table.blame
        members_of = functools.cache(lambda paths: self._members(paths, 1, context))
        for row, record in enumerate(rows.table.held()):
            try:
                flat = flattened(record) if isinstance(record, Mapping) else {}
                members = members_of(tuple(flat))
                values = self._as_columns(flat, members, context, of_rows(blame, [row]))
                plans.append(self._plan(values, members, rows.origins[row : row + 1], context))
            except RowFaults as failure:
                faults[row] = failure.faults[0]
        if faults:
            raise RowFaults(faults)
        return plans

    def _as_columns(
        self, flat: dict[Path, Any], members: _Members, context: Context, blame: Blame | None
    ) -> dict[Path, Any]:
        values = {}
        for path, value in flat.items():
            if path not in members:
                name = "/".join(map(str, path))
                values[path] = Records([{name: value}], blame).columns(context.tensors)[name]
                continue
            try:
                steps = as_variable(columns.to_numpy(value), max(1, depth_of(value)))
            except (TypeError, ValueError):
                raise _without_steps(path, 1, context) from None
            values[path] = join_rows([steps])
        return values

    def _members(self, paths: Iterable[Path], count: int, context: Context) -> _Members:
        names, keys = {path: "/".join(map(str, path)) for path in paths}, dict(self.offsets)
        members = {p: _closest(n, keys) for p, n in names.items() if _closest(n, self.group)}
        inside = [names[path] for path in members]
        for wanted, found, place in (self.group, names.values(), "row"), (keys, inside, "group"):
            for key in wanted:
                if not any(_closest(name, [key]) for name in found):
                    cause = (
                        f"{context.name} needs a feature that is named {key!r} or starts with "
                        f"{key + '/'!r}, and the {place} has {describe_keys(list(found))}"
                    )
                    remedy = "Correct the name, or add it to the stream's features"
                    raise RowFaults(dict.fromkeys(range(count), Fault(FeatureError, cause, remedy)))
        for name in {f"{key}_valid" for key in keys}.intersection(names.values()):
            cause = f"{context.name} makes the mask {name!r}, and the row has such a feature"
            raise RowFaults({0: Fault(FeatureError, cause, "Rename it in a map", skippable=False)})
        return members

    def _plan(
        self, values: dict[Path, Any], members: _Members, origins: Ints, context: Context
    ) -> Episodes:
        values, lengths = dict(values), {}
        for path in members:
            if not (flat := columns.flat_rows(values[path])):
                raise _without_steps(path, len(origins), context)
            # A list gets references, which the rows that it came from must not.
            values[path] = list(flat[0]) if isinstance(flat[0], list) else flat[0]
            lengths["/".join(path)] = np.diff(flat[1])
        bounds = bounds_of(_common_lengths(lengths, context))
        lists = [values[path] for path in members if isinstance(values[path], list)]
        _refer(lists, bounds, origins, context)
        return Episodes(values, members, dict(self.offsets), bounds, context.references)


def _checked_offsets(key: Any, given: Any) -> tuple[str, tuple[int, ...]]:
    offsets = np.asarray(list(given)).tolist() if isinstance(given, Iterable) else []
    are_whole = all(isinstance(n, int) and abs(n) < 1 << 62 for n in offsets)
    if not (isinstance(key, str) and offsets and are_whole):
        raise ValueError(
            f"offsets has {key!r}: {given!r}. Use a name or prefix, and a list of whole numbers "
            "such as [-1, 0] or range(8)."
        )
    return key.rstrip("/"), tuple(offsets)


def _closest(name: str, keys: Iterable[str]) -> str | None:
    """The longest key that is the name, or a prefix of it."""
    matches = (key for key in keys if name == key or name.startswith(f"{key}/"))
    return max(matches, key=len, default=None)


def _without_steps(path: Path, count: int, context: Context) -> RowFaults:
    cause = f"{context.name} needs a value for each step, and {'/'.join(path)!r} is no such list"
    remedy = "Give its Feature sequence=True or a shape such as (None,), or name another group"
    return RowFaults(dict.fromkeys(range(count), Fault(FeatureError, cause, remedy, False)))


def _common_lengths(lengths: dict[str, Ints], context: Context) -> Ints:
    names, table, faults = list(lengths), np.stack(list(lengths.values()), axis=1), {}
    for row in np.flatnonzero(np.ptp(table, axis=1)).tolist():
        short, long = table[row].argmin(), table[row].argmax()
        faults[row] = Fault(
            FeatureError,
            f"{context.name} finds no step {table[row, short]} in {names[short]!r}, which has "
            f"{table[row, short]:,} steps where {names[long]!r} has {table[row, long]:,}",
            ("Give them one length in a map before it", Remedy.SKIP),
        )
    if faults:
        raise RowFaults(faults)
    return table[:, 0]


def _refer(lists: list[list[Any]], bounds: Ints, origins: Ints, context: Context) -> None:
    """Swaps large strings, such as encoded frames, for their places in the files."""
    for row, origin in enumerate(origins if lists else ()):
        source, file = context.file_of(origin)
        if can_refer(source):
            own = slice(*bounds[row : row + 2])
            parts = [strings[own] for strings in lists]
            context.references.replace(parts, source.catalog.info(file), int(origin[2]))
            for strings, part in zip(lists, parts, strict=True):
                strings[own] = part
