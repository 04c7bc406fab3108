"""Looks for declared features that the records lack, and that would give no error when read."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field

from .._codec import codec
from .._codec.inference import describe_keys, type_of
from .._codec.interface import StoredRecord
from .._core.errors import FeatureError
from .._core.features import Feature, Selection, default_values, nesting_of, unstacked
from .._core.threads import map_parallel
from .._core.warn import warn
from .._order.spec import Sources
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.refs import RecordRefs
from .._storage.records.sample import first_blocks, spread
from .described import Described
from .folder_features import names_in_folders

# A name in the records, and whether it is that of a feature list.
_Key = tuple[str, bool]

_RECORDS_PER_FILE = 64
# How many files are compared, and how many of a source are searched for a key that is not found.
_LOCAL_FILES, _REMOTE_FILES, _SEARCHED_FILES = 32, 4, 4
_SOURCES = 256
# Fewer files are compared if their first records are large.
_COMPARED_BYTES = 16 << 20


@dataclass
class _Sample:
    """The first records of a file."""

    path: str = ""
    records: int = 0
    size: int = 0
    # The type of each key's values, if it had any.
    types: dict[_Key, str | None] = field(default_factory=dict)
    # The keys that have a value in each of the records.
    everywhere: set[_Key] = field(default_factory=set)

    def add(self, record: StoredRecord) -> None:
        cells = {(key, False): values for key, values in record[0].items()}
        cells |= {(key, True): steps[0] if steps else None for key, steps in record[1].items()}
        filled = {key for key, values in cells.items() if values is not None and len(values)}
        self.everywhere = self.everywhere & filled if self.records else filled
        self.records += 1
        for key, values in cells.items():
            self.types[key] = self.types.get(key) if values is None else type_of(values)


def check_declared(
    selection: Selection, catalog: Catalog, groups: Sources, as_nulls: bool = False
) -> None:
    """It mostly takes one record from each of a few files. What is surely wrong raises."""
    if not isinstance(selection, dict):
        return
    selection, described = unstacked(selection), Described(catalog)
    described.require_dtypes(selection)
    wanted = {n: each for n, each in selection.items() if _may_be_absent(each, as_nulls)}
    for name in names_in_folders(wanted, catalog):
        del wanted[name]
    if not wanted:
        return
    keys = {name: _key(name, each) for name, each in wanted.items()}
    read = {_key(name, each) for name, each in selection.items()}
    sampler = _Sampler(catalog, set(keys.values()))
    sources = sampler.of_sources(groups)
    samples = [sample for source in sources for sample in source]
    for name, feature in wanted.items():
        key, other = keys[name], (keys[name][0], not keys[name][1])
        lacking = [own for own in sources if not any(key in each.types for each in own)]
        for own in lacking if other not in read and not as_nulls else ():
            _refuse_other_kind(name, feature, own, described)
        if feature.default is not None:
            if samples and len(lacking) == len(sources):
                _warn_if_misspelt(name, feature, samples, read, described)
        elif lacking:
            others = f" The same holds for {len(lacking) - 1:,} more of the sources."
            warn(_always_empty(name, feature, lacking[0]) + others * (len(lacking) > 1))
        elif not as_nulls and (empty := [each for each in samples if key not in each.types]):
            _warn_of_shards(name, feature, empty, sampler.having(key, samples))


class _Sampler:
    def __init__(self, catalog: Catalog, keys: set[_Key]) -> None:
        self._catalog, self._keys = catalog, keys
        self._threads = catalog.filesystem.tuning.parallel_files if catalog.is_remote else 1
        # By path, the files that a sample was the first of.
        self._files: dict[str, range] = {}

    def of_sources(self, groups: Sources) -> list[list[_Sample]]:
        """Of those that hold a record."""
        numbers = range(len(self._catalog))
        sources = [numbers[groups.files(group)] for group in spread(len(groups), _SOURCES)]
        most = (_REMOTE_FILES if self._catalog.is_remote else _LOCAL_FILES) // len(sources)
        firsts = map_parallel(self._of_files, sources, self._threads)
        others = []
        for source, (files, first) in enumerate(zip(sources, firsts, strict=True)):
            count = min(most, max(2, _COMPARED_BYTES // max(1, first.size)))
            count = count if self._keys <= first.types.keys() else max(count, _SEARCHED_FILES)
            rest = files[self._files[first.path].start - files.start + 1 :] if first.records else ()
            # From the end, since the last files are the most likely to differ from the first.
            others += [(source, rest[-1 - n]) for n in spread(len(rest), max(0, count - 1))]
        found = map_parallel(lambda f: self._of_files(range(f[1], f[1] + 1)), others, self._threads)
        samples = [[first] for first in firsts]
        for (source, _), sample in sorted(zip(others, found, strict=True), key=lambda e: e[0]):
            samples[source] += [sample] * bool(sample.records)
        return [own for own in samples if own[0].records]

    def having(self, key: _Key, samples: list[_Sample]) -> _Sample | None:
        """A file in which the feature is not rare."""
        likely = next((each for each in samples if key in each.everywhere), None)
        whole = likely and self._of_files(self._files[likely.path], stops_early=False)
        return whole if whole and key in whole.everywhere else None

    def _of_files(self, files: range, stops_early: bool = True) -> _Sample:
        """From the first that is not empty."""
        sample = _Sample()
        for file, size, record in self._records(files):
            sample.path, sample.size = shown(self._catalog.info(file).path), sample.size + size
            self._files[sample.path] = range(file, file + 1)
            sample.add(record)
            if stops_early and self._keys <= sample.types.keys():
                break
        return sample

    def _records(self, files: range) -> Iterator[tuple[int, int, StoredRecord]]:
        for file, block in first_blocks(self._catalog, files, _RECORDS_PER_FILE, keep=True):
            frames = RecordRefs.of_blocks([(file, block)])
            for record in codec().records(frames.buffers, frames.table, None)[0]:
                yield file, frames.size(), record


def _key(name: str, feature: Feature) -> _Key:
    return name if feature.key is None else feature.key, bool(feature.sequence)


def _may_be_absent(feature: Feature, as_nulls: bool) -> bool:
    is_optional = as_nulls or feature.sequence or None in feature.shape
    return (is_optional or feature.default is not None) and not nesting_of(feature)


def _sequence_remedy(feature: Feature) -> str:
    return f"{'Leave out' if feature.sequence else 'Give its Feature'} sequence=True"


def _refuse_other_kind(
    name: str, feature: Feature, samples: list[_Sample], described: Described
) -> None:
    key, is_list = _key(name, feature)
    sample = next((each for each in samples if (key, not is_list) in each.types), None)
    if sample and not described.of(name, feature):
        found = "a feature, and no feature list" if is_list else "a feature list"
        raise FeatureError(
            f"{sample.path}: {key!r} is {found}, so no row of {name!r} would get its values",
            remedy=_sequence_remedy(feature),
            path=sample.path,
        )


def _none_has(name: str, feature: Feature, samples: list[_Sample]) -> str:
    key, is_list = _key(name, feature)
    seen = {each for sample in samples for each in sample.types}
    features, lists = ([k for k, own in seen if own == kind] for kind in (False, True))
    return (
        f"none of {sum(each.records for each in samples):,} records from {samples[0].path} on has "
        f"the feature{' list' * is_list} {key!r}. They have {describe_keys(features)}"
        + f", and as feature lists {describe_keys(lists)}"
        * bool(lists)
    )


def _if_rare(feature: Feature) -> str:
    return " or, if it is rare, pass default=[]" * (not feature.sequence and None in feature.shape)


def _always_empty(name: str, feature: Feature, samples: list[_Sample]) -> str:
    key, is_list = _key(name, feature)
    is_other_kind = any((key, not is_list) in each.types for each in samples)
    remedy = _sequence_remedy(feature) if is_other_kind else f"Correct the name{_if_rare(feature)}"
    return f"The rows of {name!r} will be empty: {_none_has(name, feature, samples)}. {remedy}."


def _warn_of_shards(
    name: str, feature: Feature, empty: list[_Sample], full: _Sample | None
) -> None:
    if full:
        warn(
            f"The rows of {name!r} will be empty for whole shards. {full.path} has it in each of "
            f"its first records, but {_none_has(name, feature, empty)}. If those shards call it "
            "otherwise, give them a stream of their own with Feature(key=...), and mix the streams."
            + " If they are meant to lack it, pass default=[]."
            * bool(_if_rare(feature))
        )


def _warn_if_misspelt(
    name: str, feature: Feature, samples: list[_Sample], read: set[_Key], described: Described
) -> None:
    """Only a key that is not read, and has the right type, can be the one that was meant."""
    key, kind = _key(name, feature)[0], "byte" if feature.type == "tensor" else feature.type
    types = (each for sample in samples for each in sample.types.items())
    unread = {own[0] for own, found in types if found == kind and own not in read}
    # An empty default is how users say that a feature is rare, so it takes a like name.
    cutoff = 0.8 if default_values(feature) == [] else 0
    closest = difflib.get_close_matches(key, sorted(unread), 1, cutoff)
    if closest and not described.of(name, feature):
        warn(
            f"Every row of {name!r} may get its default: {_none_has(name, feature, samples)}. "
            f"Unless it is rare, correct the name. The closest is {closest[0]!r}."
        )
