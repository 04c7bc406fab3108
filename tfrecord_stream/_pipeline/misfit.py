"""What goes wrong where the results of a user's function cannot share a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._core.arrays import Ints
from .._core.errors import ConfigError, Place, Refusal

# For a row: words for the step that made it and for its record, and that record's place.
Blame: TypeAlias = Callable[[int], tuple[str, Place | None]]
# The keys that lead to a feature through nested dicts and tuples.
Path: TypeAlias = tuple[Any, ...]


def error_in(refusal: Refusal, whereabouts: str, place: Place | None = None) -> ConfigError:
    at: dict[str, Any] = dict(zip(("path", "record", "offset"), place or (), strict=False))
    return ConfigError(f"In {whereabouts}: {refusal.cause}", remedy=refusal.remedy, **at)


def blamed(refusal: Refusal, blame: Blame | None) -> ConfigError:
    return error_in(refusal, *blame(refusal.row)) if blame else error_in(refusal, "a batch")


def of_rows(blame: Blame | None, rows: Ints | Sequence[int] | None) -> Blame | None:
    """The same for the chosen rows, or for all."""
    return blame if blame is None or rows is None else lambda row: blame(int(rows[row]))


def of_parts(blames: Sequence[Blame | None], bounds: Ints) -> Blame | None:
    """The same for parts that follow each other, if each has one."""
    known = list(filter(None, blames))

    def blame(row: int) -> tuple[str, Place | None]:
        part = int(bounds.searchsorted(row, side="right")) - 1
        return known[part](row - int(bounds[part]))

    return blame if len(known) == len(blames) else None


def title(path: Path) -> str:
    return repr("/".join(map(str, path))) if path else "the result"


def require_alike(aspects: Sequence[Any], path: Path, what: str, remedy: str) -> None:
    """`aspects` has one entry for each row."""
    if len(set(aspects)) > 1:
        row = next(n for n, each in enumerate(aspects) if each != aspects[0])
        cause = f"{title(path)} has the {what} {aspects[row]}, and {aspects[0]} in another row"
        raise Refusal(f"{cause} of its batch", remedy, row=row)


def require_same_keys(rows: Sequence[Any], path: Path) -> None:
    if not all(isinstance(each, Mapping) for each in rows):
        require_one_type(rows, path)
    if any(each.keys() != rows[0].keys() for each in rows):
        keys = dict.fromkeys(key for each in rows for key in each)
        row, key = next((n, key) for key in keys for n, each in enumerate(rows) if key not in each)
        raise Refusal(
            f"{title((*path, key))} is missing, and other rows of its batch have it",
            "Give every row that feature, with a neutral value where it does not apply",
            row=row,
        )


def require_one_type(values: Sequence[Any], path: Path) -> None:
    names = [type(each).__name__ for each in values]
    require_alike(names, path, "type", "Return the same type for every row")


def require_one_shape(shapes: list[tuple[int, ...]], path: Path, is_ragged: bool = False) -> None:
    """Only the first axis of a feature at the top of a dict can be made ragged."""
    if len(set(shapes)) == 1:
        return
    remedy = "Give it one shape in all rows"
    if is_ragged or () in shapes or len({shape[1:] for shape in shapes}) > 1:
        remedy += ", by padding or resizing it. For several axes that vary, return a tfs.Ragged"
        if all(len(shape) == 3 and shape[0] in (1, 3, 4) for shape in shapes):
            remedy += ", or name it in the ragged of an ImageDecoder's own map"
    elif len(path) == 1 and isinstance(path[0], str):
        remedy += f", or batch it as a Ragged, with stream.map(..., ragged={path[0]!r})"
    else:
        remedy += ", or return it as a feature of a flat dict, and name that in map(..., ragged=)"
    require_alike(shapes, path, "shape", remedy)


def require_unmasked(value: Any, path: Path, row: int = 0) -> None:
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and value.mask.any():
        cause = f"{title(path)} has masked values, which a tensor cannot show"
        raise Refusal(
            cause, "Call .filled() on it, and return the mask as another feature", row=row
        )


def unbatchable(path: Path, reason: object, row: int = 0) -> Refusal:
    return Refusal(
        f"{title(path)} cannot be batched: {str(reason).rstrip('.')}",
        "Return numbers of one dtype, arrays or tensors of those, or bytes",
        row=row,
    )
