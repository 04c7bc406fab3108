"""Whether a folder or glob takes in several splits, such as training and validation data.

Training on those by accident gives no other sign.
"""

from __future__ import annotations

import itertools
import re

from ..._core.errors import ConfigError, TFRecordError
from ..._core.warn import warn
from ..io.filesystem import FileSystem
from ..io.names import shown, split
from ..metadata.tfds_info import read_splits
from .file_names import CODEC_SUFFIX, DATA_SUFFIX, by_form
from .paths import Search

# A split's word, and the word that follows it in the same name, as in dev-clean or test_tube.
_SPLIT = re.compile(
    r"(?<![a-z])(train|val|eval|dev|test)(?:ing|id|idation|(?<=eval)uation)?(?:set)?(?![a-z])"
    rf"(?=[-_. ](?!(?:{DATA_SUFFIX}|{CODEC_SUFFIX})\b)([a-z]+)|)"
)
_PARTITION = re.compile(r"[^/=]+=[^/]*/")
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_ALL = "To read them all, pass a list with a glob for each"


def require_one_split(search: Search, filesystem: FileSystem, has_columns: bool = False) -> None:
    """If folders such as split=train become columns, their rows can still be told apart."""
    folders = list(dict.fromkeys([path.rpartition("/")[0] or "/" for path in search.paths]))
    if len(search.paths) > 1 and not _is_one_tfds_split(search, folders, filesystem):
        _check_names(search, folders, has_columns)


def _is_one_tfds_split(search: Search, folders: list[str], filesystem: FileSystem) -> bool:
    described = {each: splits for each in folders if (splits := read_splits(each, filesystem))}
    versions: dict[str, list[str]] = {}
    for folder in described:
        if _VERSION.fullmatch(split(folder)[1]):
            versions.setdefault(split(folder)[0], []).append(shown(folder))
    if several := next((each for each in versions.values() if len(each) > 1), None):
        raise TFRecordError(
            f"{shown(search.spec)} takes in {len(several)} versions of one dataset, so its records "
            "may come twice",
            remedy=f"Keep to one of these folders: {', '.join(several)}",
            path=several[0],
        )
    chosen = {split(path)[1] for path in search.paths} if described else set()
    places = {
        name: shown(folder)
        for folder, splits in described.items()
        for name, shards in splits.items()
        if not chosen.isdisjoint(shards)
    }
    if len(places) > 1:
        name, folder = next(iter(places.items()))
        raise ConfigError(
            f"{shown(search.spec)} holds the splits {', '.join(places)}",
            remedy=f"Choose one with tfs.tfds({folder!r}, {name!r}), or with a glob. {_ALL}",
            path=folder,
        )
    return bool(places) and len(described) == len(folders)


def _check_names(search: Search, folders: list[str], has_columns: bool) -> None:
    rows = [folder.rstrip("/").split("/") for folder in folders]
    shared = next(
        (n for n, parts in enumerate(zip(*rows, strict=False)) if len(set(parts)) > 1),
        min(map(len, rows)),
    )
    forms = (group[0].split("/", shared)[-1].lower() for group in by_form(search.paths))
    forms = (_PARTITION.sub("", form) if has_columns else form for form in forms)
    words = [found for form in forms if (found := list(_SPLIT.finditer(form)))]
    names = sorted({"/".join(each[1] for each in found) for found in words})
    if len(names) < 2:
        return
    problem, remedy = f"several splits ({', '.join(names)})", f"Name one with a glob. {_ALL}"
    if _are_splits(words):
        raise ConfigError(
            f"{shown(search.spec)} holds {problem}", remedy=remedy, path=shown(search.spec)
        )
    warn(f"{shown(search.spec)} seems to hold {problem}, which are read as one. {remedy}.")


def _are_splits(words: list[list[re.Match[str]]]) -> bool:
    """True of x_train and x_test. Names such as train_station and test_tube only look alike."""
    common = set.intersection(*({each[1] for each in found} for found in words))
    # By the start of a name and by split, the words that follow.
    places: dict[str, dict[str, set[str | None]]] = {}
    for each in itertools.chain.from_iterable(words):
        if each[1] not in common:
            start = re.sub("[0-9]+", "0", each.string[: each.start()].rpartition("/")[2])
            places.setdefault(start, {}).setdefault(each[1], set()).add(each[2])
    pairs = (pair for each in places.values() for pair in itertools.combinations(each.values(), 2))
    return any(None in one or None in other or one & other for one, other in pairs)
