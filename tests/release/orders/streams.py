"""The streams of the stored orders, before they are batched.

Stored pickles name the functions of this module, so those keep their names and their place.
"""

import torch

import tfrecord_stream as tfs

DOCUMENTS = {"id": "int", "tokens": tfs.Feature("int", (None,))}
EPISODES = {"id": "int", "frames": tfs.Feature("byte", (None,))}
ID = {"id": "int"}


def draw(rng):
    """NumPy keeps the raw bits of a generator the same for ever, but not its distributions."""
    return int(rng.bit_generator.random_raw()) >> 40


def with_draw(row, rng):
    return {**row, "draw": draw(rng)}


def with_batch_draws(batch, rng):
    return {**batch, "draws": torch.tensor([draw(rng) for _ in batch["id"]])}


def is_long(batch):
    return batch["tokens"].lengths >= 4


def is_rare(row):
    return row["id"] % 23 == 0


def is_lucky(row, rng):
    return draw(rng) % 3 > 0


def are_lucky(batch, rng):
    return torch.tensor([draw(rng) % 3 > 0 for _ in batch["id"]])


def pieces(row):
    for start in range(2, len(row["tokens"]), 4):
        yield {"id": row["id"], "tokens": row["tokens"][start : start + 4]}


def long_ones(stream):
    return stream.filter(is_long, batched=True)


def packed(stream):
    return stream.pack("tokens", 24, separator=-1)


def packed_whole(stream):
    return stream.pack("tokens", 24, split=False)


def cut(stream):
    return stream.flat_map(pieces)


def unrolled(stream):
    return stream.unroll(["tokens"], {"tokens": [-1, 0, 2]})


def filmed(stream):
    return stream.unroll(["frames"], {"frames": [0, 1]})


def drawing(stream):
    return stream.map(with_draw)


def gambling(stream):
    return stream.map(with_draw).filter(is_lucky).filter(are_lucky, batched=True)


def through(stream, steps):
    for step in steps:
        stream = step(stream)
    return stream


def files(names, *steps, features=DOCUMENTS, **fixed):
    """What makes a stream of one dataset, or of a dict of them with weights."""

    def make(folder, **options):
        if isinstance(names, str):
            paths = f"{folder}/{names}-*"
        else:
            paths = {f"{folder}/{name}-*": weight for name, weight in names.items()}
        options = {"shuffle": True, "shuffle_buffer": 12, "seed": 5, **fixed, **options}
        return through(tfs.TFRecordStream(paths, features, **options), steps)

    return make


def mix(makers, usual_weights, *steps, **fixed):
    """What makes a mix. It holds the streams that `weights` names, and `inner` is their weights."""

    def make(folder, weights=usual_weights, inner=None, **options):
        own = {"inner": {"weights": inner}} if inner else {}
        streams = {name: makers[name](folder, **own.get(name, {})) for name in weights}
        return through(tfs.mix(streams, weights, **fixed, **options), steps)

    return make


WEIGHTED = {"web": 5, "code": 2.5, "tiny": 0.3}
WITH_GZIP = {"gzip": 3, "code": 1, "tiny": 0.2}
ENDLESS = {"stop": "never"}
IN_ORDER = {"shuffle": False, "shuffle_buffer": None}
GLOBAL = {"shuffle": "global", "shuffle_buffer": None}
DEFAULT = {"shuffle_buffer": None}
UNCOUNTED = {"count": False}

PLAIN = {
    "shuffled": files("web"),
    "long windows": files("web", shuffle_buffer=200),
    "global": files("web", **GLOBAL),
    "in order": files("web", **IN_ORDER),
    "endless": files("code", **ENDLESS),
    "endless, tiny": files("tiny", **ENDLESS, **DEFAULT),
    "endless, in order": files("code", **ENDLESS, **IN_ORDER),
    "weighted": files(WEIGHTED),
    "weighted, global": files(WEIGHTED, **GLOBAL),
    "weighted, in order": files(WEIGHTED, **IN_ORDER),
    "weighted, first": files(WEIGHTED, stop="first"),
    "weighted, first, global": files(WEIGHTED, stop="first", **GLOBAL),
    "weighted, first, in order": files(WEIGHTED, stop="first", **IN_ORDER),
    "weighted, endless": files(WEIGHTED, **ENDLESS),
    "weighted, endless, global": files(WEIGHTED, **ENDLESS, **GLOBAL),
    "weighted, endless, in order": files(WEIGHTED, **ENDLESS, **IN_ORDER),
    "epochs of 20": files(WEIGHTED, **ENDLESS, steps_per_epoch=20),
    "subset": files("web", subset="[7%:61%]+[-300:]"),
    "subset, weighted gzip": files(WITH_GZIP, subset="[10%:85%]"),
    "gzip": files("gzip"),
    "gzip, in order": files("gzip", **IN_ORDER),
    "gzip, endless": files(WITH_GZIP, **ENDLESS),
    "uncounted": files("gzip", **UNCOUNTED),
    "uncounted, weighted": files(WITH_GZIP, **UNCOUNTED),
    "uncounted, in order": files("code", **UNCOUNTED, **IN_ORDER),
    "uncounted, endless": files(WITH_GZIP, **UNCOUNTED, **ENDLESS),
    "default window": files("long", features=ID, **DEFAULT),
    "default window by bytes": files("heavy", **DEFAULT),
    "draws": files("code", drawing),
    "draws of batches": files("code", batch_transform=with_batch_draws, batch_size=4),
}

