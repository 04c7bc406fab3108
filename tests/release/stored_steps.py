"""Pipelines whose states have version 2 or 3. An entry in their states.json must never change.

`python -m tests.release.stored_steps` adds the states of new entries to that of today's version.
"""

import json
from itertools import islice

import tfrecord_stream as tfs

from .stored import STORED

PATHS = {version: STORED.with_name(f"version-{version}") / "states.json" for version in (2, 3)}
FEATURES = {"id": "int", "tags": tfs.Feature("int", (None,))}


def source(files="plain@3", **options):
    options = {"shuffle": True, "shuffle_buffer": 8, "seed": 7, **options}
    return tfs.TFRecordStream(STORED / files, FEATURES, **options)


def by_chance(batch, rng):
    return rng.random(len(batch["id"])) < 0.7


def as_tokens(row):
    return {"id": [row["id"]] * (1 + row["id"] % 5)}


def documents(*files, **options):
    return source(*files, **options).map(as_tokens, ragged="id")


def mixed(weights, stream_options, **options):
    streams = {
        "plain": documents(**stream_options).pack("id", 8),
        "gzip": documents("packed@3", count=False, **stream_options).pack("id", 8, split=False),
    }
    return tfs.mix(streams, dict(zip(streams, weights, strict=True)), **options)


ENDLESS = {"stop": "never"}
PIPELINES = {
    "filter": lambda **o: source(**o).filter(by_chance, batched=True).batch(2),
    "flat_map": lambda **o: source(**o).flat_map(lambda row: [row] * (row["id"] % 3)).batch(2),
    "pack": lambda **o: documents(**o).pack("id", 8, separator=-1).batch(1),
    "unshuffled": lambda **o: documents(shuffle=False, shuffle_buffer=None, **o).pack("id", 8),
    "by length": lambda **o: documents(**o).batch_by_length("id", max_tokens=9),
    "unroll": lambda **o: documents(**o).unroll("id", {"id": [0, 1]}).batch(3),
    "mix": lambda **o: mixed([2, 1], {}, **o).batch(2),
    "first": lambda **o: mixed([2, 1], {}, stop="first", **o).batch(2),
    "endless": lambda **o: mixed([2, 1], ENDLESS, **o).filter(lambda row: row["id"][0] % 4),
    "other weights": lambda weights=(1, 4), **o: mixed(weights, ENDLESS, **o).batch(2),
}


def items_after(name, state, rank, workers=0):
    """Of one of 2 ranks."""
    loader = tfs.StreamLoader(PIPELINES[name](rank=rank, world_size=2), num_workers=workers)
    loader.load_state_dict(state)
    return [[row.tolist() for row in item["id"]] for item in islice(loader, 20)]


def by_step(*ranks):
    """Which rank gets which of a step's items is not promised."""
    return [sorted(step) for step in zip(*ranks, strict=True)]


def following(name, state, workers=0):
    return by_step(*(items_after(name, state, rank, workers) for rank in range(2)))


def stored(version, name):
    """A state, and the steps that followed it. states.json has the items of rank 1."""
    saved = json.loads(PATHS[version].read_text())[name]
    first = json.loads(PATHS[version].with_name("rank-0.json").read_text())[name]
    return saved["state"], by_step(first, saved["following"])


def saved_state(name):
    options = {"weights": (2, 1)} if name == "other weights" else {}
    loader = tfs.StreamLoader(PIPELINES[name](rank=0, world_size=3, **options))
    list(islice(loader, 2))
    return json.loads(json.dumps(loader.state_dict()))


if __name__ == "__main__":
    path = PATHS[max(PATHS)]
    files = path, path.with_name("rank-0.json")
    known, first = (json.loads(file.read_text()) if file.exists() else {} for file in files)
    for name in PIPELINES.keys() - known.keys():
        state = saved_state(name)
        known[name] = {"state": state, "following": items_after(name, state, 1)}
        first[name] = items_after(name, state, 0)
    path.parent.mkdir(exist_ok=True)
    for file, entries in zip(files, (known, first), strict=True):
        file.write_text(json.dumps(dict(sorted(entries.items()))) + "\n")
