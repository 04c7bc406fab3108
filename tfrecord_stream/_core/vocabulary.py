"""Checks the arguments of a `Feature` that turns strings into ids."""

from __future__ import annotations

import numbers
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any


def checked_vocabulary(words: Any) -> tuple[bytes, ...]:
    if isinstance(words, str | bytes | os.PathLike):
        raise TypeError(
            f"vocabulary is {words!r}, and not a list of strings. For a file with one on each "
            "line, pass Path(name).read_bytes().splitlines()."
        )
    if isinstance(words, Mapping | Set) or not isinstance(words, Iterable):
        raise TypeError(
            f"vocabulary is a {type(words).__name__}. Pass a list of strings in the order of their "
            "ids."
        )
    encoded = []
    for place, word in enumerate(words):
        if not isinstance(word, str | bytes):
            raise TypeError(f"vocabulary[{place}] is {word!r}. Pass only str or bytes.")
        encoded.append(word.encode() if isinstance(word, str) else bytes(word))
    if not encoded:
        raise ValueError("vocabulary is empty. Pass at least one string, or only hash_buckets.")
    if len(set(encoded)) < len(encoded):
        ((word, times),) = Counter(encoded).most_common(1)
        raise ValueError(f"vocabulary has {word!r} {times} times. Keep one, so that it has one id.")
    return tuple(encoded)


def checked_default(default: Any, vocabulary: Any, buckets: int | None) -> Any:
    """An id, a string that has one, an empty list, or None."""
    if isinstance(default, str | bytes):
        word = default.encode() if isinstance(default, str) else bytes(default)
        if not buckets and word not in vocabulary:
            raise ValueError(
                f"The default {default!r} is not in the vocabulary. Add it, or pass an id."
            )
        return word
    if isinstance(default, numbers.Integral) and -(1 << 63) <= int(default) < 1 << 63:
        return int(default)
    if default is None or (isinstance(default, list | tuple) and not default):
        return default
    raise ValueError(f"The default {default!r} does not fit ids. Pass one id, or one string.")
