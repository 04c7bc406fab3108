"""Provokes each message that docs/troubleshooting.md quotes, and follows remedies.

In a quote, "…" stands for any text.
"""

import contextlib
import gc
import os
import pickle
import re
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.datasets.test_tensors import serialized
from tests.frameworks.test_dcp import migration_in
from tests.processes import ROOT, python
from tests.storage.servers import WebServer
from tfrecord_stream._core.tuning import tuned

from . import stored_steps

PAGE = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
QUOTED = [
    (section.splitlines()[0], message)
    for section in PAGE.split("\n### ")[1:]
    for message in re.findall(r"```text\n(.*?)```", section, re.DOTALL)
]
FILE, TOKENS = "train.tfrecord", {"tokens": tfs.Feature("int", (None,))}
UNPICKLABLE = [lambda record: record]
SHARD = "data/train-00001-of-00003"
# For a cause: what follows the remedy, given the message. It must get by without a warning.
REMEDIES = {}


def remedy_for(cause):
    return lambda remedy: REMEDIES.setdefault(cause, remedy)


def read(files=FILE, features=None, **options):
    return list(tfs.TFRecordStream(files, features, **options))


def write(writer, count):
    with writer:
        for n in range(count):
            writer.write({"label": n, "tokens": [1] * (n % 3 + 1)})


def read_file(name, content):
    Path(name).write_bytes(content)
    read(name)


def patterns_in(message):
    return re.findall(r"'([^']*\{[^']*)'", str(message))


def missing_shard():
    os.remove(SHARD)
    read("data/train-*")


@remedy_for(missing_shard)
def name_the_present_shards(message):
    assert len(read(*patterns_in(message))) == 20


def gap_in_a_list():
    Path(SHARD).unlink(missing_ok=True)
    read(sorted(Path("data").glob("train-*")))


remedy_for(gap_in_a_list)(name_the_present_shards)


def empty_shard():
    Path("parts").mkdir()
    Path("parts/part-0").write_bytes(Path(FILE).read_bytes())
    Path("parts/part-1").touch()
    read("parts")


@remedy_for(empty_shard)
def index_the_shards(_):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The shard is not yet known to be empty.
        assert run("index", "parts").exit_code == 0
    assert len(read("parts")) == 10


def two_generations():
    for number in range(2):
        write(tfs.TFRecordWriter(f"data/train-{number:05}-of-00002"), 7)
    read("data/train-*")


@remedy_for(two_generations)
def name_one_generation(message):
    patterns = patterns_in(message)
    assert [len(read(each)) for each in (*patterns, patterns)] == [14, 30, 44]


def several_splits():
    write(tfs.ShardWriter("data/test"), 5)
    read("data")


@remedy_for(several_splits)
def name_the_splits(_):
    assert len(read("data/train-*")) == 30
    assert len(read(["data/train-*", "data/test-*"])) == 35


def url_as_path():
    read(Path("s3://bucket/train"))


@remedy_for(url_as_path)
def make_the_local_folder(message):
    assert "'s3://bucket/train'" in message.remedy
    if os.name != "nt":
        Path("s3:/bucket").mkdir(parents=True)
        os.rename(FILE, "s3:/bucket/train")
        with pytest.warns(UserWarning, match="is read from the local folder"):
            assert len(read(Path("s3://bucket/train"))) == 10


@contextlib.contextmanager
def signed_url():
    server = WebServer(Path.cwd())
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("no_proxy", "127.0.0.1")
            yield f"{server.root}/{FILE}?signature=made-up"
    finally:
        server.stop()


def stored_pickle(url):
    stored = pickle.dumps(tfs.TFRecordStream(url))
    gc.collect()  # A stream that is still there would lend its secrets.
    return stored


def pickle_without_secrets():
    with signed_url() as url:
        list(pickle.loads(stored_pickle(url)))


@remedy_for(pickle_without_secrets)
def load_it_beside_a_new_stream(_):
    with signed_url() as url:
        stored, new = stored_pickle(url), tfs.TFRecordStream(url)
        assert len(list(pickle.loads(stored))) == len(new) == 10


