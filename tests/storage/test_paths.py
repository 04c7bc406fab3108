import os
import traceback
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import frame, write
from tests.storage.helpers import describe_as_tfds, raw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def in_a_folder_with_brackets(tmp_path, monkeypatch):
    (tmp_path / "work[1]").mkdir()
    monkeypatch.chdir(tmp_path / "work[1]")


def make(*names):
    """Files whose one record is their own name."""
    for name in names:
        write(name, [os.fsencode(name)])
    return list(names)


def read(files):
    return [os.fsdecode(payload) for payload in raw(files, threads=0)]


def test_every_form_names_the_same_files(monkeypatch):
    names = make("d/a-00000-of-00002.tfr", "d/a-00001-of-00002.tfr")
    monkeypatch.setenv("HOME", os.getcwd())
    forms = ["d", "d/", "./d", b"d", Path("d"), "~/d", Path("d").absolute().as_uri(), "d/../d"]
    forms += ["d/*", "*/a-*", "**/*.tfr", "d/**", "d/a-0000?-*", "d/a-0000[01]-*", "~/d/a*"]
    forms += ["d/a@2.tfr", "d/a@*.tfr", names, tuple(names), set(names), iter(names), ["d/*"]]
    forms += [{"d": 1}, {tuple(names): 0.5, "missing": 0}, f"{os.getcwd()}/d/*"]
    for form in forms:
        assert read(form) == names, form


def test_folders_and_globs_are_sorted_naturally_and_lists_are_not():
    names = make("d/2/x", "d/10/x", "d/p-1", "d/p-02", "d/p-9", "d/p-10", "d/p-10b", "d/p-100")
    assert read("d") == read("d/*") == names
    assert read(names[::-1]) == names[::-1]


def test_folders_and_globs_leave_out_what_is_not_data():
    make("d/a", "d/sub/b")
    others = make("d/.hidden", "d/_SUCCESS", "d/_tmp/c", "d/.git/c", "d/lost+found/c", "d/README")
    others += make("d/z.idx", "d/z.tfindex", "d/info.JSON", "d/labels.txt", "d/sub/b.crc")
    for form in ("d", "d/*", "d/**", "d/**/*"):
        assert read(form) == ["d/a", "d/sub/b"], form
    assert read(others) == others
    assert read("d/_tmp") == read("d/_t*") == read("d/_tmp/*") == read("*/_tmp/c") == ["d/_tmp/c"]


def test_a_name_that_exists_wins_over_its_meaning_as_a_pattern():
    make("a[1]", "a1", "b@2", "run[1]/x-1", "run1/x-1", "c[x]-1", "me@1/y", "what?")
    for form, name in [("run[1]/x-*", "run[1]/x-1"), ("c[x]-*", "c[x]-1"), ("me@1", "me@1/y")]:
        assert read(form) == [name]
    for name in ("a[1]", "b@2", "me@1/y", "what?"):
        assert read(name) == [name]


def test_names_may_hold_any_character():
    names = make("d/a b", "d/line\nbreak", "d/{}", "d/données-²")
    assert sorted(read("d")) == sorted(read("d/*")) == sorted(names)
    assert tfs.StreamLoader(tfs.TFRecordStream("d", "raw")).state_dict()


def test_links_are_followed_but_not_in_circles():
    make("store/a", "store/deep/b", "d/c")
    os.symlink("../store/a", "d/a")
    os.symlink("../store/deep", "d/b")
    os.symlink(".", "d/loop")
    os.symlink("b", "d/latest")
    for form in ("d", "d/**/[abc]"):
        assert read(form) == ["store/a", "store/deep/b", "d/c"], form
    assert read("d/b/../a") == read("d/b/../a*") == ["store/a"]


def test_a_broken_link_is_an_error_only_where_it_would_be_read():
    make("d/a-1")
    os.symlink("gone", "d/b-1")
    with pytest.raises(FileNotFoundError, match="b-1 is a link to gone, which does not exist"):
        read("d")
    assert read("d/a-*") == read("**/a-*") == ["d/a-1"]


def test_a_folder_that_cannot_be_listed_is_not_passed_over(monkeypatch):
    make("d/1/a", "d/2/a")
    listdir = os.listdir

    def refuse(folder):
        if folder.endswith("d/2"):
            raise PermissionError(13, "Permission denied", folder)
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", refuse)
    monkeypatch.setattr(os, "scandir", refuse)
    for form in ("d", "d/*/a*", "d/**/a"):
        with pytest.raises(PermissionError, match="d/2"):
            read(form)


