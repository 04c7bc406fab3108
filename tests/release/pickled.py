"""Objects that users may have pickled. The files in pickles/ were written once, and never change.

To pin a new version of the format, run `python -m tests.release.pickled NAME` with that release.
"""

import contextlib
import json
import os
import pickle
import shutil
import sys
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import tfrecord_stream as tfs
from tests.data import flip
from tfrecord_stream.compat.torch import MultiTFRecordDataset
from tfrecord_stream.vision import ImageDecoder, imagenet

PICKLES = Path(__file__).parent / "pickles"
# A pickle holds absolute paths and the files' times. These are the same on every machine.
HERE, TIME = "/proc/self/cwd", 1_700_000_000


def lay_out(folder):
    shutil.copytree(PICKLES.parent / "version-1", folder, dirs_exist_ok=True)
    shutil.copytree(PICKLES / "data", folder, dirs_exist_ok=True)
    shutil.copy(f"{folder}/other-00000-of-00001", f"{folder}/damaged")
    flip(f"{folder}/damaged", 20)
    for path in Path(folder).rglob("*"):
        os.utime(path, (TIME, TIME))


def add_noise(record, rng):
    return {"id": record["id"], "noise": rng.integers(1000)}


def add_batch_noise(batch, rng):
    return {**batch, "batch_noise": torch.tensor(rng.integers(1000))}


def has_tags(batch):
    return batch["tags"].lengths > 0


def twice(row):
    return [row, row]


class Named(tfs.TFRecordStream):
    name = None


def after(steps, iterable):
    iterator = iter(iterable)
    assert len(list(islice(iterator, steps))) == steps
    return iterator


def objects():
    def stream(files=f"{HERE}/plain@3", features=None, kind=tfs.TFRecordStream, **options):
        features = features or {"id": "int"}
        return kind(files, features, **{"batch_size": 4, "shuffle": True, "seed": 7, **options})

    mixed = {f"{HERE}/packed@3": 0.7, f"{HERE}/other@1": 0.3}
    noisy = stream(transform=add_noise, batch_transform=add_batch_noise, last_batch="pad")
    in_epoch, named, endless = stream(), stream(kind=Named), stream(stop="never", steps_per_epoch=3)
    in_epoch.set_epoch(3)
    named.name = "mine"
    list(endless)
    loader = tfs.StreamLoader(stream(mixed))
    loader.set_epoch(2)
    after(3, loader)
    typed = tfs.TFRecordStream(f"{HERE}/plain@3", batch_size=3)
    photos, small = f"{HERE}/photos", {"train": True, "size": 4}
    original = MultiTFRecordDataset(
        HERE + "/plain-0000{}-of-00003", None, {0: 1, 1: 2}, {"id": "int"}, 8, infinite=False
    )
    list(original)
    rows = tfs.TFRecordStream(f"{HERE}/plain@3", ["id", "tags"], shuffle=True, shuffle_buffer=8)
    tagged = rows.filter(has_tags, batched=True).flat_map(twice).map(dict)
    packs = {"cut": tagged.pack("tags", 4, separator=9), "whole": rows.pack("tags", 4, split=False)}
    mix = tfs.mix(packs, {"cut": 2, "whole": 1}, source_key="from").batch(2)
    after(2, mix_loader := tfs.StreamLoader(mix))
    return {
        "stream in an epoch": in_epoch,
        "subclass": named,
        "endless stream after a pass": endless,
        "iterator": after(5, stream(mixed, shuffle_buffer=16)),
        "iterator of a rank": after(2, stream(rank=1, world_size=2, shuffle="global")),
        "iterator without counts": after(17, stream(mixed, count=False, batch_size=None)),
        "iterator with transforms": after(2, noisy),
        "iterator over damage": after(1, stream(f"{HERE}/damaged", on_error="skip")),
        "iterator of imagenet": after(1, imagenet(photos, batch_size=2, **small)),
        "iterator with a decoder": after(
            1, stream(photos, {"image": "byte"}, batch_transform=ImageDecoder(**small))
        ),
        "zlib tensors of TFDS": tfs.tfds(f"{HERE}/tfds", "train"),
        "loader": loader,
        "iterator of a mix": after(3, mix),
        "loader of a mix": mix_loader,
        "batches by length": after(1, tagged.batch_by_length("tags", max_tokens=6)),
        "unrolled": after(5, rows.unroll("tags", {"tags": [0, 1]})),
        "tensor feature": tfs.Feature("tensor", (None, None), dtype="bfloat16"),
        "indexed": tfs.IndexedDataset(f"{HERE}/other@1"),
        "compat": original,
        "feature": tfs.Feature("float", (None, 2), default=1.5, dtype="float16", key="k"),
        "ragged": next(iter(typed))["tags"],
        "records": list(islice(tfs.TFRecordStream(f"{HERE}/plain@3"), 3)),
    }


def contents(value):
    """What it holds or goes on to give, as JSON."""
    if isinstance(value, tfs.Feature | bytes):
        return repr(value)
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        # JPEG decoders may round differently.
        is_image = value.ndim == 4
        return (np.asarray(value) // 64 if is_image else value).tolist()
    if isinstance(value, dict):
        return {name: contents(each) for name, each in value.items()}
    if isinstance(value, tfs.StreamLoader):
        return [value.state_dict(), *map(contents, value)]
    return [*([value.name] if isinstance(value, Named) else []), *map(contents, value)]


def main(name):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lay_out(folder)
        made = objects()
        stored = {key: pickle.dumps(value, protocol=4) for key, value in made.items()}
        expected = {key: contents(pickle.loads(data)) for key, data in stored.items()}
    (PICKLES / f"{name}.pickle").write_bytes(pickle.dumps(stored, protocol=4))
    (PICKLES / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    from tests.release import pickled  # The pickles must not name __main__.

    pickled.main(sys.argv[1])
