"""The one interface to all file systems, and the fences around other libraries."""

import ast
import pickle
import re
import threading
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.data import frame, write
from tests.storage.helpers import PAYLOADS, ROOT, raw
from tfrecord_stream._core.progress import progress_bar
from tfrecord_stream._storage.io.info import FileInfo
from tfrecord_stream._storage.io.remote.base import RemoteSource
from tfrecord_stream._storage.io.remote.http import HttpSource
from tfrecord_stream._storage.io.source import ByteSource

DATA = b"".join(map(frame, PAYLOADS))
PACKAGE = ROOT / "tfrecord_stream"


class DictSource(ByteSource):
    """A whole file system, over storage_options["files"]."""

    protocols = ("dict",)

    def info(self, path):
        if path in self.options["files"]:
            return FileInfo(path, len(self.options["files"][path]), 1)
        return FileInfo(path, 0, 0, is_folder=True) if self.children(path) else None

    def children(self, folder):
        inside = [path for path in self.options["files"] if self.split(path)[0] == folder]
        return {path: self.info(path) for path in inside}

    def read_if_present(self, path):
        return self.options["files"].get(path)

    def read(self, info, offset, size):
        return self.options["files"][info.path][offset : offset + size]


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_file_system_is_one_class_that_states_its_own_costs(monkeypatch, is_remote):
    monkeypatch.setattr(DictSource, "is_remote", is_remote)
    files = {f"dict://d/a-0000{n}-of-00002": DATA for n in range(2)}
    options = {"storage_options": {"files": files}}
    for form in ("dict://d", "dict://d/a-*", "dict://d/a@2"):
        assert raw(form, **options) == raw(form, count=False, **options) == PAYLOADS * 2
    assert sorted(raw("dict://d", shuffle="global", **options)) == sorted(PAYLOADS * 2)
    assert list(tfs.IndexedDataset("dict://d", "raw", **options)) == PAYLOADS * 2


def test_one_dataset_may_span_file_systems(tmp_path, backend):
    files = [write(tmp_path / "a", [b"a", b"b"]), "dict://d/b", write(tmp_path / "c", [b"c"])]
    options = {"storage_options": {"files": {"dict://d/b": DATA}}}
    everything = [b"a", b"b", *PAYLOADS, b"c"]
    assert raw(files, **options) == everything
    assert sorted(raw(files, shuffle="global", **options)) == sorted(everything)
    dataset = tfs.IndexedDataset(files, "raw", **options)
    assert dataset.__getitems__([7, 0, 4, 2]) == [b"c", b"a", PAYLOADS[2], PAYLOADS[0]]


def nodes(*folders):
    for path in (path for folder in folders for path in (PACKAGE / folder).rglob("*.py")):
        tree = ast.parse(path.read_text())
        docstrings = {id(each.value) for each in ast.walk(tree) if isinstance(each, ast.Expr)}
        for node in ast.walk(tree):
            if id(node) not in docstrings:
                yield str(path.relative_to(PACKAGE)), node


def test_only_io_looks_at_the_protocol_of_a_path():
    def looks(node):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return re.fullmatch(r"\S*://|https?|s3|gs", node.value)
        name = getattr(node, "id", None) or getattr(node, "attr", None)
        return name in ("protocol_of", "protocol", "protocols", "urlparse", "urlsplit")

    # Two extras have the names of protocols.
    lookers = {path for path, node in nodes(".") if looks(node)} - {"_core/extras.py"}
    assert lookers and not {path for path in lookers if not path.startswith("_storage/io/")}


def test_every_error_of_storage_is_raised_with_its_path_and_remedy():
    # Code of the package catches these, and raises another in their place.
    internal = re.compile(r"_storage/(metadata/.*ValueError|io/remote/.*ConnectionError)")
    calls = [
        (f"{path}:{node.lineno} {node.exc.func.id}", {each.arg for each in node.exc.keywords})
        for path, node in nodes("_storage", "_writing", "_convert", "_cli")
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call)
        if getattr(node.exc.func, "id", "").endswith("Error")
    ]
    bare = [place for place, keywords in calls if not {"path", "remedy"} <= keywords]
    assert calls and not [place for place in bare if not internal.match(place)]


def test_errors_of_built_in_types_hold_their_path_and_remedy(tmp_path, web):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    there = write(tmp_path / "there", [b"x"])
    for kind, action, path in [
        (FileNotFoundError, raw, str(tmp_path / "absent")),
        (OSError, raw, str(tmp_path / "loop")),
        (FileNotFoundError, raw, web.put("a", DATA) + "bsent"),
        (FileExistsError, tfs.TFRecordWriter, there),
        (OSError, tfs.TFRecordWriter, f"{there}/inside"),
        (ValueError, tfs.ShardWriter, "dict://d/a"),
    ]:
        with pytest.raises(kind) as raised:
            action(path)
        error = pickle.loads(pickle.dumps(raised.value))
        assert (error.path, error.record, error.offset) == (path, None, None) and error.remedy


