"""Other messages than Example, in shuffled batches: a Waymo scenario, and lists of Examples."""

from __future__ import annotations

import os
import random
import runpy
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from .isolation import Isolated, median_rate, print_table, ratio_spread, ratios_of, take_turns
from .readers import Sizes
from .speed import rate_of
from .workloads import CORES, ROOT, SHARDS, Records, Workload, payloads_in

_SAMPLE = "samples/waymo/motion_data_one_scenario.tfrecord"
_TYPES = ROOT / "messages.descriptors"
_STATE = ["center_x", "center_y", "heading", "velocity_x", "velocity_y", "valid"]
_ITEM = {"label": "int", "id": "int", **{f"f{n}": "float" for n in range(10)}}
_PATHS = {
    "Scenario": [
        *(f"tracks.states.{name}" for name in _STATE),
        *(f"map_features.lane.polyline.{axis}" for axis in "xy"),
    ],
    "ExampleList": {f"examples.{name}": kind for name, kind in _ITEM.items()},
}
_BATCHES = {"Scenario": 16, "ExampleList": 64}


def _class_of(name: str) -> Any:
    files = descriptor_pb2.FileDescriptorSet.FromString(_TYPES.read_bytes()).file
    return message_factory.GetMessages(files)[name]


def _write_types() -> None:
    schemas = runpy.run_path(str(ROOT.parents[1] / "tests/messages/schemas.py"))
    text = schemas["WAYMO"] + "ExampleList: repeated tfrecord_stream.Example examples=1"
    file = schemas["declare"](text, enums={"ObjectType": range(5)})["Scenario"].DESCRIPTOR.file
    files = descriptor_pb2.FileDescriptorSet()
    for each in (*file.dependencies, file):
        files.file.add().ParseFromString(each.serialized_pb)
    ROOT.mkdir(parents=True, exist_ok=True)
    _TYPES.write_bytes(files.SerializeToString())


def _scenarios(records: int) -> Records:
    if "TFRECORD_STREAM_TESTDATA" not in os.environ:
        sys.exit(f"Set TFRECORD_STREAM_TESTDATA to a folder that holds {_SAMPLE}.")
    return iter([*payloads_in(Path(os.environ["TFRECORD_STREAM_TESTDATA"], _SAMPLE))] * records)


def _lists(records: int) -> Records:
    rng, message = np.random.default_rng(0), _class_of("ExampleList")
    for _ in range(records):
        made = message()
        for _ in range(50):
            features = made.examples.add().features.feature
            for name, kind in _ITEM.items():
                if kind == "int":
                    features[name].int64_list.value.append(rng.integers(1 << rng.integers(1, 25)))
                else:
                    features[name].float_list.value.append(rng.random())
        yield made.SerializeToString()


_WORKLOADS = {
    "Scenario": Workload("scenario", 320, _scenarios, {}, shuffle_buffer=100),
    "ExampleList": Workload("lists", 9600, _lists, {}, shuffle_buffer=1000),
}


def _ours(name: str, workers: int) -> Sizes:
    import tfrecord_stream as tfs

    files, message = _WORKLOADS[name].files, _class_of(name)
    stream = tfs.TFRecordStream(files, _PATHS[name], message=message, shuffle=True)
    batches = stream.batch(_BATCHES[name])
    loader = tfs.StreamLoader(batches, num_workers=workers, persistent_workers=workers > 0)
    return (len(next(iter(batch.values()))) for _ in count() for batch in loader)


