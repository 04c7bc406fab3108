import gzip
import io
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.data import frame, write
from tests.storage.helpers import KINDS, NAME, PAYLOADS, PLAIN_WAYS, outcome, publish, raw

DATA = b"".join(map(frame, PAYLOADS))


@pytest.mark.parametrize("payloads", [[], [b""], [b"a"], [b"a", b""], [b"", b""]])
@pytest.mark.parametrize(("compression", "way"), KINDS)
def test_the_smallest_files_are_read(tmp_path, backend, compression, way, payloads):
    path = write(tmp_path / NAME, payloads, compression)
    stream = tfs.TFRecordStream(path, "raw", **publish(path, payloads, way, compression))
    assert list(stream) == payloads
    if way != "uncounted":
        assert len(stream) == len(payloads)
    if compression == "none":
        assert list(tfs.IndexedDataset(path, "raw")) == payloads


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize("library", ["default", "zlib"])
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_members_may_be_empty_and_may_end_anywhere(
    tmp_path, backend, tune, compress, library, count
):
    if library == "zlib":
        tune(fast_inflaters=0)
    for cut in range(0, len(DATA) + 1, 5):
        members = [b"", DATA[:cut], b"", b"", DATA[cut:], b""]
        (path := tmp_path / str(cut)).write_bytes(b"".join(map(compress, members)))
        assert raw(path, count=count, threads=0) == PAYLOADS


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_thousands_of_members_are_read_across_buffer_borders(tmp_path, compress):
    payloads = [b"%d" % n * (n % 13) for n in range(4000)]
    (tmp_path / NAME).write_bytes(b"".join(compress(frame(each)) for each in payloads))
    assert raw(tmp_path / NAME) == payloads
    assert sorted(raw(tmp_path / NAME, shuffle=True, shuffle_buffer=99)) == sorted(payloads)


def test_a_gzip_header_may_hold_a_long_name(tmp_path):
    with open(tmp_path / NAME, "wb") as file, gzip.GzipFile("n" * 9000, "wb", 6, file) as packed:
        packed.write(DATA)
    assert raw(tmp_path / NAME) == raw(tmp_path / NAME, count=False) == PAYLOADS


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize(
    ("length", "start"), [(35_615, b"\x1f\x8b"), (559_903, b"\x1f\x8b\x08"), (40_056, b"\x78\x9c")]
)
def test_a_plain_file_may_start_with_a_magic_number(tmp_path, backend, length, start, count):
    path = write(tmp_path / "data.gz", [bytes(length), b"next"])
    assert Path(path).read_bytes().startswith(start)
    assert raw(path, count=count) == [bytes(length), b"next"]


@pytest.mark.parametrize("count", [True, False])
def test_each_file_has_its_own_compression(tmp_path, backend, count):
    for compression in ("gzip", "none", "zlib"):
        write(tmp_path / f"{compression}.tfr", [compression.encode()], compression)
    assert raw(tmp_path, count=count) == [b"gzip", b"none", b"zlib"]


@pytest.mark.parametrize(("compression", "way"), KINDS)
def test_a_declared_compression_must_be_the_true_one(tmp_path, compression, way):
    path = write(tmp_path / NAME, PAYLOADS, compression)
    options = publish(path, PAYLOADS, way, compression)
    assert raw(path, compression=compression.upper(), **options) == PAYLOADS
    for other in {"none", "gzip", "zlib"} - {compression}:
        with pytest.raises(tfs.TFRecordError, match=f'is "{compression}", not "{other}"'):
            raw(path, compression=other, **options)


@pytest.mark.parametrize("way", ["scan", "manifest"])
def test_a_compressed_file_allows_random_access(tmp_path, way):
    path = write(tmp_path / NAME, PAYLOADS, "gzip")
    publish(path, PAYLOADS, way, "gzip")
    dataset = tfs.IndexedDataset(path, "raw")
    assert [dataset[n] for n in reversed(range(len(dataset)))] == PAYLOADS[::-1]


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.tfrecord", DATA)
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("data.tfrecord")
        member.size = len(DATA)
        archive.addfile(member, io.BytesIO(DATA))
    return buffer.getvalue()


FOREIGN = {
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "an HTML page": b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "an XML document": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "a zip archive": zipped(),
    "a tar archive": tarred(),
    "once inflated, is a tar archive": gzip.compress(tarred()),
    "once inflated, is compressed with gzip": gzip.compress(gzip.compress(DATA)),
    "an HDF5 file": b"\x89HDF\r\n\x1a\n" + bytes(200),
    "a Parquet file": b"PAR1\x15\x04" + bytes(200) + b"PAR1",
    "an ArrayRecord": bytes.fromhex("83af70d10d884a3f") + bytes(200),
    "compressed with Zstandard": b"\x28\xb5\x2f\xfd" + bytes(200),
    "a text file": b"id,label\n1,cat\n2,dog\n",
}


@pytest.mark.parametrize("way", PLAIN_WAYS)
@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, backend, kind, way):
    path = Path(write(tmp_path / NAME, PAYLOADS))
    options = publish(path, PAYLOADS, way)
    path.write_bytes(FOREIGN[kind])
    got, _, error = outcome(path, on_error="skip", **options)
    assert not got
    assert str(error).startswith(str(path)) and kind in str(error)
