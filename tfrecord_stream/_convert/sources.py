"""Tells what kind of data a conversion was given."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal

from .._codec.frames import frame_size
from .._codec.interface import HEADER_SIZE
from .._core.errors import ConfigError
from .._storage.discovery.paths import expand, normalise
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import is_local, shown
from .images import holds_images

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def classify(
    specs: Sequence[str], filesystem: FileSystem
) -> tuple[Literal["hdf5", "images", "tfrecords"], str]:
    """The kind, and the path of an HDF5 file or a folder of images."""
    first = normalise(specs[0])
    if os.path.isdir(first) and holds_images(first):
        if len(specs) > 1:
            raise ConfigError(
                f"{first} holds images, and is one of {len(specs)} sources",
                remedy="Name only the one folder that holds the class folders",
                path=first,
            )
        return "images", first
    infos = expand(first, filesystem)
    path = infos[0].path
    if not is_local(path):
        if path.endswith((".h5", ".hdf5")):
            raise ConfigError(
                f"{shown(path)} is a URL",
                remedy="Download HDF5 files before converting",
                path=shown(path),
            )
    elif _is_hdf5(path):
        if len(specs) + len(infos) > 2:
            raise ConfigError(
                f"{path} is an HDF5 file, and is one of several sources",
                remedy="Convert each by itself; they can share OUT_FOLDER",
                path=path,
            )
        return "hdf5", path
    return "tfrecords", first


def _is_hdf5(path: str) -> bool:
    with open(path, "rb") as file:
        # A user block, as in MATLAB's files, moves the signature to a power of two from 512 on.
        # A record could hold one there too, but then the file starts with a valid header.
        if frame_size(file.read(HEADER_SIZE)) is not None:
            return False
        places = (0, *(512 << n for n in range(16)))
        return any(os.pread(file.fileno(), 8, place) == _HDF5_MAGIC for place in places)
