"""What a job asks of the Hub, which limits its requests."""

import collections
import json
import re
import zlib
from urllib.parse import quote, unquote, urlsplit

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids
from tests.storage.servers import Reply, WebServer
from tests.storage.test_protocols import pauses  # noqa: F401

JSON = {"Content-Type": "application/json"}
MISSING = Reply(404, {"X-Error-Code": "EntryNotFound"})


def tag_of(file):
    return f"{zlib.crc32(file.read_bytes()):064x}"


class Storage(WebServer):
    """Another host, which takes the Hub's latest signature."""

    signature = 0

    def answer(self, handler):
        self.logins.add(handler.headers["Authorization"])
        is_signed = handler.path.endswith(f"?signature={self.signature}")
        return super().answer(handler) if is_signed else Reply(403, {})


class Hub(WebServer):
    """The dataset and the bucket me/set. Shards lie in the storage, and small files here."""

    def __init__(self, folder):
        super().__init__(folder)
        self.storage = Storage(folder)
        self.storage.logins, self.options = set(), {"endpoint": self.endpoint, "token": "secret"}

    def calls(self):
        return [got.path for got in self.requests if re.match("/api/(datasets|buckets)", got.path)]

    def resolved(self):
        paths = (got.path for got in self.requests if "/resolve/" in got.path)
        return collections.Counter(path for path in paths if path[-1].isdigit())

    def answer(self, handler):
        if handler.headers["Authorization"] != "Bearer secret":
            return Reply(401, {"X-Error-Message": "Invalid username or password."})
        path = unquote(urlsplit(handler.path).path)
        found = re.fullmatch(r"/.*/me/set/(tree|resolve|cached)(?:/main)?/?(.*)", path)
        if not found or not (file := self.folder / found[2]).exists():
            return MISSING
        is_bucket = "/buckets/" in path
        if found[1] == "tree":
            return 200, JSON, json.dumps([self._entry(each) for each in file.iterdir()]).encode()
        if file.is_dir():
            return MISSING
        linked = {"X-Xet-Hash": f"x{tag_of(file)}"}
        linked |= {} if is_bucket else {"X-Linked-Etag": f'"{tag_of(file)}"'}
        if is_bucket or file.name[-1].isdigit():
            # A signature that is asked for with a range holds for that range alone.
            signature = "ranged" if handler.headers["Range"] else self.storage.signature
            address = f"{self.storage.root}/{quote(found[2])}?signature={signature}"
            return 302, {**linked, "X-Linked-Size": file.stat().st_size, "Location": address}, b""
        if found[1] == "resolve":
            return 307, {**linked, "Location": f"/x/me/set/cached/{quote(found[2])}"}, b""
        handler.path = f"/{quote(found[2])}"
        return super().answer(handler)

    def _entry(self, file):
        entry = {"path": file.relative_to(self.folder).as_posix(), "oid": "tree"}
        if file.is_dir():
            return {**entry, "type": "directory"}
        tag, size = tag_of(file), file.stat().st_size
        entry |= {"type": "file", "size": size, "oid": tag, "xetHash": f"x{tag}"}
        large = {"oid": "pointer", "lfs": {"oid": tag, "size": size, "pointerSize": 130}}
        return entry | (large if file.name[-1].isdigit() else {})


@pytest.fixture
def hub(tmp_path, monkeypatch, short_pauses):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    (tmp_path / "files").mkdir()
    server = Hub(tmp_path / "files")
    yield server
    server.stop()
    server.storage.stop()


@pytest.fixture(params=["datasets", "buckets"])
def root(request):
    return f"hf://{request.param}/me/set"


def write_set(hub, shards, first=0):
    with tfs.ShardWriter(hub.folder / "d/t", max_records=2, overwrite=True) as writer:
        writer.write_batch({"id": range(first, first + 2 * shards)})