FINITE_STREAMS = {
    "code": files("code", long_ones, shuffle_buffer=24),
    "gzip": files("gzip", subset="[:30%]", seed=6, shuffle_buffer=24),
    "tiny": files("tiny", cut),
}
ENDLESS_STREAMS = {
    "web": files("web", long_ones, **ENDLESS),
    "code": files("code", **ENDLESS, seed=6),
    "gzip": files("gzip", long_ones, **ENDLESS, **UNCOUNTED),
    "tiny": files("tiny", cut, **ENDLESS),
}
PACKED_STREAMS = {
    "web": files("web", packed, **ENDLESS, shuffle_buffer=40),
    "code": files("code", packed_whole, **ENDLESS, shuffle_buffer=40),
    "gzip": files("gzip", packed, **ENDLESS, shuffle_buffer=40),
}
NESTED_STREAMS = {
    "inner": mix(ENDLESS_STREAMS, {"code": 3, "tiny": 1}, long_ones, seed=2),
    "web": ENDLESS_STREAMS["web"],
}
FINITE_WEIGHTS = {"code": 2, "gzip": 3, "tiny": 0.2}

WITH_STEPS = {
    "filter": files("code", long_ones),
    "filter, wide": files("web", long_ones),
    "filter, endless": files(WEIGHTED, long_ones, **ENDLESS),
    "filter, empty windows": files("code", lambda stream: stream.filter(is_rare), **ENDLESS),
    "filter, global": files("code", long_ones, **GLOBAL),
    "filter, in order": files("code", long_ones, **IN_ORDER),
    "filter, first": files(WEIGHTED, long_ones, stop="first"),
    "filter, subset": files("web", long_ones, subset="[20%:45%]"),
    "filter, gzip": files("gzip", long_ones, shuffle_buffer=30),
    "filter, uncounted": files("gzip", long_ones, **UNCOUNTED, shuffle_buffer=30),
    "filter, default window": files("heavy", long_ones, **DEFAULT),
    "flat_map": files("code", cut),
    "flat_map, endless": files("web", cut, **ENDLESS),
    "pack": files("code", packed, shuffle_buffer=30),
    "pack, whole": files("code", packed_whole, shuffle_buffer=30),
    "pack, endless": files(WEIGHTED, packed, **ENDLESS, shuffle_buffer=30),
    "pack, in order": files("code", packed, **IN_ORDER, **ENDLESS),
    "pack, epochs of 20": files("web", packed_whole, **ENDLESS, steps_per_epoch=20),
    "pack, uncounted": files(WITH_GZIP, packed, **ENDLESS, **UNCOUNTED, shuffle_buffer=30),
    "several steps": files("code", long_ones, cut, packed, drawing, shuffle_buffer=30),
    "unroll": files("code", unrolled, subset="[:40%]"),
    "unroll, endless": files("code", long_ones, unrolled, **ENDLESS),
    "frames": files("episodes", filmed, features=EPISODES, **DEFAULT),
    "frames, in parts": files("episodes", filmed, features=EPISODES, **ENDLESS, shuffle_buffer=40),
    "documents": files("code", shuffle_buffer=40),
    "documents, endless": files("web", **ENDLESS, shuffle_buffer=40),
    "draws in windows": files("code", gambling, drawing, shuffle_buffer=70),
    "mix": mix(FINITE_STREAMS, FINITE_WEIGHTS, source_key="from"),
    "mix, in order": mix(
        {"code": files("code", cut, **IN_ORDER), "gzip": files("gzip", **IN_ORDER)},
        {"code": 1, "gzip": 2},
        long_ones,
    ),
    "mix, first": mix(FINITE_STREAMS, {"code": 2, "gzip": 3}, stop="first"),
    "mix, then pack": mix(FINITE_STREAMS, FINITE_WEIGHTS, packed_whole),
    "mix, endless": mix(ENDLESS_STREAMS, {"web": 5, "code": 2, "tiny": 0.5}, seed=3),
    "mix, endless, then pack": mix(ENDLESS_STREAMS, {"web": 3, "code": 2, "gzip": 1}, packed),
    "mix of packs": mix(PACKED_STREAMS, {"web": 4, "code": 1, "gzip": 2}, source_key="from"),
    "mix, nested": mix(NESTED_STREAMS, {"inner": 2, "web": 1}, drawing),
    "mix, epochs of 20": mix(ENDLESS_STREAMS, {"web": 1, "code": 2}, steps_per_epoch=20),
    "mix, default windows": mix(
        {"heavy": files("heavy", long_ones, **DEFAULT), "code": files("code", **DEFAULT)},
        {"heavy": 1, "code": 1},
        packed,
    ),
}
STREAMS = PLAIN | WITH_STEPS
