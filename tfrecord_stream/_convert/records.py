"""TFRecords into other shards. Payloads are checked and copied, never parsed."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Sequence

from .._errors import FeatureError, UnfitError, without_remedy
from .._reading.checked import plain_catalog, read_checked
from .._reading.decoding import locate
from .._storage.descriptors import Descriptors
from .._storage.filesystem import FileSystem
from .._storage.listing import list_sources
from .._storage.parallel import progress_bar
from .._storage.paths import DATA_SUFFIX, split
from .._storage.schema import find_schema
from .._storage.tfds_info import read_splits
from .job import Destination, Written

_ENDING = re.compile(rf"([-_.]\d+(-of-\d+)?)?(\.({DATA_SUFFIX}|gz|zlib))*\Z")


def convert_records(specs: Sequence[str], destination: Destination) -> list[Written]:
    filesystem = FileSystem()
    try:
        (infos,), _ = list_sources(specs, filesystem)
    except UnfitError as error:  # A TFDS folder of several splits.
        raise UnfitError(
            f"{without_remedy(error)}. Name the shards of one split with a glob."
        ) from None
    try:
        features = find_schema([info.path for info in infos], filesystem)
    except FeatureError as error:
        raise FeatureError(
            f"{without_remedy(error)}. Convert only files that share a valid schema."
        ) from None
    if read_splits(split(infos[0].path)[0], filesystem):
        warnings.warn(
            "TFDS's metadata does not describe the new shards. Read them with features={...}.",
            stacklevel=2,
        )
    stems = {_ENDING.sub("", split(info.path)[1]) for info in infos}
    name = destination.name or (stems.pop() if len(stems) == 1 else "data")
    catalog, records = plain_catalog(infos, filesystem), 0
    with contextlib.ExitStack() as stack:
        shards = destination.open(name)
        stack.callback(shards.discard)
        descriptors = stack.enter_context(contextlib.closing(Descriptors(filesystem)))
        bar = stack.enter_context(progress_bar("Converting", int(catalog.sizes.sum())))
        for file in range(len(catalog)):
            for block, frames, faults in read_checked(catalog, file, descriptors, bar):
                for row, fault in faults.items():
                    raise locate(fault, frames, row, catalog)
                shards.add_many(block.buffer, block.bounds)
                records += block.records
        return [Written(destination.prefix(name), shards.publish(features), records, features)]
