"""Parses frames into Arrow record batches, as the first step of a pipeline."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import pyarrow as pa

from .._codec.inference import Survey
from .._codec.interface import Absent
from .._core.cached import cached_property
from .._core.errors import ConfigError, Fault, FeatureError, Remedy, RowFaults, Verbatim
from .._core.features import Feature, is_text
from .._pipeline.decoding import TypedDecoder, make_decoder
from .._pipeline.folder_features import FolderRecords
from .._pipeline.messages import MessageFeatures
from .._pipeline.survey import INCOMPLETE, readable, surveyed
from .._pipeline.tables.base import Table
from .._pipeline.tables.columns import Columns
from .._storage.index.catalog import Catalog
from .._storage.records.refs import RecordRefs
from ._arrays import to_arrow
from ._features import SEVERAL_TYPES, TableFeatures, as_source, corrected

PAYLOAD = "payload"


class ArrowDecoder:
    """Thread-safe. It is what a `Source` takes as its selection."""

    def __init__(self, chosen: TableFeatures, catalog: Catalog) -> None:
        self._chosen, self._catalog = chosen, catalog
        if chosen.features != "raw":
            _refuse_complex(chosen.features)
            own = {name: chosen.features[name] for name in chosen.in_folders}
            stored = {name: each for name, each in chosen.features.items() if name not in own}
            # A check for unknown features needs all the known ones, and any parser needs one.
            parsed = chosen.features if chosen.are_exhaustive or not stored else stored
            self._typed = TypedDecoder(
                parsed, catalog, nullable=True, exhaustive=chosen.are_exhaustive, joins_strings=True
            )
            self._folders = _FolderColumns(own, catalog) if own else None
        self.schema: pa.Schema = self(catalog, RecordRefs.of_blocks([])).columns().schema

    def __call__(self, catalog: Catalog, frames: RecordRefs) -> Table:
        features = self._chosen.features
        if features == "raw":
            payloads = make_decoder("raw", catalog)(frames).records()
            return Columns(pa.record_batch({PAYLOAD: to_arrow(payloads, Feature("byte"))}))
        try:
            parsed, absent = self._typed.with_absent(frames)
        except RowFaults as failure:
            raise RowFaults(self._explained(failure.faults, frames)) from None
        given = self._folders.arrays(frames) if self._folders else {}
        return Columns(pa.record_batch(_arrays(features, parsed, absent, given)))

    def _explained(self, faults: dict[int, Fault], frames: RecordRefs) -> dict[int, Fault]:
        """A record that only contradicts our guess is not bad, so it is never skipped."""
        rows = [row for row, fault in faults.items() if _is_misfit(fault)]
        if not self._chosen.are_inferred or not rows:
            return faults
        survey, is_whole = copy.deepcopy(self._survey)
        for record in readable(frames, rows):
            survey.add(record)
        remedy = SEVERAL_TYPES
        if features := corrected(self._chosen, survey, is_whole):
            fits = "all the records" if is_whole else "this record too"
            caveat = "" if is_whole or not self._chosen.are_exhaustive else f" {INCOMPLETE}."
            remedy = Verbatim(
                "The columns were inferred from the first records. Pass this dict, which fits "
                f"{fits}.{caveat}\n\n{as_source(features)}"
            )
        return faults | {row: faults[row]._replace(remedy=remedy, skippable=False) for row in rows}

    @cached_property
    def _survey(self) -> tuple[Survey, bool]:
        return surveyed(self._catalog, None)


class _FolderColumns:
    def __init__(self, features: dict[str, Feature], catalog: Catalog) -> None:
        typed, self._records = (
            TypedDecoder(features, None, nullable=True),
            FolderRecords(features, catalog),
        )
        self._distinct = self._records.parsed(
            lambda frames: _arrays(features, *typed.with_absent(frames), {})
        )

    def arrays(self, frames: RecordRefs) -> dict[str, pa.Array]:
        rows = self._records.rows_for(frames)
        return {name: each.take(rows) for name, each in self._distinct.items()}


def _arrays(
    features: dict[str, Feature],
    parsed: Columns,
    absent: dict[str, Absent],
    given: dict[str, pa.Array],
) -> dict[str, pa.Array]:
    arrays = dict(given)
    for name in (each for each in features if each not in given):
        try:
            arrays[name] = to_arrow(parsed.values[name], features[name], absent.get(name))
        except pa.ArrowInvalid:
            if not is_text(features[name]):
                raise
            raise _not_text(name, features, parsed) from None
    return {name: arrays[name] for name in features}


class ArrowMessageDecoder:
    """The same for `message=`. An absent field has its default, so nothing is null."""

    def __init__(self, chosen: MessageFeatures, catalog: Catalog) -> None:
        self._chosen = chosen
        self._features = {
            name: each if isinstance(each, Feature) else Feature("byte")
            for name, each in chosen.features.items()
        }
        _refuse_complex(self._features)
        self.schema: pa.Schema = self(catalog, RecordRefs.of_blocks([])).columns().schema

    def __call__(self, catalog: Catalog, frames: RecordRefs) -> Table:
        values = self._chosen(catalog, frames).values
        arrays = {name: to_arrow(values[name], each) for name, each in self._features.items()}
        return Columns(pa.record_batch(arrays))


def _is_misfit(fault: Fault) -> bool:
    return fault.error is FeatureError and fault.remedy is not Remedy.READ_RAW


def _not_text(name: str, features: dict[str, Feature], parsed: Table) -> RowFaults:
    def is_utf8(value: Any) -> bool:
        if isinstance(value, bytes):
            return value.decode(errors="replace").encode() == value
        return all(map(is_utf8, value))

    cause = f"{name!r} is not UTF-8, though the schema file lists it as text"
    remedy = f"Take it out of that list, or read all strings as bytes:\n\n{as_source(features)}"
    fault = Fault(FeatureError, cause, Verbatim(remedy), skippable=False)
    cells = enumerate(parsed.columns()[name])
    return RowFaults({row: fault for row, cell in cells if not is_utf8(cell)})


def _is_complex(feature: Feature) -> bool:
    return isinstance(feature.dtype, np.dtype) and feature.dtype.kind == "c"


def _as_bytes(feature: Feature) -> Feature:
    kind = "byte" if feature.type == "tensor" else feature.type
    shape = () if kind == "byte" else feature.shape
    return Feature(kind, shape, key=feature.key, sequence=feature.sequence)


def _refuse_complex(features: dict[str, Feature]) -> None:
    for name, feature in features.items():
        if _is_complex(feature):
            source = as_source(
                {n: _as_bytes(e) if _is_complex(e) else e for n, e in features.items()}
            )
            raise ConfigError(
                f"{name!r} holds {feature.dtype}, and Arrow has no complex numbers",
                remedy=Verbatim(f"Read it as it is stored:\n\n{source}"),
            )
