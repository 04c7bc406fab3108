"""A denial is an error wherever it can be told from a missing name, and a warning elsewhere."""

import warnings
from urllib.parse import unquote

import pytest

import tfrecord_stream as tfs
from tests.data import frame
from tests.storage.helpers import NAME, PAYLOADS, describe_as_tfds, index_text

DATA = b"".join(map(frame, PAYLOADS))
INDEX = index_text(PAYLOADS).encode()
SIDE_FILES = [".tfrecord-index/manifest.json", "a.idx", "a.schema.json", "dataset_info.json"]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def path_of(request):
    return unquote(request.path.partition("?")[0])


def is_listing(request):
    return "prefix=" in request.path or request.path.endswith("/")


def deny(store, name, status=403):
    """It may not be listed either, but answers 404 for missing names."""
    store.fault = lambda got: (
        status if path_of(got).endswith(name) else 403 if is_listing(got) else None
    )


def allow_only(store, *names, status=403):
    store.fault = lambda got: None if path_of(got).endswith(names) else status


def stream_of(store, files, features="raw", **options):
    return tfs.TFRecordStream(files, features, storage_options=store.options, **options)


def warnings_of(make):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        make()
    return [str(each.message) for each in caught if each.category is UserWarning]


def put_example(store, tmp_path, name):
    with tfs.TFRecordWriter(tmp_path / "example", overwrite=True) as writer:
        writer.write({"id": 1})
    return store.put(name, (tmp_path / "example").read_bytes())


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("name", SIDE_FILES)
def test_a_server_that_admits_to_missing_names_means_its_denials(store, tmp_path, name, status):
    url = put_example(store, tmp_path, "d/a")
    deny(store, f"d/{name}", status)
    with pytest.raises(PermissionError, match=f"d/{name}: access is denied .HTTP status {status}"):
        stream_of(store, url, None)
    refused = [got[:2] for got in store.requests if path_of(got).endswith(name)]
    assert len(refused) == len(set(refused))


def test_404_means_absent_even_if_listing_is_denied(store, tmp_path):
    put_example(store, tmp_path, "d/a-00000-of-00001")
    deny(store, "nothing")
    assert len(stream_of(store, f"{store.root}/d/a@1", None)) == 1
    with pytest.raises(PermissionError):
        stream_of(store, f"{store.root}/d")


@pytest.mark.parametrize("store", ["web", "bucket"], indirect=True)
def test_401_is_a_denial_whatever_other_names_get(store):
    url = store.put("d/a", DATA)
    allow_only(store, "d/a", status=401)
    with pytest.raises(PermissionError, match=r"manifest\.json: access is denied"):
        stream_of(store, url)


def test_401_from_gcs_is_in_doubt_only_for_the_anonymous(google_bucket):
    from google.oauth2.credentials import Credentials

    url = google_bucket.put("d/a", DATA)
    allow_only(google_bucket, "d/a", status=401)
    with pytest.warns(UserWarning, match="no listing tells"):
        assert list(stream_of(google_bucket, url)) == PAYLOADS
    options = {**google_bucket.options, "token": Credentials("secret")}
    with pytest.raises(PermissionError):
        tfs.TFRecordStream(url, "raw", storage_options=options)


@pytest.mark.parametrize("name", SIDE_FILES[:2])
def test_an_index_page_shows_that_a_denied_file_exists(web, name):
    url = web.put("d/a", DATA)
    web.put(f"d/{name}", b"")
    allow_only(web, "d/a", "d/")
    with pytest.raises(PermissionError, match=f"d/{name}: access is denied"):
        warnings_of(lambda: stream_of(web, url))


def test_a_listing_shows_that_a_denied_name_is_missing(any_bucket):
    for name in "ab":
        any_bucket.put(f"d/{name}", DATA)
    any_bucket.fault = lambda got: 403 if path_of(got).endswith(".json") else None
    assert list(stream_of(any_bucket, f"{any_bucket.root}/d/*")) == PAYLOADS * 2


def test_a_web_server_may_deny_every_hidden_name(web):
    url = web.put("d/a", DATA)
    web.fault = lambda got: 403 if "/." in got.path else None
    with pytest.warns(UserWarning, match=r"manifest\.json: access is denied"):
        assert list(stream_of(web, url)) == PAYLOADS


@pytest.mark.parametrize("index", ["{}.idx", "a.idx", ["a.idx"], "kept/"], ids=str)
def test_an_index_that_was_named_is_denied_and_not_missing(store, index):
    url, root = store.put("d/a", DATA), f"{store.root}/d"
    allow_only(store, "d/a")
    named = [f"{root}/{index[0]}"] if isinstance(index, list) else f"{root}/{index}"
    with pytest.raises(PermissionError, match="access is denied"):
        warnings_of(lambda: stream_of(store, url, index=named))


@pytest.mark.parametrize("allowed", [(), ("dataset_info.json",)])
def test_the_metadata_that_tfds_needs_is_denied_and_not_missing(store, tmp_path, allowed):
    describe_as_tfds(tmp_path, train=[5])
    store.put("d/dataset_info.json", (tmp_path / "dataset_info.json").read_bytes())
    store.put(f"d/{NAME}", DATA)
    allow_only(store, NAME, *allowed)
    with pytest.raises(PermissionError, match="access is denied"):
        warnings_of(lambda: tfs.tfds(f"{store.root}/d", "train", storage_options=store.options))


def test_a_denied_file_of_a_folder_is_left_out_only_if_its_name_allows(store):
    store.put("d/a.tfrecord", DATA)
    store.put("d/plot.png", b"A picture")
    store.fault = lambda got: 403 if got.start == 0 and "tfrecord" not in got.path else None
    assert list(stream_of(store, f"{store.root}/d")) == PAYLOADS
    store.put("d/b.bin", DATA)
    with pytest.raises(PermissionError, match=r"b\.bin: access is denied"):
        stream_of(store, f"{store.root}/d")


def test_a_dataset_in_doubt_warns_once_and_asks_for_one_made_up_name_in_a_place(store, tmp_path):
    urls = [put_example(store, tmp_path, f"{folder}/a") for folder in "de"]
    allow_only(store, "/a")
    for _ in range(2):
        store.forget()
        (message,) = warnings_of(lambda: list(stream_of(store, urls, None)))
        assert message.startswith(f"{store.root}/d/.tfrecord-index/manifest.json: access is denied")
        assert all(part in message for part in ("does not exist", "not used", "count=False"))
        made_up = [got.path for got in store.requests if "no-such-name" in got.path]
        assert len(made_up) == len(set(made_up)) == 4


@pytest.mark.parametrize("status", [400, 401, 403])
def test_a_signed_url_is_read_with_a_warning(web, status):
    url = f"{web.put('a', DATA)}?signature=secret"
    web.fault = lambda got: None if "secret" in got.path else status
    (message,) = warnings_of(lambda: list(stream_of(web, url)))
    assert f"HTTP status {status}" in message and "secret" not in message


@pytest.mark.parametrize("way", ["uncounted", "list", "pattern"])
def test_the_warnings_remedy_works(store, way):
    names = [f"d/a-0000{n}-of-00002" for n in range(2)]
    for name in names:
        store.put(name, DATA)
    indexes = [store.put(f"{name}.idx", INDEX) for name in names]
    allow_only(store, "-of-00002", "-of-00002.idx")
    index = {"list": indexes, "pattern": f"{store.root}/d/{{}}.idx"}.get(way)
    stream = stream_of(store, f"{store.root}/d/a@2", index=index, count=bool(index))
    assert list(stream) == PAYLOADS * 2
