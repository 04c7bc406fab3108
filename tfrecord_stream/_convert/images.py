"""A folder of class folders of images, in the ImageNet layout. No image is encoded again."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.errors import ConfigError, TFRecordError, problem_of, with_remedy
from .._core.system import with_slashes
from .._core.threads import map_parallel
from .._core.warn import warn
from .._storage.io.names import is_local, join, shown
from .._writing.target import Target
from .job import Destination, Part, Piece, Record, Written, abridged, write_parts

_SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp")
_SUFFIXES += (".tif", ".tiff", ".ppm", ".pgm")
_MAGIC = re.compile(rb"(?s)\xff\xd8|\x89PNG|BM|GIF8|RIFF....WEBP|II[*+]\0|MM\0[*+]|P[1-6]")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
_CLASSES_SUFFIX = ".classes.txt"
# Shuffled reads are slow on disks and network folders, unless several are under way.
_READERS, _READ_AHEAD = 8, 64
# For a cluster. The size is ImageNet's mean, which saves asking for that of each file.
_PIECE_IMAGES, _IMAGE_BYTES = 256, 110_000


class _Image(NamedTuple):
    label: int
    class_name: str
    # The path inside the folder of its class.
    name: str

    def path(self, folder: str) -> str:
        return join(folder, f"{self.class_name}/{self.name}")


def holds_images(folder: str) -> bool:
    """Judged by the first files, since a whole tree can take minutes to list."""
    paths = list(itertools.islice(_files(folder), 1000))
    return bool(paths) and 4 * sum(map(_is_image, paths)) > len(paths)


def convert_images(folder: str, destination: Destination, seed: int) -> list[Written]:
    classes = [each.name for each in _children(folder) if each.is_dir()]
    _check_classes(folder, classes, destination)
    images: list[_Image] = []
    others = [with_slashes(each.path) for each in _children(folder) if not each.is_dir()]
    for number, name in enumerate(classes, 1):
        inside = join(folder, f"{name}/")
        for path in _files(inside):
            if _is_image(path):
                images.append(_Image(number, name, path.removeprefix(inside)))
            else:
                others.append(path)
    if not images:
        raise ConfigError(
            f"{folder} has no class folder with images",
            remedy=f"Arrange it as {folder}/CLASS/IMAGE",
            path=folder,
        )
    if others:
        warn(
            f"Left out these files, which are not images inside a class folder: {abridged(others)}"
        )

    order = np.random.default_rng(seed).permutation(len(images)).tolist()
    shuffled = [images[image] for image in order]
    part = Part(
        destination.name or os.path.basename(folder),
        folder,
        len(images),
        functools.partial(_read, folder, shuffled),
        functools.partial(_pieces, folder, shuffled),
    )
    path = destination.prefix(part.name) + _CLASSES_SUFFIX
    text = os.fsencode("".join(f"{name}\n" for name in classes))
    _compare_classes(folder, classes, path, destination.target)
    return write_parts([part], destination, {path: text})


def _pieces(folder: str, images: list[_Image]) -> list[Piece]:
    runs = (images[n : n + _PIECE_IMAGES] for n in range(0, len(images), _PIECE_IMAGES))
    return [
        Piece(folder, len(run) * _IMAGE_BYTES, functools.partial(_read, folder, run))
        for run in runs
    ]


def _read(folder: str, images: list[_Image]) -> Iterator[Record]:
    load = functools.partial(_load, folder)
    for start in range(0, len(images), _READ_AHEAD):
        try:
            yield from map_parallel(load, images[start : start + _READ_AHEAD], _READERS)
        except ConfigError as error:
            raise _with_other_bad_files(error, folder, images[start:]) from None


def _with_other_bad_files(error: ConfigError, folder: str, images: list[_Image]) -> TFRecordError:
    """Otherwise it would take a run to find each."""

    def is_bad(path: str) -> bool:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return not _MAGIC.match(file.read(16))
        return True

    paths = [each.path(folder) for each in images]
    found = zip(paths, map_parallel(is_bad, paths, _READERS), strict=True)
    if not (others := sorted(path for path, bad in found if bad and path != error.path)):
        return error
    problem = f"{problem_of(error)}. These are no images either: {abridged(others, 100)}"
    return with_remedy(error, "Replace them, or remove them", problem=problem)


def _load(folder: str, image: _Image) -> Record:
    path = image.path(folder)
    data = Path(path).read_bytes()
    if not _MAGIC.match(data):
        cause = f"starts with {data[:12]!r}, as no image does" if data else "is empty"
        raise ConfigError(f"{path} {cause}", remedy="Replace it, or remove it", path=path)
    features = {
        "image/encoded": data,
        "image/class/label": image.label,
        "image/class/text": os.fsencode(image.class_name),
        "image/filename": os.fsencode(image.name),
    }
    return path, features, None


def _check_classes(folder: str, classes: list[str], destination: Destination) -> None:
    if classes and {name.lower() for name in classes} <= _SPLITS:
        raise ConfigError(
            f"{folder} holds {abridged(classes)}, which are splits and not classes",
            remedy=f"Convert each by itself, starting with {join(folder, classes[0])}",
            path=folder,
        )
    out = destination.target.folder
    if is_local(out) and Path(folder).resolve() in Path(out).resolve().parents:
        raise ConfigError(
            f"{out} lies in {folder}, where it would count as a class",
            remedy="Choose a folder outside",
            path=out,
        )


def _compare_classes(folder: str, classes: list[str], path: str, target: Target) -> None:
    """A validation folder that lacks one class would shift the labels of all the later ones."""
    names = sorted(target.filesystem.names(target.folder) or ())
    lists = (target.inside(name) for name in names if name.endswith(_CLASSES_SUFFIX))
    for other in (each for each in lists if each != path):
        theirs = os.fsdecode(target.filesystem.read_if_present(other) or b"").splitlines()
        if all(a == b for a, b in zip(classes, theirs, strict=False)):
            continue
        problem = f"{folder} and {shown(other)} have different classes, so their labels disagree"
        if set(classes).isdisjoint(theirs):
            warn(f"{problem}. If they are splits of one dataset, name their classes alike.")
            continue
        lacking = abridged(sorted(set(theirs) - set(classes)), 20)
        remedy = (
            f"Add an empty folder to {folder} for each of: {lacking}"
            if set(classes) < set(theirs)
            else "Give both an empty folder for each class that they lack, and convert both into "
            "a new OUT_FOLDER"
        )
        alternative = "if they are different datasets, choose another OUT_FOLDER"
        raise ConfigError(problem, remedy=(remedy, alternative), path=folder)


def _is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def _children(folder: str) -> list[os.DirEntry[str]]:
    """Sorted as torchvision's ImageFolder sorts, so that classes keep their numbers."""
    with os.scandir(folder) as entries:
        visible = [each for each in entries if each.name[0] != "." and each.name != "__MACOSX"]
    return sorted(visible, key=lambda each: each.name)


def _files(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    if (identity := os.path.realpath(folder)) not in above:  # Links may form a loop.
        for each in _children(folder):
            if each.is_dir():
                yield from _files(each.path, (*above, identity))
            else:
                yield with_slashes(each.path)
