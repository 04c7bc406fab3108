"""Sets of shards that are not whole, braces, and what is no path at all."""

import itertools
import os
import warnings

import pytest
import torch

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import frame, write
from tests.storage.helpers import index_text, raw
from tests.storage.test_paths import make, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SPELLINGS = [
    "d/t-{:05}-of-{:05}",
    "d/t.tfrecord-{:05}-of-{:05}",
    "d/t-{:03}-of-{:03}.tfrecord",
    "d/t_{}_of_{}.tfr",
    "d/{:02}-of-{:02}",
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shards(numbers, total, spelling=SPELLINGS[0]):
    return make(*(spelling.format(number, total) for number in numbers))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("missing", [0, 5, 11])
def test_a_missing_shard_is_named_and_fails_verify(spelling, missing):
    names = shards(range(12), 12, spelling)
    assert read("d") == names and run("verify", "d").exit_code == 0
    os.unlink(gone := names.pop(missing))
    for form in ("d", "d/*", "*/*of*", "**", ["d"], {"d/*": 1}):
        with pytest.warns(UserWarning, match=f"only 11 of the 12 shards.* lacks {gone[2:]}"):
            assert read(form) == names
    for files in (["d"], ["d/*"], names):
        result = run("verify", *files, "--json")
        assert (result.exit_code, len(result.json["faults"])) == (1, 1)
        assert gone[2:] in result.json["faults"][0]


def test_every_way_of_reading_warns():
    shards([0], 2)
    with pytest.warns(UserWarning, match="lacks t-00001-of-00002"):
        tfs.IndexedDataset("d", "raw")
    warnings.simplefilter("always")
    for command in (["inspect", "d"], ["head", "d"], ["index", "d"], ["convert", "d", "out"]):
        assert "lacks t-00001-of-00002" in run(*command).stderr


def test_a_pattern_that_asks_for_a_part_gives_no_warning():
    names = shards([0, 1, 2, 3, 10], 20)
    for form in ("d/t-0000[0-3]-*", "d/t-{00000..00003}-of-00020", "d/t-0000{0,1,2,3}*", names[:4]):
        assert read(form) == names[:4]
    assert run("verify", "d/t-0000[0-3]-*").exit_code == run("verify", *names[:2]).exit_code == 0
    with pytest.warns(UserWarning, match="lacks t-00004-of-00020\\."):
        read("d/t-0000[0-4]-*")


def test_a_whole_set_may_count_from_1_or_span_folders():
    names = shards([1, 2, 3], 3)
    assert read("d") == names
    names = make("e/1/t-00000-of-00002", "e/2/t-00001-of-00002")
    assert read("e") == names


def test_each_of_several_sets_is_checked():
    shards([0, 1], 2, "d/en/t-{}-of-{}")
    shards([0], 2, "d/fr/t-{}-of-{}")
    with pytest.warns(UserWarning, match="d/fr has only 1 of the 2"):
        read("d")


@pytest.mark.parametrize(("total", "suffix"), [(3, ""), (2, ".gz"), (2, ".tfrecord")])
def test_two_generations_are_named_and_fail_verify(total, suffix):
    names = shards(range(2), 2) + shards(range(total), total, SPELLINGS[0] + suffix)
    for form in ("d", "d/t-*", names):
        with pytest.warns(UserWarning, match=rf"-of-00002 and .*-of-0000{total}{suffix} are 2 gen"):
            assert sorted(read(form)) == sorted(names)
    assert run("verify", "d").exit_code == run("verify", *names).exit_code == 1
    assert read("d/t-*-of-00002") == read("d/t@2") == names[:2]


def test_a_file_beside_its_compressed_copy_is_named():
    make("d/a.tfrecord", "d/b.tfrecord")
    write("d/b.tfrecord.gz", [b"d/b.tfrecord"], "gzip")
    with pytest.warns(UserWarning, match="b.tfrecord.gz lies beside"):
        read("d")
    assert run("verify", "d").exit_code == 1


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("s-{008..011}", "s-008 s-009 s-010 s-011"),
        ("s-{8..11}", "s-8 s-9 s-10 s-11"),
        ("s-{11..8..2}", "s-11 s-9"),
        ("{b,a}/{0..1}", "b/0 b/1 a/0 a/1"),
        ("{a,b}", "a/0 a/1 b/0 b/1"),
        ("{train,test}-*", "train-0 train-1 test-0"),
        ("s-9{,.x}", "s-9 s-9.x"),
        ("n{1..2}", "n{1..2}"),
        ("f{a,b}/x-{0..1}", "f{a,b}/x-0 f{a,b}/x-1"),
        ("f{a,b}/x-*", "f{a,b}/x-0 f{a,b}/x-1"),
        ("g{a,b}-*", "g{a,b}-0"),
    ],
)
def test_braces_expand_as_in_the_shell_unless_the_name_exists(pattern, expected):
    names = make(*expected.split())
    assert read(pattern) == names


def test_a_brace_range_needs_every_file():
    make("s-0", "s-2")
    with pytest.raises(FileNotFoundError, match=r"1 of the 3 files .* such as .*s-1\."):
        read("s-{0..2}")
    with pytest.raises(FileNotFoundError, match="names over 10,000,000 files"):
        read("s-{0..99999}-{0..999999999999}")


def test_braces_work_in_urls_and_indexes(store):
    for n in range(2):
        store.put(f"d/s-0{n}", frame(b"%d" % n))
        store.put(f"i/{n}", index_text([b"0"]).encode())
    options = {"storage_options": store.options, "index": f"{store.root}/i/{{0..1}}"}
    assert raw(f"{store.root}/d/s-{{00..01}}", **options) == [b"0", b"1"]


@pytest.mark.parametrize("kind", [tfs.TFRecordStream, tfs.IndexedDataset])
def test_a_stream_is_refused_as_files_with_the_remedy(kind):
    stream = tfs.TFRecordStream(make("a"), "raw", stop="never")
    loaders = [tfs.StreamLoader(stream, num_workers=0), torch.utils.data.DataLoader(stream)]
    for value in (stream, stream.batch(2), iter(stream), tfs.IndexedDataset("a"), *loaders):
        weighted = [{value: 1}, {"a": value}, {(value,): 1}] * (kind is tfs.TFRecordStream)
        for files in (value, [value], *weighted):
            with pytest.raises(TypeError, match=r"use tfs\.mix"):
                kind(files)


def test_an_endless_iterable_is_not_drained():
    with pytest.raises(TypeError, match="is not a path"):
        tfs.TFRecordStream(itertools.repeat({"id": 1}))
    with pytest.raises(ValueError, match='stop="never"'):
        tfs.TFRecordStream(itertools.cycle(["a"]))