def two_writers():
    first, second = (tfs.ShardWriter("out/test", overwrite=True) for _ in range(2))
    write(first, 3)
    write(second, 5)


@remedy_for(two_writers)
def give_each_a_prefix(message):
    aside = re.search(r"records are in (\S+)\. ", str(message))[1]
    assert (len(read("out/test-*")), len(read(aside))) == (3, 5)
    for writer in [tfs.ShardWriter(f"out/test_{rank}") for rank in range(2)]:
        write(writer, 4)
    assert len(read("out/test_*")) == 8


def tensor_as_raw_bytes():
    with tfs.TFRecordWriter("depth.tfrecord") as writer:
        writer.write({"depth": serialized(np.arange(128, dtype=np.float32))})
    read("depth.tfrecord", {"depth": tfs.Feature("byte", (None,), dtype="float32")})


@remedy_for(tensor_as_raw_bytes)
def declare_a_tensor(message):
    advised = eval("tfs." + message.remedy.removeprefix("Read it with "))
    assert read("depth.tfrecord", {"depth": advised})[0]["depth"].tolist() == list(range(128))


def other_message():
    with tfs.TFRecordWriter("other.tfrecord") as writer:
        writer.write(b"\x0a\x03abc")
    read("other.tfrecord", {"label": "int"})


def float64_as_float():
    with tfs.ShardWriter("data/train", overwrite=True) as writer:
        writer.write({"price": np.float64(2.5)})
    read("data/train-*", {"price": "float"})


def not_batched():
    list(tfs.TFRecordStream(FILE, TOKENS).filter(lambda batch: batch["tokens"].lengths > 1))


def flipped_bit():
    content = bytearray(Path(FILE).read_bytes())
    content[20] ^= 1
    read_file("flipped.tfrecord", content)


def grown_file():
    with open(SHARD, "ab") as file:
        file.write(Path(FILE).read_bytes())
    read("data/train-*")


def batched_twice():
    list(DataLoader(tfs.TFRecordStream("data", batch_size=5), batch_size=2))


@remedy_for(batched_twice)
def batch_once(_):
    for load in (DataLoader, tfs.StreamLoader):
        assert next(iter(load(tfs.TFRecordStream("data", batch_size=5))))["label"].shape == (5,)


def endless_from_the_start():
    loader = DataLoader(tfs.TFRecordStream("data", batch_size=5, stop="never"))
    return [list(islice(loader, 3)) for _ in range(2)]


@remedy_for(endless_from_the_start)
def carry_on(_):
    options = {"batch_size": 5, "stop": "never"}
    for loader in (
        tfs.StreamLoader(tfs.TFRecordStream("data", **options)),
        DataLoader(tfs.TFRecordStream("data", **options, steps_per_epoch=3)),
    ):
        labels = [n for _ in range(2) for each in islice(loader, 3) for n in each["label"].tolist()]
        assert labels == list(range(30))


def english(wanted):
    if not Path("text.tfrecord").exists():
        with tfs.TFRecordWriter("text.tfrecord") as writer:
            writer.write_batch({"language": ["en", "fr"] * 5})
    rows = tfs.TFRecordStream("text.tfrecord", {"language": "byte"})
    return rows.filter(lambda row: row["language"] == wanted)


def empty_epoch():
    list(english("en").batch(2))


@remedy_for(empty_epoch)
def compare_with_bytes(_):
    assert len(list(english(b"en").batch(2))) == 3


def mix_of(wanted, weight=1):
    streams = {"english": english(wanted), "french": english(b"fr")}
    return list(tfs.mix(streams, {"english": weight, "french": 1}))


def empty_stream():
    mix_of("en")


@remedy_for(empty_stream)
def mend_it_or_weigh_it_zero(_):
    assert (len(mix_of(b"en")), len(mix_of("en", weight=0))) == (10, 5)


def shortened(**options):
    stream = tfs.TFRecordStream(FILE, TOKENS)
    return list(stream.map(lambda record: {"short": record["tokens"][:2]}, **options).batch(4))