@pytest.mark.parametrize("form", ["folder", "glob", "name@N", "list"])
def test_creating_a_stream_lists_each_folder_once(hub, root, form):
    write_set(hub, 20)
    names = [f"{root}/d/t-{n:05}-of-00020" for n in range(20)]
    forms = {"folder": f"{root}/d", "glob": f"{root}/d/t-*", "name@N": f"{root}/d/t@20"}
    stream = tfs.TFRecordStream(forms.get(form, names), batch_size=4, storage_options=hub.options)
    assert ids(stream) == list(range(40))
    assert len(hub.calls()) == len(set(hub.calls())) <= 3


@pytest.mark.parametrize("is_cached", [False, True])
def test_workers_make_no_api_call_in_any_epoch(hub, root, tmp_path, forked, is_cached):
    write_set(hub, 8)
    options = {"storage_options": hub.options, "cache": tmp_path / "cache" if is_cached else None}
    stream = tfs.TFRecordStream(f"{root}/d", ID, batch_size=2, shuffle=True, **options)
    loader = tfs.StreamLoader(stream, num_workers=2, persistent_workers=False)
    hub.forget()
    for _ in range(2):
        assert sorted(ids(loader)) == list(range(16))
    assert not hub.calls()


def test_a_name_is_resolved_once_and_the_token_stays_with_the_hub(hub, root):
    write_set(hub, 3)
    stream = tfs.TFRecordStream(
        f"{root}/d", ID, batch_size=1, shuffle="global", storage_options=hub.options
    )
    for _ in range(3):
        assert sorted(ids(stream)) == list(range(6))
    assert list(hub.resolved().values()) == [1] * 3 and len(hub.storage.reads()) >= 9
    assert hub.storage.logins == {None}


def test_an_address_that_has_expired_is_resolved_again(hub, root):
    write_set(hub, 3)
    stream = tfs.TFRecordStream(f"{root}/d", ID, batch_size=1, storage_options=hub.options)
    for hub.storage.signature in range(2):
        assert ids(stream) == list(range(6))
    assert list(hub.resolved().values()) == [2] * 3
    hub.storage.fault = lambda got: 403
    with pytest.raises(PermissionError, match="access is denied") as caught:
        list(stream)
    assert "signature" not in str(caught.value)


def test_a_file_that_is_replaced_is_stale_only_for_the_older_stream(hub, root):
    write_set(hub, 1)
    old = tfs.TFRecordStream(f"{root}/d", ID, batch_size=1, storage_options=hub.options)
    assert ids(old) == [0, 1]
    write_set(hub, 1, first=5)
    with pytest.raises(tfs.StaleIndexError, match="changed"):
        list(old)
    new = tfs.TFRecordStream(f"{root}/d", ID, batch_size=1, storage_options=hub.options)
    assert ids(new) == [5, 6]


def test_a_spent_rate_limit_is_waited_out(hub, pauses):  # noqa: F811
    write_set(hub, 1)
    options = {"batch_size": 2, "threads": 0, "storage_options": hub.options}
    stream = tfs.TFRecordStream("hf://datasets/me/set/d", ID, **options)
    limits = ['"resolvers";r=0;t=280', '"resolvers";r=9;t=280']
    replies = [Reply(429, {"RateLimit": each}) for each in limits]
    hub.storage.fail_reads(*replies)
    pauses.clear()
    with pytest.warns(UserWarning, match="limits requests, and asks to wait 281 s"):
        assert ids(stream) == [0, 1]
    assert [round(each) for each in pauses] == [281, 0]


def test_a_missing_name_and_a_wrong_token_are_told_apart(hub, root):
    write_set(hub, 1)
    for name in "e", "d/u", "e/*", "d/t@2":
        with pytest.raises(FileNotFoundError):
            tfs.TFRecordStream(f"{root}/{name}", storage_options=hub.options)
    with pytest.raises(PermissionError, match="Invalid username or password"):
        tfs.TFRecordStream(f"{root}/d", storage_options={**hub.options, "token": "wrong"})
