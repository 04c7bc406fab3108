"""Describes the features that a sample of records holds."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .._core.features import ValueType
from .interface import StoredRecord, Values
from .tensors import declaration, recognised

_MOST_KEYS_LISTED = 40


def type_of(values: Values) -> ValueType:
    if isinstance(values, list):
        return "byte"
    return "int" if values.dtype.kind == "i" else "float"


def describe_keys(keys: Sequence[str]) -> str:
    if not keys:
        return "no features"
    more = len(keys) - _MOST_KEYS_LISTED
    listed = ", ".join(map(repr, sorted(keys)[:_MOST_KEYS_LISTED]))
    return f"the keys {listed}" + (f" and {more} more" if more > 0 else "")


@dataclass
class Observed:
    """What the records seen so far hold under one key."""

    key: str
    sequence: bool
    # The records in which it has a kind, or is a feature list.
    present: int = 0
    types: set[ValueType] = field(default_factory=set)
    # The numbers of values in a feature, or in a step.
    lengths: set[int] = field(default_factory=set)
    # While every value is one serialised tensor, of one dtype and rank: that dtype, and the shape.
    tensor: tuple[str | None, tuple[int | None, ...]] | None = None
    may_be_tensor: bool = True

    def note_tensor(self, cell: Values) -> None:
        found = recognised(cell[0]) if isinstance(cell, list) and len(cell) == 1 else None
        self.may_be_tensor, known, self.tensor = False, self.tensor, None
        if found:
            dtype, shape = known or found[:2]
            if (dtype, len(shape)) == (found.dtype, len(found.shape)):
                pairs = zip(shape, found.shape, strict=True)
                shape = tuple(size if size and size == other else None for size, other in pairs)
                if dtype or shape.count(None) <= 1:
                    self.may_be_tensor, self.tensor = True, (dtype, shape)


class Survey:
    def __init__(
        self, records: Iterable[StoredRecord] = (), names: Sequence[str] | None = None
    ) -> None:
        """With `names`, it notes only those, and its dict has a line for each."""
        self.records, self._names = 0, names
        self._observed: dict[tuple[str, bool], Observed] = {}
        for record in records:
            self.add(record)

    def add(self, record: StoredRecord) -> None:
        self.records += 1
        features, lists = record
        if self._names is not None:
            features = {key: features[key] for key in self._names if key in features}
            lists = {key: lists[key] for key in self._names if key in lists}
        for key, values in features.items():
            self._note(key, False, [values]).present += values is not None
        for key, steps in lists.items():
            self._note(key, True, steps).present += 1

    def features(self) -> list[Observed]:
        return [self._observed[place] for place in sorted(self._observed)]

    def features_block(self) -> str:
        """Python source for a `features` argument that reads every record seen."""
        seen = {key for key, _ in self._observed}
        unseen = [Observed(name, False) for name in self._names or () if name not in seen]
        return "\n".join(["features={", *map(self._line, self.features() + unseen), "}"])

    def _note(self, key: str, sequence: bool, cells: list[Values | None]) -> Observed:
        observed = self._observed.setdefault((key, sequence), Observed(key, sequence))
        for cell in cells:
            observed.lengths.add(0 if cell is None else len(cell))
            if cell is not None:
                observed.types.add(type_of(cell))
                if observed.may_be_tensor and len(cell):
                    observed.note_tensor(cell)
        return observed

    def _line(self, observed: Observed) -> str:
        name = _literal(observed.key)
        if len(observed.types) > 1:
            kinds = " and ".join(sorted(observed.types))
            return (
                f"    # {name} is left out. It has several types, {kinds}, which no Feature reads."
            )
        if not observed.types:
            # Any type reads a key without one. A record that has another will raise, and name it.
            steps = ", sequence=True" * observed.sequence
            spec = f'tfs.Feature("int", (None,){steps}{self._key_argument(observed)})'
            return f"    {self._name(observed)}: {spec},  # No value was seen, so check its type."
        arguments = [f'"{next(iter(observed.types))}"']
        is_everywhere = observed.sequence or observed.present == self.records
        if observed.tensor:
            dtype, shape = observed.tensor
            arguments = declaration(dtype, shape)
            if None not in shape and (0 in observed.lengths or not is_everywhere):
                arguments.append("default=0" if dtype else 'default=b""')
        elif len(observed.lengths) > 1 or 0 in observed.lengths or not is_everywhere:
            arguments.append("(None,)")
        elif observed.lengths != {1}:
            arguments.append(f"({next(iter(observed.lengths))},)")
        if observed.sequence:
            arguments.append("sequence=True")
        spec = (
            arguments[0]
            if len(arguments) == 1 and not observed.tensor
            else f"tfs.Feature({', '.join(arguments)}{self._key_argument(observed)})"
        )
        return f"    {self._name(observed)}: {spec},"

    def _name(self, observed: Observed) -> str:
        """A feature list gives way to a feature with its key."""
        name = observed.key
        if observed.sequence and (name, False) in self._observed:
            while (name, False) in self._observed or (name, True) in self._observed:
                name += "_steps"
        return _literal(name)

    def _key_argument(self, observed: Observed) -> str:
        key = _literal(observed.key)
        return "" if self._name(observed) == key else f", key={key}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)