def test_paths_stay_right_when_the_working_folder_changes(monkeypatch, tmp_path):
    stream = tfs.TFRecordStream(make("a"), "raw")
    monkeypatch.chdir(tmp_path)
    assert list(stream) == [b"a"]


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ("", FileNotFoundError, "The path is empty"),
        ("nothing", FileNotFoundError, "nothing does not exist"),
        ("nothing-*", FileNotFoundError, "No data file matches"),
        ("empty", FileNotFoundError, "No data file is in"),
        (["a-00000-of-00003", "no*"], FileNotFoundError, "No data file matches"),
        ("a@3", FileNotFoundError, "2 of the 3 shards.*such as .*a-00001-of-00003"),
        ("a@*", FileNotFoundError, "2 of the 3 shards"),
        ("b@*", FileNotFoundError, "sets of 1 and 2 shards"),
        ("c@*", FileNotFoundError, "matches no shard"),
        ("a@20240101120000", FileNotFoundError, "does not exist"),
        ("pipe", OSError, "is a pipe"),
        ([], ValueError, "list of files is empty"),
        (None, TypeError, "None is not a path"),
        ([["a"]], TypeError, "is not a path"),
        ({"a": -1}, ValueError, "weight of a is -1"),
        ({"a": float("nan")}, ValueError, "weight of a is nan"),
        ({"a": 0}, ValueError, "No source has a weight above 0"),
    ],
)
def test_files_that_name_nothing_usable_are_refused(files, error, message):
    make("a-00000-of-00003", "b-00000-of-00001", "b-00000-of-00002", "empty/_SUCCESS")
    os.mkfifo("pipe")
    with pytest.raises(error, match=message):
        read(files)


def test_a_file_named_twice_is_read_twice_with_a_warning():
    make("a")
    with pytest.warns(UserWarning, match="is named 2 times") as caught:
        assert read(["a", "a*"]) == ["a", "a"]
    assert caught[0].filename.endswith("helpers.py")


def test_a_link_to_a_file_beside_it_is_read_twice_with_a_warning():
    make("d/a", "d/b")
    os.symlink("b", "d/latest")
    with pytest.warns(UserWarning, match="d/b and .*d/latest the same file"):
        assert read("d") == ["d/a", "d/b", "d/b"]
    assert read("d/?") == ["d/a", "d/b"]


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("d/train-1", "d/validation-1"),
        ("d/train/a", "d/val/b"),
        ("d/x_train", "d/x_test"),
        ("d/train2017.tfrecord", "d/val2017.tfrecord"),
        ("d/train-00000-of-00001.tfrecord", "d/eval.tfrecord.gz"),
        ("d/train-clean-1", "d/dev-clean-1"),
        ("d/train_augmented-1", "d/test-1"),
        ("d/2020/split=training/a", "d/2021/split=evaluation/b"),
        ("d/trainset", "d/TestSet"),
    ],
)
def test_several_splits_are_refused_unless_each_is_named(train, other):
    make(train, other)
    for form in ("d", "d/*", ["d"], {"d/**": 1}, "{d,d}"):
        with pytest.raises(tfs.ConfigError, match=r"holds several splits.*Name one with a glob"):
            read(form)
    assert read(f"{train}*") == [train]
    for form in ([train, other], [f"{train}*", f"{other}*"], f"{{{train},{other}}}*"):
        assert read(form) == [train, other]
    assert run("verify", "d").exit_code == run("index", "d").exit_code == 0


@pytest.mark.parametrize(
    "names",
    [
        ("d/test_tube-1", "d/train_station-1"),
        ("d/bullet_train/a", "d/unit_test/a"),
        ("d/train-code-1", "d/train-unit_test-1"),
    ],
)
def test_names_that_may_only_look_like_splits_are_read_with_a_warning(names):
    make(*names)
    with pytest.warns(UserWarning, match="seems to hold several splits") as caught:
        assert read("d") == list(names)
    assert caught[0].filename.endswith("helpers.py")
    assert read([f"{name}*" for name in names]) == list(names)


