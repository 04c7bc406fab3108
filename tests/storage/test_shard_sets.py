"""Sets of shards that are not whole, braces, and what is no path at all."""

import glob
import gzip
import itertools
import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
import torch

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import frame, write
from tests.platforms.marks import not_on_windows
from tests.spark.driving import Scan
from tests.storage.helpers import describe_as_tfds, index_text, raw
from tests.storage.test_paths import make, read
from tfrecord_stream import arrow, vision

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


def patterns_in(message):
    return re.findall(r"'([^']*)'", str(message))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("missing", [0, 5, 11])
def test_a_missing_shard_is_refused_and_fails_verify(spelling, missing):
    names = shards(range(12), 12, spelling)
    assert read("d") == names and run("verify", "d").exit_code == 0
    os.unlink(gone := names.pop(missing))
    for form in ("d", "d/*", "*/*of*", "**", ["d"], {"d/*": 1}, "{d,d}/*"):
        with pytest.raises(tfs.TFRecordError, match=f"only 11 of the 12 .* {gone[2:]}") as caught:
            read(form)
    assert caught.value.path == os.path.abspath(gone)
    assert read(*patterns_in(caught.value.remedy)) == names
    for files in (["d"], ["d/*"], names):
        result = run("verify", *files, "--json")
        assert (result.exit_code, len(result.json["faults"])) == (1, 1)
        assert gone[2:] in result.json["faults"][0]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("missing", [0, 5, 11])
def test_a_globbed_list_that_lacks_a_shard_is_read_with_a_warning(spelling, missing):
    names = shards([n for n in range(12) if n != missing], 12, spelling)
    with pytest.warns(UserWarning, match=f"lacks {spelling.format(missing, 12)[2:]}") as caught:
        assert read(sorted(glob.glob("d/*"))) == sorted(names)
    assert read(*patterns_in(caught[0].message)) == names


def test_a_list_of_some_shards_warns_only_if_a_shard_is_gone():
    names = shards(range(8), 8)
    for part in (names[:1], names[:-1], names[1:], names[1::3], names[:3] + names[4:]):
        assert read(part) == part
    os.unlink(names.pop(3))
    with pytest.warns(UserWarning, match="only 6 of the 8 shards of t, and .*d lacks t-00003"):
        assert read(names[:-1]) == names[:-1]
    assert read(names[2]) == [names[2]]


@pytest.mark.parametrize("form", ["d/t@400", "d/t@*", "d/t-{00000..00399}-of-00400", "d"])
def test_the_remedy_for_missing_shards_reads_those_that_are_there(form):
    names = shards([0, 1, 2, 7, 9, 10, 399], 400)
    with pytest.raises((FileNotFoundError, tfs.TFRecordError)) as caught:
        read(form)
    assert read(*patterns_in(caught.value.remedy)) == names
    names = shards(range(0, 400, 2), 400)
    with pytest.raises((FileNotFoundError, tfs.TFRecordError), match="pass them in a list"):
        read(form)
    with pytest.warns(UserWarning, match=r"lacks t-00003.*name them with braces"):
        assert len(read(glob.glob("d/*"))) == 204
    assert len(read("d/t-{{00000..00398..2},00001,00007,00009,00399}-of-00400")) == 204


