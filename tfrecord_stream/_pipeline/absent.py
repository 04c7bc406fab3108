"""Warns of a variable-length feature that no record has, since it would only give empty rows."""

from __future__ import annotations

from collections.abc import Iterator

from .._codec import codec
from .._codec.inference import describe_keys
from .._codec.interface import StoredRecord
from .._core.features import Feature, Selection, nesting_of
from .._core.threads import map_parallel
from .._core.warn import warn
from .._order.spec import Sources
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.refs import RecordRefs
from .._storage.records.sample import first_blocks, spread

_FILES, _RECORDS_PER_FILE = 4, 64


def warn_of_absent(
    selection: Selection, catalog: Catalog, groups: Sources, as_nulls: bool = False
) -> None:
    """It looks at each source until it has seen them all, which mostly takes one record."""
    typed = selection.items() if isinstance(selection, dict) else ()
    if not (wanted := {name: each for name, each in typed if _is_empty_if_absent(each, as_nulls)}):
        return
    sources = [range(len(catalog))[groups.files(group)] for group in range(len(groups))]
    threads = catalog.filesystem.tuning.parallel_files if catalog.is_remote else 1
    found = map_parallel(lambda files: _absent_from(files, wanted, catalog), sources, threads)
    for name in wanted:
        if messages := [each[name] for each in found if name in each]:
            others = f" The same holds for {len(messages) - 1:,} more of the sources."
            warn(messages[0] + others * (len(messages) > 1))


def _is_empty_if_absent(feature: Feature, as_nulls: bool) -> bool:
    may_be_absent = as_nulls or feature.sequence or None in feature.shape
    return bool(may_be_absent) and feature.default is None and not nesting_of(feature)


def _absent_from(files: range, wanted: dict[str, Feature], catalog: Catalog) -> dict[str, str]:
    """The message for each feature that the sample lacks."""
    keys = {name: name if each.key is None else each.key for name, each in wanted.items()}
    seen: tuple[set[str], set[str]] = set(), set()
    count = 0
    for record in _sample(files, catalog):
        count += 1
        seen[0].update(record[0])
        seen[1].update(record[1])
        keys = {n: key for n, key in keys.items() if key not in seen[bool(wanted[n].sequence)]}
        if not keys:
            break
    messages = {}
    for name, key in keys.items() if count else ():
        is_list = bool(wanted[name].sequence)
        if key in seen[not is_list]:
            remedy = f"{'Leave out' if is_list else 'Give its Feature'} sequence=True"
        else:
            can_be_empty = not is_list and None in wanted[name].shape
            remedy = "Correct the name" + " or, if it is rare, pass default=[]" * can_be_empty
        lists = f", and as feature lists {describe_keys(list(seen[1]))}" if seen[1] else ""
        messages[name] = (
            f"The rows of {name!r} will be empty: none of {count:,} records from "
            f"{shown(catalog.info(files[0]).path)} on has the feature{' list' * is_list} {key!r}. "
            f"They have {describe_keys(list(seen[0]))}{lists}. {remedy}."
        )
    return messages


def _sample(files: range, catalog: Catalog) -> Iterator[StoredRecord]:
    starts = spread(len(files), _FILES)
    for start, end in zip(starts, [*starts[1:], len(files)], strict=False):
        for block in first_blocks(catalog, files[start:end], _RECORDS_PER_FILE, keep=True):
            frames = RecordRefs.of_blocks([block])
            yield from codec().records(frames.buffers, frames.table, None)[0]
