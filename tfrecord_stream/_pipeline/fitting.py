"""Tells the package's own functions, such as `ImageDecoder`, what surrounds them in a pipeline."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._core.features import members
from .described import Described
from .messages import MessageFeatures
from .mix import Mix
from .source import Source
from .steps.base import Step
from .steps.flat_map import FlatMap
from .steps.map import Map
from .steps.row_wise import Description, Surroundings


def fitted(source: Source | Mix, steps: Sequence[Step]) -> Iterator[Step]:
    for number, step in enumerate(steps):
        earlier, later = steps[:number], steps[number + 1 :]
        if isinstance(step, Map) and hasattr(step.function, "__fitted__"):
            around = Surroundings(
                _functions(earlier),
                _functions(later),
                functools.partial(_descriptions, list(_sources(source, earlier))),
                functools.partial(_overlap, source),
            )
            is_final = all(each.makes_batches or _is_ours(each) for each in later)
            step = dataclasses.replace(
                step,
                function=step.function.__fitted__(around),
                ends_in_batch=is_final and any(each.makes_batches for each in steps),
            )
        yield step


def _functions(steps: Sequence[Step]) -> list[Any]:
    return [step.function for step in steps if isinstance(step, Map)]


def _is_ours(step: Step) -> bool:
    return isinstance(step, Map) and hasattr(step.function, "__map_rows__")


def _sources(
    source: Source | Mix, steps: Sequence[Step], is_untouched: bool = True
) -> Iterator[tuple[Source, Described, bool]]:
    """With whether its features reach the end of these steps without a map of the user's."""
    is_untouched &= all(_is_ours(step) for step in steps if isinstance(step, Map | FlatMap))
    if isinstance(source, Source):
        yield source, Described(source.catalog), is_untouched
    else:
        for stream in source.streams.values():
            yield from _sources(stream.source, stream.steps, is_untouched)


def _descriptions(sources: list[tuple[Source, Described, bool]], name: str) -> list[Description]:
    return [
        Description(arguments, is_untouched)
        for source, described, is_untouched in sources
        for key in _keys(source, name)
        for arguments in described.for_decoder(key)
    ]


def _overlap(whole: Source | Mix, names: Iterable[str], others: Iterable[str]) -> bool:
    return any(
        set(_keys(source, name)) & set(_keys(source, other))
        for source, _, _ in _sources(whole, ())
        for name in names
        for other in others
    )


def _keys(source: Source, name: str) -> list[str]:
    """A name that a map has made is its own."""
    chosen = source.selection
    features = chosen.features if isinstance(chosen, MessageFeatures) else chosen
    feature = features.get(name, name) if isinstance(features, dict) else name
    return (
        [feature] if isinstance(feature, str) else [each.key or name for each in members(feature)]
    )