def test_one_split_gives_no_warning():
    names = make("test/contest-1", "test/interval-1", "test/train-1", "test/training-2")
    assert read("test") == names


def test_the_splits_of_a_tfds_folder_are_never_read_as_one():
    extra, train = make(*(f"t/1.0/d-{name}.tfrecord-00000-of-00001" for name in ("extra", "train")))
    describe_as_tfds("t/1.0", train=[1], extra=[1])
    for form in ("t", "t/1.0", "t/1.0/*.tfrecord*"):
        with pytest.raises(tfs.ConfigError, match="holds the splits train, extra") as caught:
            read(form)
    assert f"tfs.tfds({caught.value.path!r}, 'train')" in caught.value.remedy
    assert list(tfs.tfds(caught.value.path, "train", features="raw")) == [train.encode()]
    assert read("t/1.0/d-train*") == [train]
    assert read(["t/1.0/d-extra*", "t/1.0/d-train*"]) == [extra, train]


def test_an_empty_object_does_not_hide_the_prefix_of_its_name(any_bucket):
    root, options = any_bucket.root, {"storage_options": any_bucket.options}
    for name in ("d", "d/sub", "empty"):
        any_bucket.put(name, b"")
    any_bucket.put("d/a.tfrecord", frame(b"a"))
    any_bucket.put("d/sub/b.tfrecord", frame(b"b"))
    for form in ("d", "d/", "d/*", "d*", "{d,empty}"):
        assert raw(f"{root}/{form}", **options) == [b"a", b"b"], form
    with pytest.warns(UserWarning, match="ended without a row"):
        assert raw(f"{root}/empty", **options) == []
    with pytest.raises(FileNotFoundError):
        raw(f"{root}/empty/", **options)


def test_a_last_slash_chooses_the_prefix_over_the_object(any_bucket):
    url, options = any_bucket.put("d", frame(b"object")), {"storage_options": any_bucket.options}
    any_bucket.put("d/a.tfrecord", frame(b"inside"))
    assert (raw(url, **options), raw(f"{url}/", **options)) == ([b"object"], [b"inside"])


SLIPS = {
    "a weight in quotes": lambda url: {url: "0.5"},
    "a weight for a tuple": lambda url: {(url, url): -1},
    "a weight for a set": lambda url: {frozenset([url]): None},
    "a weight for bytes": lambda url: {url.encode(): None},
    "a weight for a stray space": lambda url: {f" {url}": None},
    "a dict the wrong way round": lambda url: {"web": url},
    "a dict of lists": lambda url: {"web": [url]},
    "a nested list": lambda url: [[url]],
    "a list of pairs": lambda url: [(url, 0.5)],
    "a list of dicts": lambda url: [{url: 0.5}],
    "a leading space": lambda url: f" {url}",
    "quotes": lambda url: f'"{url}"',
    "a list as text": lambda url: str([url, url]),
    "a folder before it": lambda url: f"data/{url}",
    "a space before the colon": lambda url: url.replace("://", " ://"),
    "no protocol": lambda url: url.partition("://")[2],
    "no colon": lambda url: url.replace("://", "//"),
    "too many files": lambda url: url.replace("/t", "/t{0..99999999}"),
    "too many shards": lambda url: url.replace("/t", "/t@99999999.gz"),
    "a missing shard": lambda url: url.replace("/t", "/t@2.gz"),
    "no shard": lambda url: url.replace("/t", "/t@*.gz"),
    "a missing file": lambda url: url.replace("/t", "/t{0,1}"),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_an_error_about_a_slip_shows_no_password_or_signature(web, slip):
    web.put("t0", frame(b""))
    for url in (f"{web.root}/t?signature=HIDDEN", web.root.replace("//", "//me:HIDDEN@") + "/t"):
        with pytest.raises((ValueError, TypeError, OSError)) as caught:
            read(SLIPS[slip](url))
        whole = "".join(traceback.format_exception(caught.value, limit=0))
        assert "HIDDEN" not in f"{whole} {vars(caught.value)}"


def test_a_url_without_its_protocol_is_read_once_that_is_added(web):
    url = web.put("t", frame(b"t")) + "?signature=1"
    with pytest.raises(FileNotFoundError, match=r"looks like a URL.*beginning with its protocol"):
        read(url.removeprefix("http://"))
    assert read(url) == ["t"]
