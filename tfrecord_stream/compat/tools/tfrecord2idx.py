"""Writes index files, with one line of `<offset> <size>` for each record."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

import numpy as np

from ..._core.arrays import ints
from ..._core.errors import TFRecordError
from ..._storage.discovery.listing import Path
from ..._storage.framing.cursor import Cursor
from ..._storage.framing.sniff import sniff
from ..._storage.index.index_file import encode_index
from ..._storage.io.atomic import write_atomically
from ..._storage.io.filesystem import FileSystem
from ..._storage.io.names import shown
from ..._storage.io.open_files import OpenFiles
from .._errors import translated
from .._job import describe

__all__ = ["create_index", "create_indices", "main"]

_DATA_SUFFIX, _INDEX_SUFFIX = ".tfrecord", ".tfindex"


def create_index(tfrecord_file: Path, index_file: Path) -> None:
    """Writes the index of one file, or nothing if the file is cut or a header is damaged.

    The offsets of a compressed file are those of its inflated content.
    """
    filesystem = FileSystem()
    info, target = describe(tfrecord_file, filesystem), os.path.realpath(index_file)
    if target == os.path.realpath(info.path):
        raise ValueError(f"The index would overwrite the data in {target}. Give it another name.")
    ends = [ints([0])]
    with translated(), contextlib.closing(OpenFiles(filesystem)) as open_files:
        for block in Cursor(open_files, info, sniff(open_files, info)).blocks(keep=False):
            if block.fault:
                raise block.fault.at(shown(info.path), block.record, block.offset)
            ends.append(block.bounds[1:] + block.offset)
    try:
        write_atomically(target, encode_index(np.concatenate(ends)))
    except OSError as error:  # It names the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(index_file)) from None


def create_indices(tfrecord_dir: Path) -> None:
    """Writes NAME.tfindex beside each NAME.tfrecord that lies directly in a folder."""
    names = [
        name.removesuffix(_DATA_SUFFIX)
        for name in sorted(os.listdir(tfrecord_dir))
        if name.endswith(_DATA_SUFFIX) and not name.startswith(".")
    ]
    if not names:
        raise FileNotFoundError(
            f"{os.fspath(tfrecord_dir)} holds no *{_DATA_SUFFIX} file. Index files of other names "
            "one by one, or with `tfrecord-stream index`."
        )
    for name in names:
        stem = os.path.join(tfrecord_dir, name)
        create_index(stem + _DATA_SUFFIX, stem + _INDEX_SUFFIX)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tfrecord_stream.compat.tools.tfrecord2idx", description=__doc__
    )
    parser.add_argument("data", help="a file; or a folder, to index each *.tfrecord as *.tfindex")
    parser.add_argument("index", nargs="?", help="where the index of a file goes")
    arguments = parser.parse_args()
    is_folder = os.path.isdir(arguments.data)
    if is_folder and arguments.index is not None:
        parser.error("a folder's indexes go beside its files, so leave out the second argument")
    if not is_folder and arguments.index is None:
        parser.error(f"{arguments.data} is not a folder, so give the path of its index too")
    try:
        if is_folder:
            create_indices(arguments.data)
        else:
            create_index(arguments.data, arguments.index)
    except (TFRecordError, OSError, ValueError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