def _tf_data(name: str, in_batches: int) -> Sizes:
    """Its two settings parse a batch at once, or each record and then batch them as ragged."""
    import tensorflow as tf

    source, size = b"bytes://" + _TYPES.read_bytes(), _BATCHES[name]

    def fields(payloads: Any, message: str, types: dict[str, Any]) -> list[Any]:
        """Each field's values, with a row for each of the payloads, however those are nested."""
        flat = payloads.flat_values if isinstance(payloads, tf.RaggedTensor) else payloads
        sizes, columns = tf.io.decode_proto(flat, message, [*types], [*types.values()], source)
        made = []
        for n, (field, column) in enumerate(zip(types, columns, strict=True)):
            if message in ("ObjectState", "MapPoint") or field == "lane":
                column = column[:, 0]
            else:
                column = tf.RaggedTensor.from_tensor(column, sizes[:, n])
            made.append(column if flat is payloads else payloads.with_flat_values(column))
        return made

    def scenarios(payloads: Any) -> list[Any]:
        tracks, places = fields(payloads, name, {"tracks": tf.string, "map_features": tf.string})
        (states,) = fields(tracks, "Track", {"states": tf.string})
        (lanes,) = fields(places, "MapFeature", {"lane": tf.string})
        (points,) = fields(lanes, "LaneCenter", {"polyline": tf.string})
        types = [tf.float64] * 2 + [tf.float32] * 3 + [tf.bool]
        found = fields(states, "ObjectState", dict(zip(_STATE, types, strict=True)))
        return found + fields(points, "MapPoint", {"x": tf.float64, "y": tf.float64})

    def lists(payloads: Any) -> list[Any]:
        (examples,) = fields(payloads, name, {"examples": tf.string})
        types = {"int": tf.int64, "float": tf.float32}
        spec = {key: tf.io.FixedLenFeature((), types[kind]) for key, kind in _ITEM.items()}
        columns = tf.io.parse_example(examples.flat_values, spec).values()
        return [examples.with_flat_values(column) for column in columns]

    work, auto = _WORKLOADS[name], tf.data.AUTOTUNE
    parse = scenarios if name == "Scenario" else lists
    dataset = tf.data.Dataset.from_tensor_slices(work.files).shuffle(SHARDS).repeat()
    dataset = dataset.interleave(tf.data.TFRecordDataset, 4).shuffle(work.shuffle_buffer)
    if in_batches:
        dataset = dataset.batch(size).map(lambda payloads: tuple(parse(payloads)), auto)
    else:
        dataset = dataset.map(lambda one: tuple(c[0] for c in parse(one[None])), auto)
        dataset = dataset.ragged_batch(size)
    return (size for _ in dataset.prefetch(auto))


def _ptars(name: str, threads: int) -> Sizes:
    """It only decodes, and every field. So it gets the payloads in memory, without checksums."""
    import ptars

    described, size = _class_of(name).DESCRIPTOR, _BATCHES[name]
    files = [*described.file.dependencies, described.file]
    handler = ptars.HandlerPool(files).get_for_message(described)
    payloads = [each for path in _WORKLOADS[name].files for each in payloads_in(path)]

    def decode(_: int) -> int:
        return len(handler.list_to_record_batch(random.sample(payloads, size)))

    pool = ThreadPoolExecutor(threads)
    return (sum(pool.map(decode, range(threads))) for _ in count())


# Each with its settings.
_READERS: dict[str, tuple[Callable[[str, int], Sizes], list[int]]] = {
    "StreamLoader": (_ours, [0, CORES]),
    "tf.data": (_tf_data, [0, 1]),
    "ptars": (_ptars, [1, CORES]),
}


def turns(name: str, reader: str, setting: int) -> Iterator[float]:
    sizes = _READERS[reader][0](name, setting)
    next(sizes)
    while True:
        rate_of(sizes, 0.5, 8)
        yield rate_of(sizes, 1.5, 12)


def report(rounds: int) -> None:
    _write_types()
    rows = []
    for name, work in _WORKLOADS.items():
        work.write()
        entrants = [(reader, each) for reader, (_, own) in _READERS.items() for each in own]
        taken = take_turns({each: Isolated(turns, name, *each) for each in entrants}, rounds)
        print({each: median_rate(rates) for each, rates in taken.items()}, file=sys.stderr)
        best_last = sorted(taken.items(), key=lambda each: statistics.median(each[1]))
        rates = {reader: own for (reader, _), own in best_last}
        ours, *others = (rates[reader] for reader in _READERS)
        cells = (f"{median_rate(own)}: {ratio_spread(ratios_of(ours, own))}" for own in others)
        rows.append([work.folder, median_rate(ours), *cells])
    print_table(["Records/s, and our ratio to it", *_READERS], rows)
