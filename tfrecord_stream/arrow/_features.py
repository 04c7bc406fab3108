"""Decides a table's columns: from the user's features, a schema file, or a sample of records."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Literal, NamedTuple

from .._codec.inference import Observed, Survey, describe_keys
from .._core.errors import FeatureError
from .._core.features import Feature, Features, as_text, is_text, select, shape_if_present
from .._pipeline.folder_features import inferred, names_in_folders
from .._pipeline.source import resolve_features
from .._storage.discovery.partition_folders import columns_in, values_in
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.sample import sample_records

_FILES, _RECORDS_PER_FILE = 16, 128
SEVERAL_TYPES = "Read the files of each type apart, or name only the other features"


class TableFeatures(NamedTuple):
    features: dict[str, Feature] | Literal["raw"]
    # Whether they come from a sample, which later records may contradict.
    are_inferred: bool = False
    # Whether they are meant to be all that the records hold.
    are_exhaustive: bool = False
    # The names of those whose values stand in the names of folders.
    in_folders: tuple[str, ...] = ()


def table_features(features: Features, catalog: Catalog, root: str | None = None) -> TableFeatures:
    """Without `features`, the folders below `root` add their columns at the end."""
    selection = select(features)
    if isinstance(selection, dict):
        in_folders = tuple(names_in_folders(selection, catalog))
        return _stored_features(selection, catalog)._replace(in_folders=in_folders)
    below = [] if root is None else columns_in(values_in(catalog.paths(), root))
    found = inferred(() if selection == "raw" else selection or below, catalog)
    given = {name: _if_present(each) for name, each in found.items()}
    if isinstance(selection, tuple) and given:
        rest = [name for name in selection if name not in given]
        chosen = _stored_features(rest, catalog) if rest else TableFeatures({})
    else:
        chosen = _stored_features(selection, catalog)
    if chosen.features == "raw":
        return chosen
    every = given | chosen.features
    names = selection or [*chosen.features, *given]
    return chosen._replace(features={name: every[name] for name in names}, in_folders=tuple(given))


def _stored_features(features: Features, catalog: Catalog) -> TableFeatures:
    selection = resolve_features(features, catalog)
    if selection == "raw":
        return TableFeatures("raw")
    if isinstance(selection, dict):
        return TableFeatures({name: _if_present(each) for name, each in selection.items()})
    survey, path = Survey(sample_records(catalog, _RECORDS_PER_FILE, _FILES)), catalog.info(0).path
    observed = _named([each for each in survey.features() if each.types])
    for name in selection or observed:
        if name not in observed:
            cause = f"has a value for {name!r}; they have {describe_keys(list(observed))}"
            remedy = (
                "Correct the name or, if it is rare, pass a dict with the types of all the features"
            )
            raise _unclear(f"None of {survey.records:,} sampled records", cause, remedy, path)
        if len(types := sorted(observed[name].types)) > 1:
            cause = f"disagree on the type of {name!r}: {' and '.join(types)}"
            raise _unclear("The records", cause, SEVERAL_TYPES, path)
    typed = {name: _feature(name, observed[name]) for name in selection or observed}
    return TableFeatures(typed, are_inferred=True, are_exhaustive=selection is None)


def corrected(chosen: TableFeatures, survey: Survey, is_whole: bool) -> dict[str, Feature] | None:
    """The inferred features, after a wider survey. None if a feature has several types."""
    assert chosen.features != "raw"
    observed = _named([each for each in survey.features() if each.types or not is_whole])
    if not chosen.are_exhaustive:
        observed = {name: observed[name] for name in chosen.features if name in observed}
    if any(len(each.types) > 1 for each in observed.values()):
        return None
    given = {name: chosen.features[name] for name in chosen.in_folders}
    return {name: _feature(name, each) for name, each in observed.items()} | given


def as_source(features: Mapping[str, Feature]) -> str:
    lines = "".join(f"    {name!r}: tfs.{each!r},\n" for name, each in features.items())
    return f"features={{\n{lines}}}"


def _if_present(feature: Feature) -> Feature:
    shape = shape_if_present(feature)
    if shape is None:
        return feature
    return as_text(dataclasses.replace(feature, shape=shape), is_text(feature))


def _named(observed: list[Observed]) -> dict[str, Observed]:
    named = {each.key: each for each in observed if not each.sequence}
    for each in observed:
        if each.sequence:
            name = each.key
            while name in named:
                name += "_steps"
            named[name] = each
    return dict(sorted(named.items()))


def _feature(name: str, observed: Observed) -> Feature:
    """Several values make a list of any length, since a sample cannot show that it is fixed."""
    key, is_sequence = None if name == observed.key else observed.key, observed.sequence
    if observed.tensor:
        dtype, shape = observed.tensor
        return Feature("tensor", shape, dtype=dtype, key=key, sequence=is_sequence)
    if not observed.types:  # Only nulls so far. A value of another type will raise, and name it.
        return Feature("int", (None,), key=key, sequence=is_sequence)
    (kind,), is_single = observed.types, max(observed.lengths) == 1
    return Feature(kind, () if is_single else (None,), key=key, sequence=is_sequence)


def _unclear(subject: str, cause: str, remedy: str, path: str) -> FeatureError:
    return FeatureError(f"{subject} from {shown(path)} on {cause}", remedy=remedy, path=shown(path))
