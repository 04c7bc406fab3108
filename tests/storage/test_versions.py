"""A URL that names a version gives that version's records, or an error."""

import json
import re
import threading

import fsspec
import pytest

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import frame, write
from tests.processes import python
from tests.storage.helpers import index_text, raw
from tests.storage.test_protocols import Cluster, Hub

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
# They have the same size.
OLD, NEW = [b"old", b"older"], [b"n" * 24]


def stored(payloads):
    return b"".join(map(frame, payloads))


@pytest.fixture
def versions(any_bucket):
    return [any_bucket.put_version("d/t.tfrecord", stored(each)) for each in (OLD, NEW)]


def test_each_version_gives_its_own_records_through_both_caches(any_bucket, versions, tmp_path):
    options = {"storage_options": any_bucket.options, "cache": tmp_path}
    for _ in range(2):
        assert [raw(url, **options) for url in versions] == [OLD, NEW]
    assert raw(f"{any_bucket.root}/d/t.tfrecord", **options) == NEW
    assert raw(versions, **options) == OLD + NEW
    assert list(tfs.IndexedDataset(versions[0], "raw", **options)) == OLD


def test_the_count_and_index_of_the_newest_version_are_not_used(any_bucket, versions, tmp_path):
    options = "--storage-options", json.dumps(any_bucket.options)
    run("index", f"{any_bucket.root}/d", *options)
    any_bucket.put("d/t.tfrecord.idx", index_text(NEW).encode())
    assert raw(versions[0], storage_options=any_bucket.options) == OLD


def test_a_version_is_indexed_into_a_local_folder(bucket, tmp_path):
    old, _ = (bucket.put_version("d/t", stored(each)) for each in (OLD, NEW))
    options = "--storage-options", json.dumps(bucket.options)
    assert "--out" in refusal("index", old, *options)
    assert run("index", old, "--out", tmp_path, *options).exit_code == 0
    assert raw(old, index=tmp_path, storage_options=bucket.options) == OLD


def test_a_version_is_read_by_those_who_may_not_list(bucket):
    old, _ = (bucket.put_version("d/t", stored(each)) for each in (OLD, NEW))
    # Amazon answers 400 to an id that is not well formed.
    bucket.fault = lambda got: (
        None if got.path.endswith(old[4:]) else 400 if "versionId" in got.path else 403
    )
    with pytest.warns(UserWarning, match="permission to list"):
        assert raw(old, storage_options=bucket.options) == OLD


def test_a_version_that_is_missing_or_empty_is_an_error(any_bucket, versions):
    start, _, version = versions[0].partition("=")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        raw(f"{start}={re.sub('[0-9a-f]', '1', version)}", storage_options=any_bucket.options)
    with pytest.raises(tfs.ConfigError, match="names none"):
        raw(f"{start}=", storage_options=any_bucket.options)


def test_a_generation_may_be_spelt_as_gcloud_lists_it(google_bucket):
    old, _ = (google_bucket.put_version("t", stored(each)) for each in (OLD, NEW))
    assert raw(old.replace("?generation=", "#"), storage_options=google_bucket.options) == OLD
    take = google_bucket.put("t#2", stored([b"a name"]))
    assert raw(take, storage_options=google_bucket.options) == [b"a name"]


def test_a_version_cannot_be_written_but_its_name_can(any_bucket, versions):
    options = {"overwrite": True, "storage_options": any_bucket.options}
    with pytest.raises(ValueError, match="names a version") as caught:
        tfs.TFRecordWriter(versions[0], **options)
    with tfs.TFRecordWriter(url := caught.value.remedy.split()[-1], **options) as writer:
        writer.write(b"third")
    assert raw([versions[0], url], storage_options=any_bucket.options) == [*OLD, b"third"]


def test_a_version_in_the_options_is_refused(any_bucket, versions):
    options = {**any_bucket.options, "generation": 1}
    with pytest.raises(tfs.ConfigError, match="Put the version into the URL"):
        raw(f"{any_bucket.root}/d/t.tfrecord", storage_options=options)


class Versioned(Cluster):
    """Like s3fs, it cuts a version off unless it is told not to."""

    def __init__(self, version_aware=False, **options):
        super().__init__(**options)
        self.version_aware = version_aware

    def cat_file(self, path, **span):
        return super().cat_file(self._chosen(path), **span)

    def info(self, path):
        return super().info(self._chosen(path))

    def _chosen(self, path):
        name, _, version = path.partition("?versionid=")
        return name + version * self.version_aware


def test_another_client_that_would_ignore_the_version_is_refused(tmp_path):
    fsspec.register_implementation("versioned", Versioned, clobber=True)
    write(tmp_path / "host/a", NEW), write(tmp_path / "host/a1", OLD)
    url, options = "versioned://host/a?versionid=1", {"root": tmp_path}
    with pytest.raises(tfs.ConfigError, match='"version_aware": True'):
        raw(url, storage_options=options)
    assert raw(url, storage_options={**options, "version_aware": True}) == OLD


class BranchedHub(Hub):
    """Each revision is a folder."""

    def answer(self, handler):
        found = re.search("/(?:revision|tree|resolve|paths-info)/([^/?]+)", handler.path)
        revision = found[1] if found else "main"
        handler.path = handler.path.replace(f"/{revision}", "/main", 1)
        with self.turn:
            self.folder = self.top / revision.replace("%2F", "-")
            return super().answer(handler)


def test_each_revision_on_the_hub_gives_its_own_records(tmp_path):
    for revision, payloads in {"main": NEW, "v1": OLD, "refs-pr-1": [b"proposed"]}.items():
        write(tmp_path / revision / "t.tfrecord", payloads)
    hub = BranchedHub(tmp_path)
    hub.top, hub.turn = tmp_path, threading.Lock()
    source = f"""
        import pytest, sys, tfrecord_stream as tfs
        def raw(end, **options):
            options |= {{"endpoint": {hub.endpoint!r}, "token": False}}
            url = "hf://datasets/me/set" + end
            return list(tfs.TFRecordStream(url, "raw", storage_options=options, cache=sys.argv[1]))
        with pytest.raises(tfs.ConfigError, match="name@REVISION"):
            raw("/t.tfrecord", revision="v1")
        for name in "/t.tfrecord", "/*":
            assert [raw(name), raw("@main" + name), raw("@v1" + name)] == {[NEW, NEW, OLD]}
            assert raw("@refs/pr/1" + name) == raw("@refs%2Fpr%2F1" + name) == [b"proposed"]
    """
    variables = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.endpoint, "HF_HOME": str(tmp_path)}
    try:
        python(source, tmp_path / "cache", **variables)
    finally:
        hub.stop()
