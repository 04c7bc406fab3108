"""What a decoder learns from its stream: how TFDS describes a feature, and who else decodes it."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.draws import draws
from .._core.errors import ConfigError, FeatureError
from .._core.warn import warn
from .._pipeline.steps.row_wise import Surroundings
from ._frames import Frames


class Rival(NamedTuple):
    """A later decoder of the same stream, which has no seed either."""

    features: tuple[str, ...]
    reads_the_same: bool


def image_description(name: str, dtype: str | None, around: Surroundings) -> dict[str, Any]:
    """What all the stream's files say. Where their channels differ, the default suits them all."""
    found = [each.arguments for each in around.descriptions(name)]
    dtypes = {each.get("dtype", "uint8") for each in found}
    if len(dtypes) > 1 and (dtype is None or "float32" in dtypes):
        raise ConfigError(
            f"The stream's datasets store {name!r} as {' and as '.join(sorted(dtypes))}",
            remedy="Give each dataset a stream with its own decoder, and mix those",
        )
    first = found[0] if found else {}
    return {key: value for key, value in first.items() if all(e.get(key) == value for e in found)}


def box_description(name: str, around: Surroundings) -> dict[str, Any]:
    """After a map, which may have reordered the boxes, the stored order is not assumed."""
    formats = set()
    for arguments, is_untouched in around.descriptions(name):
        stored = arguments.get("box_format", "xyxy")
        formats.add(stored if is_untouched else "xyxy")
        if stored != "xyxy" and not is_untouched:
            warn(
                f"TFDS stores the boxes in {name!r} as {stored}, but they have been through a map, "
                f'so ImageDecoder takes them as xyxy. Pass box_format="{stored}" if the map leaves '
                'their order, or box_format="xyxy" if it changes it.'
            )
    if len(formats) > 1:
        found = " and as ".join(sorted(formats))
        raise ConfigError(
            f"The stream's datasets store the boxes in {name!r} as {found}",
            remedy="Give them one order with a map on each stream, and name that in box_format",
        )
    return {"box_format": formats.pop()} if formats else {}


def apart_from(
    rivals: list[Rival], features: list[Frames], batch: Any, keys: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """Other keys for the rows in which rivals get the same image. The last keeps the stream's."""
    counts = np.zeros(len(keys), np.int64)
    for rival in rivals:
        is_same = np.full(len(keys), rival.reads_the_same)
        for name in () if rival.reads_the_same else batch.keys() & rival.features:
            with contextlib.suppress(FeatureError):  # A map in between may yet make it an image.
                theirs = Frames(name, batch[name])
                for ours in features:
                    is_same |= _hold_the_same(ours, theirs)
        counts += is_same
    return np.where(counts > 0, draws(keys, -counts), keys)


def _hold_the_same(ours: Frames, theirs: Frames) -> NDArray[np.bool_]:
    """For each row, whether a map gave one image two names. Equal images may be two cameras'."""
    if not np.array_equal(ours.rows, theirs.rows):
        return np.zeros(ours.row_count, np.bool_)
    pairs = list(zip(ours.data, theirs.data, strict=True))
    counts = [
        np.bincount(ours.rows, each, ours.row_count)
        for each in ([a is not b for a, b in pairs], [len(a) for a, _ in pairs])
    ]
    return (counts[0] == 0) & (counts[1] > 0)  # type: ignore[no-any-return]
