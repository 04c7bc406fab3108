"""Suggests which columns of a wide table to read as one tensor."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping

from .._codec.inference import Observed, Survey
from .._core.features import Feature, holds_strings, shape_if_present

# With fewer, a batch's tensors cost little beside its parsing.
_FEWEST_KEYS = 8


def suggested_stacks(survey: Survey, schema: Mapping[str, Feature] | None) -> dict[str, Feature]:
    """Names that differ only in their numbers go together, which keeps a label out of them."""
    declared = {(f.key or name, f.sequence): f for name, f in (schema or {}).items()}
    seen = sorted(survey.features(), key=lambda each: _in_number_order(each.key))
    forms = {
        each.key: _form(each, declared.get((each.key, False))) for each in seen if not each.sequence
    }
    optional = {
        each.key
        for each in seen
        if not each.sequence and (each.present < survey.records or 0 in each.lengths)
    }
    left = {key: form for key, form in forms.items() if form}
    stacks, taken = {}, {each.key for each in seen}
    for by_name in True, False:
        groups: dict[tuple[str, Feature], list[str]] = {}
        for key, form in left.items():
            stem = re.sub(r"\d+", "", key).strip("_-./ ") if by_name else ""
            groups.setdefault((stem, form), []).append(key)
        for (stem, form), keys in groups.items():
            if len(keys) >= _FEWEST_KEYS:
                name = stem or f"{form.dtype or form.type}s"
                while name in taken:
                    name += "_"
                taken.add(name)
                default = 0 if optional.intersection(keys) else None
                stacks[name] = dataclasses.replace(form, key=keys, default=default)
                left = {key: each for key, each in left.items() if key not in keys}
    return stacks


def _form(observed: Observed, declared: Feature | None) -> Feature | None:
    """If it is one number in the records that have it."""
    if declared:
        shape = shape_if_present(declared)
        is_single = not (declared.shape if shape is None else shape) and not holds_strings(declared)
        return Feature(declared.type, dtype=declared.dtype) if is_single else None
    is_single = observed.lengths - {0} == {1} and observed.types in ({"int"}, {"float"})
    return Feature(next(iter(observed.types))) if is_single else None


def _in_number_order(key: str) -> list[str | int]:
    """C2 comes before C10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", key))]
