"""Runs the rows of docs/from-tf-data.md. It runs in a process of its own, with TensorFlow.

A check is found by its row's first cell. It gets both cells as functions, which evaluate the page's
own code, and asserts what the third cell says. The results are printed as JSON.
"""

import ast
import functools
import io
import itertools
import json
import os
import re
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch
from PIL import Image

import tfrecord_stream as tfs
from tests.frameworks.test_from_tf_data import PAGE, rows
from tfrecord_stream.vision import ImageDecoder

CHECKS = {}
COUNT = 42
FILES = [f"train-{shard}" for shard in range(6)]
SPEC = {"id": tf.io.FixedLenFeature([], tf.int64), "tokens": tf.io.RaggedFeature(tf.int64)}
FEATURES = {"id": "int", "tokens": tfs.Feature("int", (None,))}
IDS = list(range(COUNT))


def row(*cells):
    def register(check):
        CHECKS.update(dict.fromkeys(cells, check))
        return check

    return register


def feature(values):
    kind = {bytes: "bytes_list", float: "float_list"}.get(type((values or [0])[0]), "int64_list")
    return tf.train.Feature(**{kind: {"value": values}})


def example(**values):
    features = {name: feature(each) for name, each in values.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def write(path, payloads, compression=None):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return [path]


def tokens_of(n):
    return list(range(n + 1, n + 2 + n % 7))


def documents(numbers):
    return [example(id=[n], tokens=tokens_of(n)) for n in numbers]


def parsed(raw):
    return raw.map(lambda record: tf.io.parse_example(record, SPEC))


def dataset(files=FILES):
    return parsed(tf.data.TFRecordDataset(files))


whole_dataset = functools.cache(dataset)  # Tracing it anew for each cell would be slow.


def stream(files=FILES, **options):
    return tfs.TFRecordStream(files, FEATURES, **options)


def ids(items):
    return [np.asarray(item["id"]).tolist() for item in items]


class Cell:
    def __init__(self, code):
        self.code = code

    def __call__(self, **names):
        given = {"tf": tf, "tfs": tfs, "ImageDecoder": ImageDecoder, "files": FILES}
        given |= {"spec": SPEC, "features": FEATURES, "ds": whole_dataset(), "stream": stream()}
        given |= {"raw": tf.data.TFRecordDataset(FILES), **names}
        if re.match(r"\w+=", self.code):
            return eval(f"tfs.TFRecordStream(files, features, {self.code})", given)
        return eval(self.code, given)


def column(payloads, described):
    """The feature "x" of these records, as one batch of ours."""
    files = write(f"column-{len(os.listdir())}", payloads)
    return next(iter(tfs.TFRecordStream(files, {"x": described}, batch_size=len(payloads))))["x"]


def both(theirs, ours, *values):
    payloads = [example() if each is None else example(x=each) for each in values]
    return tf.io.parse_example(payloads, {"x": theirs()})["x"], column(payloads, ours())


def assert_equal(theirs, ours):
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def flip_a_bit_in_record_3():
    (path,) = write("damaged", payloads := documents(range(7)))
    data = bytearray(Path(path).read_bytes())
    data[sum(len(each) + 16 for each in payloads[:3]) + 14] ^= 1
    Path(path).write_bytes(data)
    return [path]


@row("tf.data.TFRecordDataset(files)")
def _(theirs, ours):
    assert list(theirs().as_numpy_iterator()) == list(ours()) == documents(IDS)
    files = flip_a_bit_in_record_3()
    with pytest.raises(tf.errors.DataLossError):
        list(theirs(files=files))
    with pytest.raises(tfs.CorruptRecordError):
        list(ours(files=files))


@row('tf.data.TFRecordDataset(files, "GZIP")')
def _(theirs, ours):
    files = write("packed", documents(IDS), "GZIP")
    assert list(theirs(files=files).as_numpy_iterator()) == documents(IDS)
    assert list(ours(files=files + FILES)) == 2 * documents(IDS)


@row("tf.data.Dataset.list_files(pattern)")
def _(theirs, ours):
    names = [write(f"part-{n}", documents([n]))[0].encode() for n in range(20)]
    listed = list(map(os.path.basename, theirs(pattern="part-*").as_numpy_iterator()))
    assert sorted(listed) == sorted(names) and listed not in (names, sorted(names))
    assert ids(ours(pattern="part-*")) == [[n] for n in range(20)]


@row("names.interleave(tf.data.TFRecordDataset, 4)")
def _(theirs, ours):
    interleaved = ids(parsed(theirs(names=tf.data.Dataset.from_tensor_slices(FILES))))
    for order, keeps_order in [(interleaved, True), (ids(ours()), False)]:
        assert sorted(order) == IDS and len({n // 7 for n in order[:7]}) > 1
        assert ([n for n in order if n < 7] == IDS[:7]) == keeps_order


@row("raw.ignore_errors()")
def _(theirs, ours):
    files = [*flip_a_bit_in_record_3(), FILES[1]]
    assert ids(parsed(theirs(raw=tf.data.TFRecordDataset(files)))) == [0, 1, 2, *range(7, 14)]
    with pytest.warns(UserWarning, match="record 3"):
        assert ids(ours(files=files)) == [0, 1, 2, *range(4, 14)]


@row("raw.map(lambda record: tf.io.parse_example(record, spec))")
def _(theirs, ours):
    for expected, record in zip(theirs().as_numpy_iterator(), ours(), strict=True):
        assert isinstance(record["tokens"], np.ndarray)
        np.testing.assert_equal(record, expected)
    assert isinstance(next(iter(ours().batch(2)))["id"], torch.Tensor)


@row("tf.io.FixedLenFeature([], tf.int64)")
def _(theirs, ours):
    assert_equal(*both(theirs, ours, [-(2**63)], [5]))


@row("tf.io.FixedLenFeature([2, 3], tf.float32)")
def _(theirs, ours):
    assert_equal(*both(theirs, ours, [n / 3 for n in range(6)], [1e30] * 6))


@row("tf.io.FixedLenFeature([], tf.string)")
def _(theirs, ours):
    expected, found = both(theirs, ours, [b"a\0"], [b""])
    assert found == expected.numpy().tolist() == [b"a\0", b""]


@row("tf.io.FixedLenFeature([2], tf.int64, [-1, -1])")
def _(theirs, ours):
    assert_equal(*both(theirs, ours, [1, 2], None))
    with pytest.raises(tf.errors.InvalidArgumentError):
        both(theirs, ours, [])
    assert column([example(x=[])], ours()).tolist() == [[-1, -1]]


@row("tf.io.VarLenFeature(tf.int64)")
def _(theirs, ours):
    sparse, ragged = both(theirs, ours, [1, 2, 3], None, [4])
    assert_equal(tf.sparse.to_dense(sparse), ragged.to_padded())


@row("tf.io.RaggedFeature(tf.int64)")
def _(theirs, ours):
    expected, found = both(theirs, ours, [1, 2, 3], None, [4])
    assert_equal(expected.values, found.values)
    assert expected.row_splits.numpy().tolist() == found.offsets.tolist()


@row("tf.io.FixedLenSequenceFeature([2], tf.float32)")
def _(theirs, ours):
    lists = [{"x": {"feature": [feature([n, 0.5])] * int(n)}} for n in (3.0, 1.0)]
    records = [tf.train.SequenceExample(feature_lists={"feature_list": each}) for each in lists]
    payloads = [each.SerializeToString() for each in records]
    padded = tf.io.parse_sequence_example(payloads, sequence_features={"x": theirs()})[1]["x"]
    assert_equal(padded, column(payloads, ours()).to_padded())


@row("tf.cast(value, tf.uint8)")
def _(theirs, ours):
    assert_equal(theirs(value=[255]), column([example(x=[255])], ours()))
    assert theirs(value=257) == 1
    with pytest.raises(tfs.FeatureError):
        column([example(x=[257])], ours())


@row("tf.io.decode_raw(value, tf.float16)")
def _(theirs, ours):
    value = np.arange(6, dtype=np.float16).tobytes()
    assert_equal(theirs(value=value), column([example(x=[value])], ours())[0])


@row("tf.io.decode_proto(records, name, fields, types)")
def _(theirs, ours):
    message = tf.train.Int64List
    records = [message(value=tokens_of(n)).SerializeToString() for n in range(5)]
    name, fields = message.DESCRIPTOR.full_name, ["value"]
    sizes, (padded,) = theirs(records=records, name=name, fields=fields, types=[tf.int64])
    (batch,) = ours(files=write("messages", records), fields=fields, Message=message).batch(5)
    assert sizes.numpy()[:, 0].tolist() == batch["value"].lengths.tolist()
    assert_equal(padded, batch["value"].to_padded())


@row("tf.io.parse_tensor(value, tf.int32)")
def _(theirs, ours):
    value = tf.io.serialize_tensor([[1, -2], [3, 4]]).numpy()
    assert_equal(theirs(value=value), column([example(x=[value])], ours())[0])


@row(
    "tf.strings.to_hash_bucket_fast(value, 1000)",
    "tf.lookup.StaticVocabularyTable(initializer, 10).lookup(value)",
)
def _(theirs, ours):
    words = [b"dog", b"cat"]
    initializer = tf.lookup.KeyValueTensorInitializer(words, tf.constant([0, 1], tf.int64))
    strings = [b"cat", b"dog", *(b"ab" * n for n in range(60))]
    found = column([example(x=[each]) for each in strings], ours(words=words))
    assert_equal(theirs(value=tf.constant(strings), initializer=initializer), found)


@row("ds.map(fn)", "ds.map(fn, num_parallel_calls=tf.data.AUTOTUNE)")
def _(theirs, ours):
    threads = []

    @tf.autograph.experimental.do_not_convert
    def double(record):
        threads.append(threading.current_thread())
        return {"id": 2 * record["id"]}

    assert ids(theirs(fn=double)) == [2 * n for n in IDS] and len(threads) == 1
    threads.clear()
    assert ids(ours(fn=double)) == [2 * n for n in IDS] and len(threads) == COUNT
    assert (threading.main_thread() not in threads) == ("parallel" in ours.code)


@row("ds.filter(fn)")
def _(theirs, ours):
    expected, found = (each(fn=lambda record: record["id"] % 3 == 0) for each in (theirs, ours))
    assert ids(expected) == ids(found) == IDS[::3] and len(found) == 14


@row("ds.flat_map(fn)")
def _(theirs, ours):
    expected = theirs(fn=lambda r: tf.data.Dataset.from_tensor_slices({"id": r["tokens"]}))
    assert ids(ours(fn=lambda record: [{"id": n} for n in record["tokens"]])) == ids(expected)


@row("ds.batch(8)")
def _(theirs, ours):
    assert ids(ours()) == ids(theirs(ds=dataset().map(lambda record: {"id": record["id"]})))
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(theirs())
    with pytest.raises(ValueError, match="map"):
        ours().filter(bool)


@row("ds.batch(8, drop_remainder=True)")
def _(theirs, ours):
    expected = ids(theirs(ds=dataset().map(lambda record: {"id": record["id"]})))
    assert ids(ours()) == expected and len(expected) == 5


@row("ds.ragged_batch(8)")
def _(theirs, ours):
    for expected, found in zip(theirs(), ours(), strict=True):
        assert expected["tokens"].to_list() == [each.tolist() for each in found["tokens"]]


@row("ds.padded_batch(8)")
def _(theirs, ours):
    for expected, found in zip(theirs(), ours(), strict=True):
        assert_equal(expected["tokens"], found["tokens"].to_padded())


@row("ds.bucket_by_sequence_length(length_of, [4], [8, 4])")
def _(theirs, ours):
    bucketed = theirs(length_of=lambda record: tf.shape(record["tokens"])[0])
    for batches in (bucketed, ours()):
        assert sorted(itertools.chain(*ids(batches))) == IDS
    sizes = [batch["tokens"].to_padded().numel() for batch in ours()]
    assert max(sizes) <= 32 and sum(sizes) < 1.3 * sum(len(tokens_of(n)) for n in IDS)


@row("tokens.rebatch(16)")
def _(theirs, ours):
    *full, last = theirs(tokens=dataset().map(lambda record: record["tokens"]))
    padded = [each.numpy().tolist() for each in (*full, tf.pad(last, [[0, 16 - len(last)]]))]
    assert [each["tokens"].tolist() for each in ours()] == padded and len(last) < 16
    assert set(next(iter(ours()))) == {"tokens", "position_ids", "segment_ids"}


@row("steps.window(3, shift=1)")
def _(theirs, ours):
    each_record = (theirs(steps=tf.data.Dataset.from_tensor_slices(tokens_of(n))) for n in IDS[:7])
    windows = [list(each.as_numpy_iterator()) for each in itertools.chain(*each_record)]
    for window, found in zip(windows, ours(stream=stream(FILES[0])), strict=True):
        assert found["tokens"].tolist() == window + window[-1:] * (3 - len(window))
        assert found["tokens"][found["tokens_valid"]].tolist() == window


@row("tf.image.resize(tf.io.decode_jpeg(value), (32, 32), antialias=True)")
def _(theirs, ours):
    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((160, 120)).save(file := io.BytesIO(), "JPEG")
    files = write("photo", [example(image=[file.getvalue()])])
    (batch,) = tfs.TFRecordStream(files, {"image": "byte"}).map(ours()).batch(1)
    difference = batch["image"][0].permute(1, 2, 0).numpy() - theirs(value=file.getvalue()).numpy()
    assert batch["image"].dtype == torch.uint8 and np.abs(difference).mean() < 2


@row("ds.shuffle(10)")
def _(theirs, ours):
    loader = tfs.StreamLoader(ours())
    buffered, first, second = ids(theirs()), ids(loader), ids(loader)
    assert sorted(buffered) == sorted(first) == sorted(second) == IDS
    assert max(buffered[:5]) < 14 <= max(first[:5])
    assert first != second and first == ids(ours())


@row("ds.repeat()")
def _(theirs, ours):
    assert ids(theirs().take(3 * COUNT)) == ids(itertools.islice(ours(), 3 * COUNT)) == 3 * IDS


@row("ds.repeat().take(70)")
def _(theirs, ours):
    repeated, loader = theirs(), tfs.StreamLoader(ours())
    assert ids(repeated) == ids(repeated) == ids(loader) == (2 * IDS)[:70]
    assert ids(loader) == (4 * IDS)[70:140]


@row("ds.take(10)", "ds.skip(10)")
def _(theirs, ours):
    assert ids(ours()) == ids(theirs()) != IDS
    subset = ast.literal_eval(ours.code.removeprefix("subset="))
    assert sorted(ids(stream(subset=subset, shuffle=True))) == ids(theirs())


@row("ds.shard(4, rank)")
def _(theirs, ours):
    shards = [ids(theirs(rank=rank)) for rank in range(4)]
    assert sorted(itertools.chain(*shards)) == IDS
    assert {len(list(theirs(rank=rank).ragged_batch(5))) for rank in range(4)} == {2, 3}
    ranks = [ids(ours(rank=rank).batch(5)) for rank in range(4)]
    assert sorted(n for batch in itertools.chain(*ranks) for n in batch) == IDS
    assert len(set(map(len, ranks))) == 1


@row("ds.concatenate(other)")
def _(theirs, ours):
    files = write("other", documents(range(100, 110)))
    assert ids(ours(other_files=files)) == ids(theirs(other=dataset(files)))


@row("tf.data.Dataset.sample_from_datasets([ds, other], [0.8, 0.2])")
def _(theirs, ours):
    def shares(items):
        drawn = np.reshape(ids(itertools.islice(items, 1000)), (-1, 20))
        return (drawn >= 100).sum(axis=1)

    files = write("mixed", documents(range(100, 110)))
    assert sorted(ids(theirs(other=dataset(files)))) == sorted(ids(ours(other=stream(files))))
    drawn = shares(theirs(ds=dataset().repeat(), other=dataset(files).repeat()))
    mixed = shares(ours(stream=stream(stop="never"), other=stream(files, stop="never")))
    assert 3 < drawn.mean() < 5 and np.ptp(drawn) > 2 and set(mixed) <= {3, 4, 5}


@row("ds.cardinality()")
def _(theirs, ours):
    assert (theirs(), ours()) == (tf.data.UNKNOWN_CARDINALITY, COUNT)


@row("tf.train.Checkpoint(iterator=iterator)")
def _(theirs, ours):
    files = write("large", [example(id=[n], tokens=list(range(1000))) for n in IDS])
    shuffled = dataset(files).shuffle(COUNT, seed=1)
    head = ids(itertools.islice(iterator := iter(shuffled), 2))
    saved = theirs(iterator=iterator).write("checkpoint")
    theirs(iterator=(resumed := iter(shuffled))).read(saved)
    assert sorted(head + ids(resumed)) == IDS
    assert sum(path.stat().st_size for path in Path().glob("checkpoint.data*")) > 1000 * (COUNT - 2)

    head = ids(itertools.islice(loader := tfs.StreamLoader(stream(files, shuffle=True)), 2))
    state = json.dumps(ours(loader=loader))
    assert len(state) < 1000
    for rank in range(2):
        loader = tfs.StreamLoader(stream(files, shuffle=True, rank=rank, world_size=2))
        loader.load_state_dict(json.loads(state))
        head += ids(loader)
    assert sorted(head) == IDS


@row("ds.prefetch(tf.data.AUTOTUNE)")
def _(theirs, ours):
    assert ids(theirs()) == ids(ours()) == IDS
    made = threading.Semaphore(0)
    batches = iter(ours().batch(2).map(lambda b: made.release() or b, batched=True, parallel=True))
    next(batches)
    assert all(made.acquire(timeout=30) for _ in range(2))  # Nothing has asked for the second.


@row("tf.io.TFRecordWriter(path)")
def _(theirs, ours):
    with theirs(path="theirs") as first, ours(path="ours") as second:
        first.write(documents([5])[0])
        second.write({"id": 5, "tokens": tokens_of(5)})
        assert (os.path.exists("theirs"), os.path.exists("ours")) == (True, False)
    np.testing.assert_equal(*(list(dataset([n]).as_numpy_iterator()) for n in ("theirs", "ours")))
    theirs(path="theirs").close()
    with pytest.raises(FileExistsError):
        ours(path="ours")


def first_example():
    os.mkdir("data")
    for shard in range(4):
        write(f"data/train-{shard}", documents(IDS[shard::4]))
    code = re.search(r'title="With tf.data"\n(.*?)```', PAGE.read_text(), re.DOTALL)[1]
    exec(code, names := {"tf": tf, "world_size": 2, "rank": 1})
    assert sorted(ids([names["batch"]])[0]) == IDS[1::2]


def main():
    os.chdir(sys.argv[1])
    tf.random.set_seed(0)
    for shard, path in enumerate(FILES):
        write(path, documents(IDS[7 * shard : 7 * shard + 7]))
    first_example()
    results = dict.fromkeys(CHECKS, "This check has no row on the page.")
    for theirs, ours in rows():
        try:
            CHECKS[theirs](Cell(theirs), Cell(ours))
            results[theirs] = "passed"
        except (Exception, pytest.fail.Exception):
            results[theirs] = traceback.format_exc()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
