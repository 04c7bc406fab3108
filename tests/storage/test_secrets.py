"""Secrets reach workers and copies, and stay out of messages and of what is stored."""

import concurrent.futures
import copy
import gc
import io
import json
import multiprocessing
import pickle
import traceback
import warnings
from pathlib import Path

import fsspec
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import ID, example, frame, ids, shards
from tests.storage.helpers import index_text
from tests.storage.servers import Reply
from tests.storage.test_protocols import ftp  # noqa: F401
from tfrecord_stream import arrow
from tfrecord_stream._storage.index import catalog
from tfrecord_stream.compat.torch import MultiTFRecordDataset, TFRecordDataset

SECRET, ALL = "MADEUP", list(range(8))
PAYLOADS = [example({"id": n}) for n in ALL]
DATA = b"".join(map(frame, PAYLOADS))
BASIC = "Basic bWU6TUFERVVQ"
RAW = {"features": "raw"}
WAYS = ["signature", "password", "header", "keys", "client_kwargs"]


@pytest.fixture
def guard(web):
    """The web server serves only those who show the secret. Others get `web.to_strangers`."""
    answer, web.to_strangers = web.answer, Reply(401, {})

    def guarded(handler):
        shown = handler.path + handler.headers.get("Authorization", "")
        if SECRET in shown or BASIC in shown:
            return answer(handler)
        return web.to_strangers if "?" in shown or shown.endswith(("/a", "/i")) else Reply(404, {})

    web.answer = guarded
    return web


@pytest.fixture(params=WAYS)
def private(request):
    """The arguments for a file and its index that cannot be read without the secret."""
    if request.param in ("keys", "client_kwargs"):
        store = request.getfixturevalue("bucket")
        store.only_key, options = f"{SECRET}ID", {"endpoint_url": store.endpoint}
        login = {"aws_access_key_id": store.only_key, "aws_secret_access_key": SECRET}
        keys = {"key": store.only_key, "secret": SECRET}
        options |= keys if request.param == "keys" else {"client_kwargs": login}
    else:
        store, is_header = request.getfixturevalue("guard"), request.param == "header"
        options = {"headers": {"Authorization": f"Bearer {SECRET}"}} if is_header else {}
    urls = [store.put("a", DATA), store.put("i", index_text(PAYLOADS).encode())]
    if request.param == "signature":
        urls = [f"{url}?s={SECRET}" for url in urls]
    if request.param == "password":
        urls = [url.replace("//", f"//me:{SECRET}@") for url in urls]
    return {"files": urls[0], "features": ID, "index": urls[1:], "storage_options": options}


def told(error):
    """All that an error shows, with those that led to it, even if they are suppressed."""
    if error is None:
        return ""
    own = "".join(traceback.format_exception_only(error)) + repr(error) + repr(vars(error))
    return own + told(error.__cause__) + told(error.__context__)


def read(dataset):
    return ids(dataset)


def read_in_rank(_, dataset):
    assert ids(dataset) == ALL


def loaded_later(make):
    """As a later program loads it, in which the original is gone."""
    data = pickle.dumps(make())
    gc.collect()
    return pickle.loads(data)


def test_nothing_that_is_stored_or_printed_holds_a_secret(private, tmp_path, monkeypatch):
    monkeypatch.setenv("TFRECORD_STREAM_CACHE", str(tmp_path / "kept/scans"))
    stream = tfs.TFRecordStream(**private, cache=tmp_path / "kept/blocks")
    loader, iterator = tfs.StreamLoader(stream.batch(2)), iter(stream)
    assert ids(loader) == ALL and next(iterator)["id"] == 0
    values = [
        *(stream, loader, iterator, loader.state_dict(), stream.filter(bool)),
        *(tfs.mix({"a": stream}, {"a": 1}), torch.utils.data.DataLoader(stream)),
        *(tfs.IndexedDataset(**private), copy.deepcopy(loader)),
    ]
    for value in values:
        torch.save(value, file := io.BytesIO())
        assert SECRET.encode() not in file.getvalue() + pickle.dumps(value) + repr(value).encode()
    assert SECRET not in repr(arrow.read(**private))
    kept = [path for path in (tmp_path / "kept").rglob("*") if path.is_file()]
    assert kept and not any(SECRET.encode() in bytes(each) + each.read_bytes() for each in kept)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_reads_on_without_the_original(private, duplicate):
    makers = [tfs.TFRecordStream, tfs.IndexedDataset]
    for make in *makers, lambda **given: tfs.StreamLoader(tfs.TFRecordStream(**given)):
        copied = duplicate(make(**private))
        gc.collect()
        assert ids(copied) == ALL
    assert duplicate(arrow.read(**private | RAW)).to_table()["payload"].to_pylist() == PAYLOADS


@pytest.mark.parametrize("private", ["signature", "keys"], indirect=True)
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_get_the_secrets(private, method):
    stream, workers = tfs.TFRecordStream(**private), {"multiprocessing_context": method}
    assert ids(tfs.StreamLoader(stream, num_workers=1, **workers)) == ALL
    stock = stream if method == "spawn" else tfs.IndexedDataset(**private)
    assert ids(torch.utils.data.DataLoader(stock, 2, num_workers=1, **workers)) == ALL