MISTAKES = {
    "lacks t-00001-of-00002": ["d/t-00000-of-00002"],
    "are 2 generations": ["d/t-00000-of-00001", "d/t-00000-of-00002", "d/t-00001-of-00002"],
    "holds several splits": ["d/train-00000-of-00001", "d/test-00000-of-00001"],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_every_way_of_reading_refuses(message):
    make(*MISTAKES[message])
    for reader in (tfs.TFRecordStream, tfs.IndexedDataset, arrow.read):
        with pytest.raises(tfs.TFRecordError, match=message):
            reader("d", "raw")
    with pytest.raises(tfs.TFRecordError, match=message):
        Scan("d", raw=True)
    with pytest.raises(tfs.TFRecordError, match=message):
        vision.imagenet("d", train=True, batch_size=1)
    assert message in refusal("convert", "d", "out") and not os.path.exists("out")


@pytest.mark.parametrize("message", list(MISTAKES)[:2])
def test_the_commands_that_describe_files_go_on_with_a_warning(message):
    warnings.simplefilter("always")
    make(*MISTAKES[message])
    assert message in refusal("head", "d") and message in refusal("verify", "d")
    for command in ("inspect", "index"):
        result = run(command, "d")
        assert result.exit_code == 0 and re.search(f"Warning: .*{message}", result.stderr)


def test_a_bucket_that_lacks_a_shard_is_refused(bucket):
    urls = [bucket.put(f"d/t-0000{n}-of-00004", frame(b"%d" % n)) for n in (0, 1, 3)]
    with pytest.raises(tfs.TFRecordError, match="lacks t-00002-of-00004") as caught:
        raw(f"{bucket.root}/d", storage_options=bucket.options)
    (pattern,) = patterns_in(caught.value.remedy)
    assert raw(pattern, storage_options=bucket.options) == [b"0", b"1", b"3"]
    with pytest.warns(UserWarning, match="lacks t-00002-of-00004"):
        assert raw(urls, storage_options=bucket.options) == [b"0", b"1", b"3"]


def test_a_pattern_that_asks_for_a_part_reads_it():
    names = shards([*range(10), 15], 20)
    for form in ("d/t-0000[0-3]-*", "d/t-{00000..00003}-of-00020", "d/t-0000{0,1,2,3}*", names[:4]):
        assert read(form) == names[:4]
    assert read("d/t-0000*") == read("d/t-0000?-of-00020") == names[:10]
    assert read("d/t-*5-of-*") == [names[5], names[10]]
    assert run("verify", "d/t-0000[0-3]-*").exit_code == run("verify", *names[:2]).exit_code == 0
    with pytest.raises(tfs.TFRecordError, match="lacks t-00014-of-00020\\."):
        read("d/t-000?[45]-*")


def test_a_set_may_count_from_1():
    names = shards(range(1, 13), 12)
    assert read("d") == read(names) == names
    assert read("d/t-0000*") == read(names[:9]) == names[:9]
    assert read(names[:-1]) == names[:-1]
    os.unlink(names[1])
    with pytest.raises(tfs.TFRecordError, match=r"lacks t-00002-of-00012\."):
        read("d")


def test_a_set_may_be_spread_over_folders():
    names = make(*(f"d/{name}/{n // 2}/t-0000{n}-of-00004" for name in "ab" for n in range(4)))
    assert read("d") == read("d/*/*/t-*") == names
    for form in ("d/a", ["d/a/0", "d/a/1"], "d/a/{0,1}", {"d/a/0": 1, "d/a/1": 1}):
        assert sorted(read(form)) == names[:4]
    os.unlink(names[2])
    for form in ("d", "d/a", ["d/a/0", "d/a/1"]):
        with pytest.raises(tfs.TFRecordError, match="t-00002-of-00004"):
            read(form)


def test_a_set_may_be_partly_compressed():
    names = shards(range(3), 3)
    Path(f"{names[1]}.gz").write_bytes(gzip.compress(Path(names[1]).read_bytes()))
    os.unlink(names[1])
    assert read("d") == read(sorted(glob.glob("d/*"))) == names


def test_each_of_several_sets_is_checked():
    shards([0, 1], 2, "d/en/t-{:05}-of-{:05}")
    shards([0], 2, "d/fr/t-{:05}-of-{:05}")
    for form in ("d", ["d/en", "d/fr"], {"d/en": 1, "d/fr": 1}):
        with pytest.raises(tfs.TFRecordError, match="d/fr has only 1 of the 2"):
            read(form)


def test_a_lone_name_that_may_be_no_shard_only_warns():
    names = make("d/fold_1_of_5.tfrecord")
    with pytest.warns(UserWarning, match="only 1 of the 5"):
        assert read("d") == names


def test_what_shard_writers_leave_is_read_without_a_word():
    """Each rank has a prefix and its own number of shards, and one got no record."""
    for rank, records in [(0, 9), (1, 5), (2, 0), (0, 3)]:
        with tfs.ShardWriter(f"d/train-{rank}", max_records=2, overwrite=True) as writer:
            for n in range(records):
                writer.write(b"%d.%d" % (rank, n))
    expected = [f"{rank}.{n}" for rank, records in enumerate([3, 5]) for n in range(records)]
    assert read("d") == read("d/train-*") == read(sorted(glob.glob("d/*-of-*"))) == expected


@pytest.mark.parametrize(("total", "suffix"), [(3, ""), (2, ".gz"), (2, ".tfrecord")])
def test_two_generations_are_refused_and_fail_verify(total, suffix):
    old, new = shards(range(2), 2), shards(range(total), total, SPELLINGS[0] + suffix)
    message = rf"-of-00002' and .*-of-0000{total}{suffix}' are 2 gen"
    for form in ("d", "d/t-*", ["d"], {"d": 1}):
        with pytest.raises(tfs.TFRecordError, match=message) as caught:
            read(form)
    patterns = patterns_in(caught.value)
    assert (list(map(read, patterns)), read(patterns)) == ([old, new], old + new)
    with pytest.warns(UserWarning, match=message):
        assert read(old + new) == old + new
    assert run("verify", "d").exit_code == run("verify", *old, *new).exit_code == 1
    assert read("d/t-*-of-00002") == read("d/t@2") == old
    assert read(["d/t-*-of-00002", f"d/t-*-of-0000{total}{suffix}"]) == old + new


def test_naming_a_generation_does_not_hide_what_it_lacks():
    shards(range(2), 2), shards([0, 2], 3)
    with pytest.raises(tfs.TFRecordError, match="2 generations") as caught:
        read("d")
    with pytest.raises(FileNotFoundError, match="t-00001-of-00003"):
        read(patterns_in(caught.value)[1])


def test_two_versions_of_a_tfds_dataset_are_refused():
    names = make(*(f"d/{v}/d-train.tfrecord-00000-of-00001" for v in ("1.0.0", "1.1.0")))
    for name in names:
        describe_as_tfds(os.path.dirname(name), train=[1])
    for form in ("d", "d/*/d-train*"):
        with pytest.raises(tfs.TFRecordError, match="2 versions of one dataset") as caught:
            read(form)
    assert read(caught.value.remedy.rpartition(", ")[2]) == names[1:]


def test_a_file_beside_its_compressed_copy_is_refused():
    names = make("d/a.tfrecord", "d/b.tfrecord")
    write("d/b.tfrecord.gz", [b"d/b.tfrecord"], "gzip")
    with pytest.raises(tfs.TFRecordError, match=r"b\.tfrecord\.gz lies beside"):
        read("d")
    with pytest.warns(UserWarning, match="b.tfrecord.gz lies beside"):
        assert len(read(glob.glob("d/*"))) == 3
    assert read(names) == names and run("verify", "d").exit_code == 1


@pytest.mark.parametrize("spelling", [SPELLINGS[0], "d/part-{}", "d/{:x}.tfrecord"])
def test_an_empty_shard_among_full_ones_warns_until_it_is_indexed(spelling):
    names = shards(range(11), 11, spelling)
    os.truncate(names[10], 0)
    for form in ("d", "d/*", names):
        with pytest.warns(UserWarning, match=f"{names[10]} has 0 bytes.*tfrecord-stream index"):
            assert read(form) == names[:10]
    with pytest.warns(UserWarning, match="has 0 bytes"):
        arrow.read("d", "raw")
    result = run("verify", "d")
    assert result.exit_code == 0 and "has 0 bytes" in result.stderr
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert run("index", "d").exit_code == 0
    assert read("d") == names[:10]


def test_a_shard_that_tfds_counts_as_empty_gives_no_warning():
    names = shards(range(2), 2, "d/d-train.tfrecord-{:05}-of-{:05}")
    os.truncate(names[1], 0)
    describe_as_tfds("d", train=[1, 0])
    assert read("d") == names[:1]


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
        ("{h{a,b},i}", "ha hb i"),
        ("{j/../k,l}", "k l"),
    ],
)
def test_braces_expand_as_in_the_shell_unless_the_name_exists(pattern, expected):
    names = make(*expected.split())
    assert read(pattern) == names


