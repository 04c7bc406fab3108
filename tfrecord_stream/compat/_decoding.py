"""Decoders for the engine that give records as the original's loaders do."""

from __future__ import annotations

from typing import Any

from .._codec import codec
from .._core.errors import Fault, Refusal, RowFaults
from .._pipeline.decoding import make_decoder
from .._pipeline.tables.base import Table
from .._pipeline.tables.records import Records
from .._storage.index.catalog import Catalog
from .._storage.records.refs import RecordRefs
from ._description import BytesAs, Described, Description


class ExampleDecoder:
    """Gives dicts; with a `sequence_description`, pairs of the context and the feature lists."""

    def __init__(
        self, description: Described, sequence_description: Described, bytes_as: BytesAs
    ) -> None:
        self._features = Description(description, bytes_as)
        self._lists = None
        if sequence_description is not None:
            self._lists = Description(sequence_description, bytes_as)
        parts = [part.types for part in (self._features, self._lists) if part]
        names = dict.fromkeys(key for types in parts for key in types if isinstance(key, str))
        self._names = tuple(names) if all(parts) else None

    def __call__(self, catalog: Catalog, frames: RecordRefs) -> Table:
        stored = make_decoder(self._names, catalog, as_stored=True)(frames).records()
        records: list[Any] = []
        try:
            for record in stored:
                records.append(self._described(*record))
        except Refusal as refusal:  # The first one ends the pass.
            row = len(records)
            raise RowFaults({row: self._whole_fault(frames, row) or refusal.fault()}) from None
        return Records(records)

    def _described(self, features: Any, lists: Any) -> Any:
        record = self._features.features(features)
        return (record, self._lists.feature_lists(lists)) if self._lists else record

    def _whole_fault(self, frames: RecordRefs, row: int) -> Fault | None:
        """Only the whole record shows which keys it has in place of a missing one."""
        try:
            for record in codec().records(frames.buffers, frames.table[row : row + 1], None)[0]:
                self._described(*record)
        except Refusal as refusal:
            return refusal.fault()
        return None


def decode_payloads(catalog: Catalog, frames: RecordRefs) -> Table:
    """Writable views, each of its own memory."""
    payloads = make_decoder("raw", catalog)(frames).records()
    return Records([memoryview(bytearray(payload)) for payload in payloads])
