"""az:// and abfs://, against a stand-in."""

import gzip

import pytest

import tfrecord_stream as tfs
from tests.data import frame, ids
from tests.storage.azure import BlobServer, refusal
from tests.storage.helpers import PAYLOADS, raw
from tests.storage.servers import Reply
from tests.storage.test_url_writing import NEW, OLD, names, read, write_set

DATA = b"".join(map(frame, PAYLOADS))


@pytest.fixture
def azure(short_pauses):
    """Its options hold a login, so that the client looks for none."""
    server = BlobServer()
    yield server
    server.stop()


def stream_of(azure, files, **options):
    return tfs.TFRecordStream(files, "raw", storage_options=azure.options, **options)


@pytest.mark.parametrize("root", ["az://c", "abfs://c", "abfss://c@account.dfs.core.windows.net"])
def test_every_form_of_url_names_the_same_files(azure, root):
    azure.page_size = 1
    for name in "d/a-00000-of-00002", "d/a-00001-of-00002":
        azure.put(name, DATA)
    azure.put("d", b"")  # An account with a hierarchy keeps a folder so.
    azure.marks["d"] = {"x-ms-meta-hdi_isfolder": "true"}
    for files in "", "/d", "/d/", "/*/a-*", "/d/a@2":
        assert list(stream_of(azure, root + files)) == PAYLOADS * 2
    for missing in f"{root}/e", f"{root}/d/a@3", "az://other/d":
        with pytest.raises(FileNotFoundError):
            stream_of(azure, missing)


def test_an_empty_blob_does_not_hide_the_prefix_of_its_name(azure):
    azure.put("d/e", b"")
    azure.put("d/e/a", DATA)
    assert list(stream_of(azure, "az://c/d")) == PAYLOADS


def test_forked_workers_read_what_was_written(azure, forked):
    write_set(azure, OLD)
    write_set(azure, NEW, size=3, overwrite=True)
    assert len(names(azure)) == 4 and not any("staging" in name for name in azure.blobs)
    stream = read(azure, features=None).batch(3)
    assert ids(stream) == sorted(ids(tfs.StreamLoader(stream, num_workers=2))) == NEW


def test_those_who_may_not_list_can_still_read_by_name(azure):
    azure.put("a-00000-of-00001", DATA)
    denial = refusal(403, "AuthorizationPermissionMismatch")
    azure.fault = lambda got: denial if "comp=list" in got.path else None
    assert list(stream_of(azure, "az://c/a@1")) == PAYLOADS
    with pytest.raises(PermissionError, match="403, AuthorizationPermissionMismatch"):
        stream_of(azure, "az://c/*")


@pytest.mark.parametrize(
    ("fault", "error", "message", "attempts"),
    [
        (refusal(403, "AuthenticationFailed", "Expired"), PermissionError, r"Failed: Expired\)", 1),
        (refusal(409, "BlobArchived"), OSError, "409, BlobArchived", 1),
        (refusal(503, "ServerBusy"), ConnectionError, "after 4 attempts .HTTP status 503", 4),
    ],
    ids=[403, 409, 503],
)
def test_a_status_decides_whether_a_read_is_retried(azure, fault, error, message, attempts):
    stream = stream_of(azure, azure.put("a", DATA), count=False)
    azure.forget()
    azure.fault = lambda got: fault if got.method == "GET" else None
    with pytest.raises(error, match=message) as caught:
        list(stream)
    assert type(caught.value) is error and "made-up" not in str(caught.value)
    assert sum(got.method == "GET" for got in azure.requests) == attempts


def test_every_kind_of_request_is_retried_by_itself(azure):
    def first_time(got):
        return 503 if [each[:2] for each in azure.requests].count(got[:2]) == 1 else None

    write_set(azure, OLD)
    azure.forget()
    azure.page_size, azure.fault = 2, first_time
    assert ids(read(azure, features=None).batch(2)) == OLD


def test_a_change_is_noticed_without_another_request(azure):
    stream = stream_of(azure, azure.put("a", DATA))
    azure.forget()
    assert list(stream) == PAYLOADS and {got.method for got in azure.requests} == {"GET"}
    azure.put("a", DATA)
    with pytest.raises(tfs.StaleIndexError, match="changed"):
        list(stream)


def test_a_version_and_an_encoded_blob_are_read_as_they_are_stored(azure):
    old = azure.put_version("a", DATA)
    azure.put("a", gzip.compress(frame(b"new")))
    azure.marks["a"] = {"Content-Encoding": "gzip"}
    assert raw([old, "az://c/a"], storage_options=azure.options) == [*PAYLOADS, b"new"]


def test_a_folder_whose_first_page_is_empty_is_not_missing(azure):
    azure.put("d/a", DATA)
    page = b"<EnumerationResults><Blobs/><NextMarker>0</NextMarker></EnumerationResults>"
    empty = Reply(200, {"Content-Type": "application/xml"}, page)
    azure.fault = lambda got: empty if "list" in got.path and "marker" not in got.path else None
    assert list(stream_of(azure, "az://c/d")) == PAYLOADS


def test_a_pending_copy_keeps_its_source(azure):
    azure.copy_states = ["pending", "pending"]
    with tfs.TFRecordWriter("az://c/a", storage_options=azure.options) as writer:
        writer.write(b"new")
    assert {name: blob[0] for name, blob in azure.blobs.items()} == {"a": frame(b"new")}


def test_a_failed_copy_loses_no_record(azure):
    azure.copy_states = ["pending", "failed", "failed"]
    writer = tfs.TFRecordWriter("az://c/a", storage_options=azure.options)
    writer.write(b"new")
    with pytest.raises(ConnectionError, match="copy is failed"), pytest.warns(match="are whole"):
        writer.close()
    assert [("staging" in name, blob[0]) for name, blob in azure.blobs.items()] == [
        (True, frame(b"new"))
    ]


def test_a_failed_login_is_retried_and_then_named(azure, monkeypatch):
    from azure.core.exceptions import ClientAuthenticationError
    from azure.storage.blob._shared.policies import StorageRequestHook

    def on_request(*_):
        """In place of a credential's policy, which would want TLS."""
        if outages:
            raise ClientAuthenticationError(outages.pop())

    stream, outages = stream_of(azure, azure.put("a", DATA)), ["no token"] * 3
    monkeypatch.setattr(StorageRequestHook, "on_request", on_request)
    assert list(stream) == PAYLOADS and not outages
    outages += ["no token"] * 4
    with pytest.raises(PermissionError, match=r"logging in still fails.*no token"):
        list(stream)
