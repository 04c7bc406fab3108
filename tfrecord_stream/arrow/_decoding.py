"""Parses frames into Arrow record batches, as the first step of a pipeline."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from .._core.arrays import Ints
from .._core.errors import ConfigError, Fault, FeatureError, Remedy, RowFaults, Verbatim
from .._core.features import Feature, is_text
from .._pipeline.decoding import Parsed, TypedDecoder, make_decoder
from .._pipeline.rows import NUMPY, Table, Tensors
from .._storage.index.catalog import Catalog
from .._storage.records.refs import RecordRefs
from ._arrays import to_arrow
from ._features import TableFeatures

PAYLOAD = "payload"


class ArrowRows(Table):
    def __init__(self, batch: pa.RecordBatch) -> None:
        self._batch = batch

    def take(self, rows: Ints) -> Table:
        return ArrowRows(self._batch.take(rows))

    def records(self) -> list[Any]:
        return list(self._batch.to_pylist())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return self._batch

    def size(self) -> int:
        return int(self._batch.get_total_buffer_size())

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        return [ArrowRows(self._batch[start:stop]) for start, stop in pairwise(bounds)]


class ArrowDecoder:
    """Thread-safe. It is what a `Source` takes as its selection."""

    def __init__(self, chosen: TableFeatures, catalog: Catalog) -> None:
        self._chosen = chosen
        if chosen.features != "raw":
            _refuse_complex(chosen.features)
            self._typed = TypedDecoder(
                chosen.features, catalog, nullable=True, exhaustive=chosen.are_exhaustive
            )
        self.schema: pa.Schema = self(catalog, RecordRefs.of_blocks([])).columns().schema

    def __call__(self, catalog: Catalog, frames: RecordRefs) -> Table:
        features = self._chosen.features
        if features == "raw":
            payloads = make_decoder("raw", catalog)(frames).records()
            return ArrowRows(pa.record_batch({PAYLOAD: to_arrow(payloads, Feature("byte"))}))
        try:
            parsed = self._typed(frames)
        except RowFaults as failure:
            faults = {row: self._explained(fault) for row, fault in failure.faults.items()}
            raise RowFaults(faults) from None
        arrays = {}
        for name, feature in features.items():
            try:
                arrays[name] = to_arrow(parsed.values[name], feature, parsed.absent.get(name))
            except pa.ArrowInvalid:
                if not is_text(feature):
                    raise
                raise _not_text(name, feature, parsed) from None
        return ArrowRows(pa.record_batch(arrays))

    def _explained(self, fault: Fault) -> Fault:
        """A record that only contradicts our guess is not bad, so it is never skipped."""
        features, are_inferred, _ = self._chosen
        if not are_inferred or fault.error is not FeatureError or fault.remedy is Remedy.READ_RAW:
            return fault
        assert features != "raw"
        lines = "".join(f"    {name!r}: tfs.{each!r},\n" for name, each in features.items())
        remedy = (
            "The columns were inferred from the first records. Pass them yourself, with that one "
            f"put right; the shape (None,) allows any length:\n\nfeatures={{\n{lines}}}"
        )
        return fault._replace(remedy=Verbatim(remedy), skippable=False)


def _not_text(name: str, feature: Feature, parsed: Parsed) -> RowFaults:
    def is_utf8(value: Any) -> bool:
        if isinstance(value, bytes):
            return value.decode(errors="replace").encode() == value
        return all(map(is_utf8, value))

    cause = f"{name!r} is not UTF-8, though the schema file lists it as text"
    remedy = f"Take it out of that list, or read it as bytes with {{{name!r}: tfs.{feature!r}}}"
    fault = Fault(FeatureError, cause, Verbatim(remedy), skippable=False)
    cells = enumerate(parsed.columns()[name])
    return RowFaults({row: fault for row, cell in cells if not is_utf8(cell)})


def _refuse_complex(features: dict[str, Feature]) -> None:
    for name, feature in features.items():
        if isinstance(feature.dtype, np.dtype) and feature.dtype.kind == "c":
            raise ConfigError(
                f"{name!r} holds {feature.dtype}, and Arrow has no complex numbers",
                remedy=f'Leave it out of features, or read it as {{{name!r}: "byte"}}',
            )