@not_on_windows("It compares with bash")
@pytest.mark.skipif(not shutil.which("bash"), reason="It compares with bash")
@pytest.mark.parametrize(
    "pattern",
    [
        *("s-{a..e}", "s-{e..a..2}", "s{-2..2}", "s{-02..2}", "s{1..010}", "s{1..10..-3}"),
        *("s{0..10}", "s{1..3..0}", "{a,b{1..3},c{d,e}}x", "s{a}{1,2}", "s{{1..2}}", "s{}{a,b}"),
        *("{a,b/c}/{d,e}", "s{a,}{b,c}", "s{1..a}{1,2}", r"s{a\,b,c}", r"s\{1,2\}{a,b}", "{a,b}{c"),
        "s{" + ",".join(map(str, range(200))) + "}",
    ],
    ids=lambda pattern: pattern[:30],
)
def test_braces_name_the_files_that_bash_names(pattern):
    words = subprocess.check_output(["bash", "-c", f"printf '%s\n' {pattern}"], text=True)
    assert len(names := make(*words.split())) > 1
    assert read(pattern) == read(os.path.join(os.getcwd(), pattern)) == names


def test_braces_may_hold_whole_paths(monkeypatch):
    make("a", "home/b")
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    assert read(f"{{{os.getcwd()}/a,~/b}}") == ["a", "home/b"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("s-{0..99999}-{0..999999999999}", "names over 10,000,000 files"),
        ("{a,b}" * 40, "names over 10,000,000 files"),
        ("{" + "{0..9999999}," * 9 + "}", "names over 10,000,000 files"),
        ("{a," * 2000 + "}" * 2000, "too many braces"),
    ],
    ids=lambda text: text[:30],
)
def test_braces_beyond_the_limits_are_refused(pattern, message):
    with pytest.raises(FileNotFoundError, match=message):
        read(pattern)


def test_a_brace_range_needs_every_file():
    make("s-0", "s-2")
    with pytest.raises(FileNotFoundError, match=r"1 of the 3 files .* such as .*s-1\."):
        read("s-{0..2}")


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
