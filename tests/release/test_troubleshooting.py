"""Provokes each message that docs/troubleshooting.md quotes. There, "…" stands for any text."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests.processes import ROOT, python

PAGE = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
QUOTED = [
    (section.splitlines()[0], message)
    for section in PAGE.split("\n### ")[1:]
    for message in re.findall(r"```text\n(.*?)```", section, re.DOTALL)
]
FILE, TOKENS = "train.tfrecord", {"tokens": tfs.Feature("int", (None,))}
UNPICKLABLE = [lambda record: record]


def read(files=FILE, features=None, **options):
    return list(tfs.TFRecordStream(files, features, **options))


def write(writer, count):
    with writer:
        for n in range(count):
            writer.write({"label": n, "tokens": [1] * (n % 3 + 1)})


def read_file(name, content):
    Path(name).write_bytes(content)
    read(name)


def missing_shard():
    os.remove("data/train-00001-of-00003")
    read("data/train-*")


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
    with open("data/train-00001-of-00003", "ab") as file:
        file.write(Path(FILE).read_bytes())
    read("data/train-*")


def repeated_order():
    stream = tfs.TFRecordStream(FILE, shuffle=True)
    return list(stream), list(stream)


def uneven_results():
    stream = tfs.TFRecordStream(FILE, TOKENS)
    list(stream.map(lambda record: {"short": record["tokens"][:2]}).batch(4))


def spawned_lambda():
    stream = tfs.TFRecordStream(FILE, transform=UNPICKLABLE[0])
    list(tfs.StreamLoader(stream, num_workers=1, multiprocessing_context="spawn"))


def compressed():
    write(tfs.TFRecordWriter("train.gz"), 10)
    read("train.gz", shuffle="global")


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
    "A shard is missing": [missing_shard],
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
    "Every epoch has the same order": [repeated_order],
    "A function's results cannot be stacked": [uneven_results],
    "A function gets one row, and expects a batch": [not_batched],
    "A function cannot be pickled": [spawned_lambda],
    "The stream has no length": [lambda: len(tfs.TFRecordStream(FILE, count=False))],
    "Compressed files cannot be read in random order": [compressed],
    "The ranks would hang": [lambda: read(count=False, rank=0, world_size=2), uncounted_rows],
    "Every process reads all the records": [under_srun],
    "A saved state is refused": [other_seed],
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


@pytest.mark.parametrize(("heading", "quoted"), QUOTED, ids=[heading for heading, _ in QUOTED])
def test_the_message_is_the_real_one(heading, quoted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tfs.TFRecordWriter(FILE), 10)
    write(tfs.ShardWriter("data/train", max_records=10), 30)
    found = [
        " ".join(f"{type(each).__name__}: {each}".replace(f"{Path.cwd().as_posix()}/", "").split())
        for cause in CAUSES[heading]
        for each in messages_of(cause)
    ]
    pattern = ".+".join(map(re.escape, " ".join(quoted.split()).split("…")))
    assert any(re.fullmatch(pattern, message) for message in found), found