@pytest.mark.parametrize("private", ["header"], indirect=True)
def test_the_arguments_of_spawn_and_of_a_pool_keep_their_secrets(private):
    context = multiprocessing.get_context("spawn")
    torch.multiprocessing.spawn(read_in_rank, (tfs.StreamLoader(tfs.TFRecordStream(**private)),))
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        datasets = [tfs.TFRecordStream(**private), tfs.IndexedDataset(**private)]
        assert list(pool.map(read, datasets)) == [ALL, ALL]


def test_a_pickle_says_what_it_lacks_and_goes_on_beside_a_new_stream(private):
    def saved():
        next(batches := iter(tfs.TFRecordStream(**private, batch_size=2)))
        return pickle.dumps(batches)

    data = saved()
    gc.collect()
    # It is still the same after a second pickle.
    for bare in pickle.loads(data), pickle.loads(pickle.dumps(pickle.loads(data))):
        with pytest.raises(PermissionError, match=r"from a pickle.*Create it again") as caught:
            ids(bare)
        assert str(caught.value).count("from a pickle") == 1
    new = tfs.TFRecordStream(**private)
    batches = pickle.loads(data)
    del new
    assert ids(batches) == ALL[2:]


@pytest.mark.parametrize("private", ["keys", "client_kwargs"], indirect=True)
def test_the_keys_of_the_environment_serve_a_pickle_at_its_own_endpoint(private, bucket):
    stream = loaded_later(lambda: tfs.TFRecordStream(**private))
    bucket.only_key = "dummy"
    assert ids(stream) == ALL


@pytest.mark.parametrize("private", ["password"], indirect=True)
def test_a_netrc_file_serves_a_pickle(private, tmp_path, monkeypatch):
    stream = loaded_later(lambda: tfs.TFRecordStream(**private))
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert ids(stream) == ALL


@pytest.mark.parametrize("private", WAYS[:3], indirect=True)
@pytest.mark.parametrize("has_tags", [True, False])
@pytest.mark.parametrize("status", [200, 404])
def test_a_pickle_never_reads_what_strangers_are_given(private, guard, has_tags, status):
    other = b"".join(frame(example({"id": n + 10})) for n in ALL)
    guard.has_tags, guard.to_strangers = has_tags, Reply(status, {"ETag": has_tags or None}, other)
    stream = loaded_later(lambda: tfs.TFRecordStream(**private | {"index": None, "count": False}))
    with pytest.raises((PermissionError, tfs.StaleIndexError), match="from a pickle"):
        ids(stream)


def test_an_older_pickle_that_holds_its_secrets_works_and_does_not_pass_them_on(private):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalog, "guarded", dict)
        data = pickle.dumps(tfs.TFRecordStream(**private))
    gc.collect()
    assert SECRET.encode() in data and ids(stream := pickle.loads(data)) == ALL
    assert SECRET.encode() not in pickle.dumps(stream)


def compatible(kind, url, index):
    if kind == "file":
        return TFRecordDataset(url, index)
    if kind == "pattern":
        patterns = url.replace("/a", "/{}"), index
        return MultiTFRecordDataset(*patterns, {"a": 1}, infinite=False)
    start = "" if kind == "whole key" or "?" not in url else url.rpartition("/")[0] + "/"
    return MultiTFRecordDataset(start + "{}", None, {url.removeprefix(start): 1}, infinite=False)


@pytest.mark.parametrize("private", WAYS[:2], indirect=True)
@pytest.mark.parametrize("kind", ["file", "pattern", "key", "whole key"])
def test_a_pickle_of_compat_holds_no_secret_until_the_urls_are_assigned(private, kind):
    dataset = compatible(kind, private["files"], *private["index"])
    assert SECRET.encode() not in pickle.dumps(dataset)
    for duplicate in copy.copy, copy.deepcopy:
        assert sorted(ids(duplicate(dataset))) == ALL
    bare = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(dataset))))
    with pytest.raises(PermissionError, match=r"from a pickle.*Assign the whole URLs"):
        ids(bare)
    for name in "data_path", "index_path", "data_pattern", "index_pattern", "splits":
        setattr(bare, name, getattr(dataset, name, None))
    assert sorted(ids(bare)) == ALL


@pytest.mark.parametrize("private", ["signature"], indirect=True)
def test_spawned_workers_of_compat_get_the_secrets(private):
    dataset = compatible("pattern", private["files"], *private["index"])
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")
    assert sorted(ids(loader)) == ALL


def test_a_pickle_keeps_what_is_no_secret(any_bucket, web):
    any_bucket.put_version("a", DATA[: len(frame(PAYLOADS[0]))])
    urls = [any_bucket.put_version("a", DATA), web.put("a", DATA) + "?download=true"]
    any_bucket.put_version("a", b"")
    given = {"storage_options": any_bucket.options}
    assert ids(loaded_later(lambda: tfs.TFRecordStream(urls[0], ID, **given))) == ALL
    assert ids(loaded_later(lambda: tfs.TFRecordStream(urls[1], ID))) == ALL