def test_errors_hold_their_place_and_remedy_as_data(tmp_path):
    path = write(tmp_path / "a", [b"ab", b"cd"])
    Path(f"{path}.idx").write_text("0 17\n17 19\n")
    with pytest.raises(tfs.StaleIndexError) as stale:
        raw(path)
    assert (stale.value.path, stale.value.record, stale.value.offset) == (path, 0, 0)
    assert stale.value.remedy.endswith(f"index --force {path}")
    with pytest.raises(ValueError) as refused, tfs.TFRecordWriter(tmp_path / "b") as writer:
        writer.write({"x": 1})
        writer.write({"x": 1 << 70})
    assert (refused.value.path, refused.value.record) == (str(tmp_path / "b"), 1)
    assert refused.value.remedy == "Store it as a str or as bytes"


BUGS = [AttributeError, KeyError, IndexError, NameError, AssertionError, RuntimeError, MemoryError]


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("progress", [0, 1])
def test_a_programming_error_in_a_read_is_not_retried(web, monkeypatch, bug, progress):
    stream, calls = tfs.TFRecordStream(web.put("a", DATA), "raw", count=False, threads=0), []

    def request(self, url, start, end, download):
        calls.append(start)
        download.take(DATA[start : start + progress])
        raise bug("ours")

    monkeypatch.setattr(HttpSource, "request", request)
    with pytest.raises(bug, match="ours"):
        list(stream)
    assert len(calls) == 1


@pytest.mark.parametrize("bug", BUGS)
def test_a_programming_error_in_a_look_up_is_not_retried(web, monkeypatch, bug):
    async def file_info(*_, **__):
        raise bug("theirs")

    # The client turns whatever this raises into a FileNotFoundError.
    monkeypatch.setattr("fsspec.implementations.http._file_info", file_info)
    with pytest.raises(bug, match="theirs"):
        raw(web.put("a", DATA))


class PublicOnly:
    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.client, name)


def test_clients_are_read_without_their_private_names(store, monkeypatch, tune):
    def connect(source, options, connect=RemoteSource.connect):
        return PublicOnly(connect(source, options))

    monkeypatch.setattr(RemoteSource, "connect", connect)
    client = RemoteSource.client.fget
    monkeypatch.setattr(RemoteSource, "client", property(lambda self: PublicOnly(client(self))))
    tune(stall_seconds=22)  # This asks for a new client.
    store.put("d/a", DATA)
    stream = tfs.TFRecordStream(f"{store.root}/d", "raw", storage_options=store.options)
    store.fail_reads(503)
    assert list(stream) == PAYLOADS
    store.put("d/a", b"".join(map(frame, PAYLOADS[::-1])))
    with pytest.raises(tfs.StaleIndexError):
        list(stream)


def test_an_fsspec_whose_loop_cannot_be_reset_gives_a_warning(web, monkeypatch, tune):
    tune(stall_seconds=21)  # This asks for a new client.
    monkeypatch.delattr("fsspec.asyn.reset_lock")
    with pytest.warns(RuntimeWarning, match='forked workers may hang.*"spawn"'):
        assert raw(web.put("a", DATA)) == PAYLOADS


def test_the_progress_bar_has_its_lock_from_tqdms_public_method():
    with progress_bar("Testing", 1) as bar:
        assert isinstance(bar.get_lock(), type(threading.RLock()))


def test_only_the_s3_adapter_uses_a_private_name_of_another_object():
    def private_name(node):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            name = getattr(node.args[1], "value", "")
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
            name = node.attr
        else:
            return None
        is_named_tuples = name in ("_replace", "_asdict")
        return name if re.match("_[a-z]", name) and not is_named_tuples else None

    folders = ("_storage/io", "_storage/framing", "_writing", "_convert", "_cli")
    used = {(path, name) for path, node in nodes(*folders) if (name := private_name(node))}
    assert used == {("_storage/io/remote/s3.py", "_call_s3")}


def test_the_limit_on_open_files_is_tuning(tmp_path, tune):
    psutil = pytest.importorskip("psutil")
    tune(open_files=3)
    dataset = tfs.IndexedDataset([write(tmp_path / f"{n}", [b"x"]) for n in range(9)], "raw")
    assert list(dataset) == [b"x"] * 9
    assert sum(each.path.startswith(str(tmp_path)) for each in psutil.Process().open_files()) == 3
