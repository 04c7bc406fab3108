import gzip
import json
import os
import sys

import pytest

import tfrecord_stream as tfs
from tests.data import checksum, frame, header, write
from tests.storage.helpers import KINDS, NAME, outcome, publish, run_python


@pytest.mark.parametrize(("compression", "way"), KINDS)
def test_a_record_above_the_limit_is_refused_and_never_skipped(tmp_path, backend, compression, way):
    payloads = [b"a", bytes(100), bytes(101), b"b"]
    path = write(tmp_path / NAME, payloads, compression)
    options = publish(path, payloads, way, compression)
    assert outcome(path, max_record_bytes=101, **options) == (payloads, 0, None)
    got, skipped, error = outcome(path, max_record_bytes=100, on_error="skip", **options)
    assert got == payloads[: len(got)] and len(got) <= 2 and not skipped
    assert isinstance(error, tfs.CorruptRecordError)
    assert "record 2 at byte 133: the record has 101 bytes, and the limit is 100" in str(error)


UNDER_A_CAP = """
    import json, os, resource, sys, warnings
    import tfrecord_stream as tfs

    warnings.simplefilter("ignore")
    stream_type, errors = tfs.TFRecordStream, []
    with open("/proc/self/statm") as file:
        cap = int(file.read().split()[0]) * resource.getpagesize() + (200 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for backend in ("native", "python"):
        os.environ["TFRECORD_STREAM_BACKEND"] = backend
        for path in sys.argv[1:]:
            for count in (True, False):
                try:
                    list(stream_type(path, "raw", count=count, threads=0))
                except tfs.TFRecordError as error:
                    errors.append(repr(error))
    print(json.dumps(errors))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_huge_claims_are_refused_under_a_memory_cap(tmp_path):
    zeros = gzip.compress(bytes(16 << 20))
    cases = {
        "claim": (header(1 << 60) + b"x", "the file ends 13 bytes into"),
        "largest claim": (header((1 << 64) - 1) + b"x", "the file ends 13 bytes into"),
        "allowed claim": (header(1 << 29) + b"x", "the file ends 13 bytes into"),
        "packed claim": (gzip.compress(header(1 << 29) + b"x"), "the file ends 13 bytes into"),
        "bomb": (gzip.compress(header(2 << 30)) + zeros * 129, "the limit is 1,073,741,824"),
        "zeros": (gzip.compress(frame(b"a")) + zeros * 129, "length fails its checksum"),
        "foreign": (b"PAR1\x00\x00\x00\x00" + bytes(200), "a Parquet file"),
        "sparse": (header(2 << 30), "the limit is 1,073,741,824"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "sparse", (2 << 30) + 16)
    errors = json.loads(run_python(UNDER_A_CAP, *(tmp_path / name for name in cases)))
    expected = [message for _, message in cases.values() for _ in range(2)] * 2
    for error, message in zip(errors, expected, strict=True):
        assert message in error
        assert error.startswith("TFRecordError" if "Parquet" in message else "CorruptRecordError")


@pytest.mark.parametrize(
    ("compression", "count"), [("none", True), ("none", False), ("gzip", False)]
)
def test_a_record_of_300_megabytes_is_read(tmp_path, compression, count):
    size, path = 300_000_000, tmp_path / NAME
    start, end = frame(b"before") + header(size), checksum(bytes(size)) + frame(b"after")
    with open(path, "wb") as file:
        if compression == "gzip":
            middle = gzip.compress(bytes(size // 100)) * 100
            file.write(gzip.compress(start) + middle + gzip.compress(end))
        else:
            file.write(start)
            file.seek(size, os.SEEK_CUR)
            file.write(end)
    assert [len(each) for each in tfs.TFRecordStream(path, "raw", count=count)] == [6, size, 5]
