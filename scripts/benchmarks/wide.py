"""Each layout of the wide set through each of our interfaces, beside tf.data.

As in speed.py, the readers stay alive and take turns, and a ratio is taken within a round. To keep
the run short, those of one library share a process.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .isolation import Isolated, median_rate, print_table, ratio_spread, ratios_of, take_turns
from .layouts import LAYOUTS, Layout, Stored
from .readers import Sizes, tf_records
from .speed import rate_of

_KEPT = 0.55


def _features(layout: Layout) -> dict[str, Any]:
    import tfrecord_stream as tfs

    features = {n: tfs.Feature(**dataclasses.asdict(each)) for n, each in layout.features.items()}
    for name, keys in layout.stacks.items():
        members = [features.pop(key) for key in keys]
        features[name] = dataclasses.replace(members[0], key=keys)
    return features


def _is_kept(name: str, batch: dict[str, Any]) -> Any:
    return batch[name] < _KEPT


def _rows(layout: Layout) -> Any:
    import tfrecord_stream as tfs

    rows = tfs.TFRecordStream(layout.work.files, _features(layout), shuffle=True)
    if not layout.filter_by:
        return rows
    return rows.filter(functools.partial(_is_kept, layout.filter_by), batched=True)


def _epochs(loader: Iterable[Any], layout: Layout) -> Sizes:
    name = next(iter(layout.features))
    return (len(batch[name]) for _ in itertools.count() for batch in loader)


def _stream_loader(layout: Layout) -> Sizes:
    import tfrecord_stream as tfs

    return _epochs(tfs.StreamLoader(_rows(layout).batch(layout.batch)), layout)


def _stock(workers: int, layout: Layout) -> Sizes:
    from torch.utils.data import DataLoader

    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return _epochs(DataLoader(_rows(layout), layout.batch, **options), layout)


def _indexed(layout: Layout) -> Sizes | None:
    from torch.utils.data import DataLoader

    import tfrecord_stream as tfs

    if layout.filter_by:
        return None
    dataset = tfs.IndexedDataset(layout.work.files, _features(layout))
    return _epochs(DataLoader(dataset, layout.batch, shuffle=True), layout)


def _arrow(layout: Layout) -> Sizes | None:
    """In file order, since it does not shuffle."""
    from tfrecord_stream import arrow

    if layout.filter_by:
        return None
    return _epochs(
        arrow.read(layout.work.files, _features(layout), batch_size=layout.batch), layout
    )


OURS: dict[str, Callable[[Layout], Sizes | None]] = {
    "StreamLoader": _stream_loader,
    "DataLoader": functools.partial(_stock, 0),
    "DataLoader, 2 workers": functools.partial(_stock, 2),
    "IndexedDataset": _indexed,
    "Arrow": _arrow,
}


def _tf_feature(stored: Stored, is_sparse: bool) -> Any:
    import tensorflow as tf

    kind = {"int": tf.int64, "float": tf.float32, "byte": tf.string}[stored.type]
    if stored.sequence:
        return tf.io.FixedLenSequenceFeature(stored.shape, kind)
    if None in stored.shape:
        return tf.io.VarLenFeature(kind) if is_sparse else tf.io.RaggedFeature(kind)
    return tf.io.FixedLenFeature(() if stored.dtype else stored.shape, kind)


def _tf_data(readers: int, is_sparse: bool, layout: Layout) -> Sizes | None:
    import tensorflow as tf

    stored = layout.features
    if is_sparse and not any(None in each.shape for each in stored.values()):
        return None
    specs = {name: _tf_feature(each, is_sparse) for name, each in stored.items()}
    lists = {name: specs.pop(name) for name, each in stored.items() if each.sequence}

    def parse(payloads: Any) -> Any:
        if lists:
            return tf.io.parse_sequence_example(payloads, specs, lists)
        batch = tf.io.parse_example(payloads, specs)
        for name, each in stored.items():
            if each.dtype:
                values = tf.io.decode_raw(batch[name], each.dtype)
                batch[name] = tf.reshape(values, (-1, *each.shape))
        if not layout.filter_by:
            # Rebuilding ragged or sparse tensors in Python would take most of its time.
            return tf.nest.flatten(batch, expand_composites=True)
        kept = tf.where(_is_kept(layout.filter_by, batch))[:, 0]
        return {name: tf.gather(column, kept) for name, column in batch.items()}

    # Filtering many batches at once is its faster way.
    dataset = tf_records(layout.work, readers).batch(layout.batch * (8 if layout.filter_by else 1))
    dataset = dataset.map(parse, tf.data.AUTOTUNE)
    dataset = dataset.rebatch(layout.batch) if layout.filter_by else dataset
    return (layout.batch for _ in dataset.prefetch(tf.data.AUTOTUNE))


PEERS: dict[str, Callable[[Layout], Sizes | None]] = {
    f"{readers} readers, sparse={is_sparse}": functools.partial(_tf_data, readers, is_sparse)
    for readers in (0, -1)
    for is_sparse in (False, True)
}


def _wait_until_idle() -> None:
    """One reader's prefetching must not run into the next one's turn."""
    time.sleep(0.03)  # For workers, which fetch only a few batches ahead.
    while True:
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.004:
            return


def turns(name: str, readers: list[str], seconds: float) -> Iterator[dict[str, float]]:
    made = {reader: (OURS | PEERS)[reader](LAYOUTS[name]) for reader in readers}
    running = [(reader, sizes) for reader, sizes in made.items() if sizes]
    while True:
        rates = {}
        for reader, sizes in running:
            rate_of(sizes, seconds / 3, 8)  # What was prefetched between turns does not count.
            rates[reader] = rate_of(sizes, seconds, 12)
            _wait_until_idle()
        running.reverse()
        yield rates


def report(names: list[str], rounds: int, seconds: float) -> None:
    rows, medians = [], []
    for name in names:
        LAYOUTS[name].work.write()
        for path in LAYOUTS[name].work.files:
            Path(path).read_bytes()
        groups = [list(PEERS), list(OURS)]
        taken = take_turns({n: Isolated(turns, name, groups[n], seconds) for n in (0, 1)}, rounds)
        peers, ours = ({k: [each[k] for each in own] for k in own[0]} for own in taken.values())
        peer = max(peers.values(), key=statistics.median)
        ratios = {reader: ratios_of(rates, peer) for reader, rates in ours.items()}
        cells = [ratio_spread(ratios[each]) if each in ratios else "cannot" for each in OURS]
        rows.append([name, median_rate(peer), *cells])
        medians.append(statistics.median(ratios["StreamLoader"]))
    print_table(["Ratio to tf.data", "tf.data, rows/s", *OURS], rows)
    print(f"StreamLoader: median {statistics.median(medians):.1f}x, worst {min(medians):.1f}x.\n")