@remedy_for(shortened)
def make_it_ragged(_):
    assert shortened(ragged="short")[0]["short"].lengths.tolist() == [1, 2, 2, 1]


def weighted(others=()):
    def weigh(row):
        return {**row, **dict(others)} if row["label"] else {**row, "weight": 2.0}

    return list(tfs.TFRecordStream(FILE, {"label": "int"}).map(weigh).batch(4))


@remedy_for(weighted)
def give_every_row_the_key(_):
    assert weighted({"weight": 1.0})[0]["weight"].tolist() == [2, 1, 1, 1]


def spawned_lambda():
    stream = tfs.TFRecordStream(FILE, transform=UNPICKLABLE[0])
    list(tfs.StreamLoader(stream, num_workers=1, multiprocessing_context="spawn"))


def compressed():
    write(tfs.TFRecordWriter("train.gz"), 10)
    with tuned(cheap_scan_bytes=0):
        list(tfs.StreamLoader(tfs.TFRecordStream("train.gz", lanes=2)))


def uncounted_rows():
    list(tfs.TFRecordStream(FILE, TOKENS, count=False, rank=0, world_size=2).filter(bool))


def under_srun():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_STEP_NUM_TASKS", "2")
        patch.setenv("SLURM_PROCID", "0")
        read()


def other_seed():
    saved, other = (tfs.StreamLoader(tfs.TFRecordStream(FILE, seed=seed)) for seed in (0, 1))
    other.load_state_dict(saved.state_dict())


@remedy_for(other_seed)
def go_on_with_the_unseen(_):
    list(islice(saved := tfs.StreamLoader(tfs.TFRecordStream(FILE)), 3))
    loader = tfs.StreamLoader(tfs.TFRecordStream(FILE, seed=1), resume="unseen")
    loader.load_state_dict(saved.state_dict())
    assert [row["label"] for row in loader] == [*range(3, 10)]


def seeds_of_ranks():
    source = """
        import sys
        import torch.distributed as dist
        import torch.testing._internal.distributed.fake_pg
        import tfrecord_stream as tfs

        rank = int(sys.argv[1])
        dist.init_process_group("fake", store=dist.FileStore("store", 2), rank=rank, world_size=2)
        try:
            list(tfs.TFRecordStream("train.tfrecord", shuffle=True, seed=42 + rank))
        except tfs.ConfigError as error:
            print(error)
    """
    raise tfs.ConfigError("".join(python(source, rank).stdout for rank in range(2)))