@pytest.mark.parametrize(
    "options",
    [
        {"connection_string": f"AccountKey={SECRET}", "a_plug_ins_own_name": SECRET},
        {"token": {"type": "service_account", "private_key": SECRET}},
        {"s3_additional_kwargs": {"SSECustomerKey": SECRET.encode()}},
        {"endpoint_url": f"https://me:{SECRET}@host", "account_url": f"https://host?sig={SECRET}"},
        {"config_kwargs": {"proxies": {"https": f"me:{SECRET}@host:3128"}}},
        {"auth": ("me", SECRET), "cookies": {"user": SECRET}, "params": {"url": SECRET}},
        {"session": io.StringIO(SECRET), "headers": {"X-Api-Key": SECRET}},
    ],
    ids=min,
)
def test_no_form_of_option_leaks_and_local_files_do_not_miss_it(tmp_path, options):
    stream = tfs.TFRecordStream(shards(tmp_path, [8]), ID, storage_options=options)
    assert SECRET.encode() not in (data := pickle.dumps(stream))
    assert ids(pickle.loads(data)) == ALL


@pytest.mark.parametrize("fault", [400, 403, 404, 500, "drop", "damage", "change"])
@pytest.mark.parametrize("private", WAYS[:4], indirect=True)
def test_no_failure_of_a_server_shows_a_secret(private, request, fault):
    store = request.getfixturevalue("bucket" if private["files"][0] == "s" else "guard")
    with warnings.catch_warnings(record=True) as warned, pytest.raises(Exception) as caught:
        warnings.simplefilter("always")
        store.put("a", DATA[:-1] + b"?" if fault == "damage" else DATA)
        stream = tfs.TFRecordStream(**private)
        if fault == "change":
            store.put("a", DATA * 2)
        elif fault != "damage":
            store.fault = lambda _: fault
        ids(stream)
    assert caught.value.remedy
    assert SECRET not in told(caught.value) + str([each.message for each in warned])


@pytest.mark.parametrize(
    ("url", "options"),
    [
        (f"http://me:{SECRET}/{SECRET}@127.0.0.1:9/a", {}),
        (f"http://me:{SECRET}?{SECRET}@127.0.0.1:9/a", {}),
        (f"http://me:{SECRET}@127.0.0.1:port/a?s={SECRET}", {}),
        (f"http://{SECRET}@127.0.0.1:9/a", {}),
        (f"https:/me:{SECRET}@127.0.0.1:9/a?s={SECRET}", {}),
        (f"ftp://me:{SECRET}/x@127.0.0.1:9/a", {}),
        (f"s3://id:{SECRET}/{SECRET}@bucket/a", {"endpoint_url": "http://127.0.0.1:9"}),
        (f"unknown://me:{SECRET}@host/a?sig={SECRET}", {}),
        (f"memory://none/a?sig={SECRET}", {}),
        ("s3://bucket/a", {"endpoint_url": f"me:{SECRET}@127.0.0.1:9"}),
        ("WEB/a", {"headers": {"Authorization": f"Bearer {SECRET}\n"}}),
        ("WEB/a", {"proxy": f"http://me:{SECRET}@127.0.0.1:9"}),
        ("chatty://host/a", {"passphrase": SECRET}),
    ],
)
def test_no_slip_in_a_url_or_option_shows_a_secret(web, dummy_login, url, options):
    fsspec.register_implementation("chatty", Chatty, clobber=True)
    with pytest.raises((OSError, ValueError, ImportError)) as caught:
        tfs.TFRecordStream(url.replace("WEB", web.root), storage_options=options)
    assert SECRET not in told(caught.value)
    with pytest.raises((TypeError, ValueError)) as caught:
        tfs.TFRecordStream(web.root, cache=url.replace("WEB", web.root))
    assert SECRET not in told(caught.value)


class Chatty(MemoryFileSystem):
    def __init__(self, passphrase, **_):
        raise RuntimeError("cannot log in") from KeyError(passphrase)


def test_writers_and_commands_show_no_password(ftp, tmp_path, short_pauses):  # noqa: F811
    (source,), said = shards(tmp_path / "in", [8]), []
    for kind in tfs.ShardWriter, tfs.TFRecordWriter:
        with pytest.raises((ValueError, OSError), match="is a folder") as caught:
            kind(f"{ftp}/out/")
        said.append(told(caught.value))
    said += [run("convert", source, f"{ftp}/out").stdout, refusal("convert", source, f"{ftp}/out")]
    said.append(json.dumps(run("convert", source, f"{ftp}/out", "--overwrite", "--json").json))
    said += [each.read_text() for each in Path(tmp_path, "out").rglob("*.json")]
    assert ids(tfs.TFRecordStream(f"{ftp}/out", ID)) == ALL
    assert len(said) == 6 and not any("secret" in each for each in said)
