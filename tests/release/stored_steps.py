"""Pipelines whose states have version 2 or 3. An entry in their states.json must never change.

`python -m tests.release.stored_steps` adds the states of new entries to that of today's version.
"""

import json
from itertools import islice

import tfrecord_stream as tfs

from .stored import STORED

PATH = STORED.with_name("version-2") / "states.json"
PATHS = {2: PATH, 3: STORED.with_name("version-3") / "states.json"}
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


def following(name, state, workers=0):
    """The next items of rank 1 of 2."""
    loader = tfs.StreamLoader(PIPELINES[name](rank=1, world_size=2), num_workers=workers)
    loader.load_state_dict(state)
    return [[row.tolist() for row in item["id"]] for item in islice(loader, 20)]


def saved_state(name):
    options = {"weights": (2, 1)} if name == "other weights" else {}
    loader = tfs.StreamLoader(PIPELINES[name](rank=0, world_size=3, **options))
    list(islice(loader, 2))
    return json.loads(json.dumps(loader.state_dict()))


if __name__ == "__main__":
    path = PATHS[max(PATHS)]
    known = json.loads(path.read_text()) if path.exists() else {}
    for name in PIPELINES.keys() - known.keys():
        known[name] = {"state": (state := saved_state(name)), "following": following(name, state)}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(dict(sorted(known.items()))) + "\n")