def with_dcp(call, parts, folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        try:
            call(parts, checkpoint_id=folder)
        except dcp.CheckpointException as error:  # It is no Exception, and holds each rank's.
            raise error.failures[0][0] from None


def change_of_steps(before, after):
    def cause():
        list(islice(saved := tfs.StreamLoader(before(tfs.TFRecordStream(FILE))), 3))
        with_dcp(dcp.save, {"loader": saved}, "saved")
        with_dcp(dcp.load, {"loader": tfs.StreamLoader(after(tfs.TFRecordStream(FILE)))}, "saved")

    @remedy_for(cause)
    def pass_the_state_on(_):
        with_dcp(
            dcp.load,
            {"loader": (old := tfs.StreamLoader(before(tfs.TFRecordStream(FILE))))},
            "saved",
        )
        loader = tfs.StreamLoader(after(tfs.TFRecordStream(FILE)), resume="unseen")
        loader.load_state_dict(old.state_dict())
        assert [row["label"] for row in loader][-7:] == [*range(3, 10)]

    return cause


dropped_filter = change_of_steps(lambda stream: stream.filter(bool), lambda stream: stream)
added_filter = change_of_steps(lambda stream: stream, lambda stream: stream.filter(bool))


def part_of_version_2():
    with_dcp(dcp.save, {"loader": stored_steps.stored(2, "by length")[0]}, "old")
    with_dcp(dcp.load, {"loader": tfs.StreamLoader(stored_steps.PIPELINES["by length"]())}, "old")


@remedy_for(part_of_version_2)
def read_it_by_its_own_keys(message):
    warnings.filterwarnings("ignore", "torch.distributed is")
    found = stored_steps.following("by length", migration_in(message.remedy)("old"))
    assert found == stored_steps.stored(2, "by length")[1]


def not_compiled():
    source = """
        import sys
        sys.modules["tfrecord_stream._codec._native"] = None
        import tfrecord_stream
        tfrecord_stream.backend()
        """
    printed = python(source, TFRECORD_STREAM_BACKEND="").stderr
    warnings.warn(re.search("RuntimeWarning: (.*)", printed)[1], RuntimeWarning, stacklevel=1)


CAUSES = {
    "No file is found": [lambda: read("data/trian-*")],
    "A shard is missing": [missing_shard, gap_in_a_list],
    "A shard is empty": [empty_shard],
    "There are two generations of shards": [two_generations],
    "A folder holds several splits": [several_splits],
    "A URL has lost a slash": [url_as_path],
    "A pickle lacks its secrets": [pickle_without_secrets],
    "Another writer has the same name": [two_writers],
    "The bytes are a serialized tensor": [tensor_as_raw_bytes],
    "The file is not a TFRecord file": [
        lambda: read_file(FILE, b"version https://git-lfs.github.com/spec/v1\nsize 12\n")
    ],
    "Batches need typed features": [lambda: read(batch_size=4)],
    "A feature is missing": [lambda: read(features={"lable": "int"})],
    "A feature has another length": [lambda: read(features={"tokens": "int"})],
    "Numbers are stored as bytes": [float64_as_float],
    "A feature is always empty": [lambda: read(features={"token": TOKENS["tokens"]})],
    "The records are not Examples": [other_message],
    "A record is damaged": [
        lambda: read_file("cut.tfrecord", Path(FILE).read_bytes()[:-9]),
        flipped_bit,
    ],
    "The index does not match the file": [grown_file],
    "StreamLoader refuses an argument": [
        lambda: tfs.StreamLoader(tfs.TFRecordStream(FILE), batch_size=4)
    ],
    "Batches are batched again": [batched_twice],
    "An endless stream starts again": [endless_from_the_start],
    "An epoch has no batch": [empty_epoch],
    "A stream of a mix gives no row": [empty_stream],
    "A function's results cannot be stacked": [shortened, weighted],
    "A function gets one row, and expects a batch": [not_batched],
    "A function cannot be pickled": [spawned_lambda],
    "The stream has no length": [lambda: len(tfs.TFRecordStream(FILE, count=False))],
    "The records will not come in file order": [compressed],
    "The ranks would hang": [lambda: read(count=False, rank=0, world_size=2), uncounted_rows],
    "Every process reads all the records": [under_srun],
    "Every reader runs the steps": [
        lambda: iter(tfs.TFRecordStream(FILE, stop="never", rank=0, world_size=16).filter(len))
    ],
    "The ranks disagree": [seeds_of_ranks],
    "A saved state is refused": [other_seed],
    "A distributed checkpoint does not load": [dropped_filter, added_filter, part_of_version_2],
    "The native reader is not available": [not_compiled],
}


def messages_of(cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            cause()
        except Exception as error:
            return [error]
    return [each.message for each in caught]


@pytest.fixture(autouse=True)
def sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tfs.TFRecordWriter(FILE), 10)
    write(tfs.ShardWriter("data/train", max_records=10), 30)


@pytest.mark.parametrize("cause", REMEDIES, ids=lambda cause: cause.__name__)
def test_the_remedy_works(cause):
    (message,) = messages_of(cause)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        REMEDIES[cause](message)


@pytest.mark.parametrize(("heading", "quoted"), QUOTED, ids=[heading for heading, _ in QUOTED])
def test_the_message_is_the_real_one(heading, quoted):
    found = [
        " ".join(f"{type(each).__name__}: {each}".replace(f"{Path.cwd().as_posix()}/", "").split())
        for cause in CAUSES[heading]
        for each in messages_of(cause)
    ]
    pattern = ".+".join(map(re.escape, " ".join(quoted.split()).split("…")))
    assert any(re.fullmatch(pattern, message) for message in found), found
