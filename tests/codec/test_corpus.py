"""Files from other writers, against values that TensorFlow computed."""

import hashlib
import json
import struct
from collections import defaultdict

import numpy as np
import pytest

import tfrecord_stream as tfs


def with_length(value):
    return struct.pack("<Q", len(value)) + value


def summary(cells):
    cells = [cell for cell in cells if len(cell)]
    if isinstance(cells[0], list):
        kind, data = "byte", b"".join(with_length(value) for cell in cells for value in cell)
    else:
        kind = {"int64": "int", "float32": "float"}[np.asarray(cells[0]).dtype.name]
        data = b"".join(np.asarray(cell).tobytes() for cell in cells)
    digest = hashlib.sha256(data).hexdigest()[:16]
    return {"type": kind, "values": sum(map(len, cells)), "sha256": digest}


@pytest.fixture
def expected(corpus):
    files = json.loads((corpus / "expected.json").read_text())
    assert len(files) > 20
    return {corpus / name: facts for name, facts in files.items()}


@pytest.mark.parametrize("count", ["auto", False])
def test_payloads_come_back_exactly(expected, backend, count):
    for path, facts in expected.items():
        payloads = list(tfs.TFRecordStream(path, "raw", count=count))
        digest = hashlib.sha256(b"".join(map(with_length, payloads))).hexdigest()
        assert (len(payloads), digest) == (facts["records"], facts["payload_sha256"]), path


def test_untyped_records_hold_the_expected_values(expected, backend):
    for path, facts in expected.items():
        if facts["payload"] == "other":
            continue
        lists, cells = facts.get("feature_lists", {}), defaultdict(list)
        for record in tfs.TFRecordStream(path):
            for key, value in record.items():
                cells[key] += value if key in lists else [value]
        found = {key: summary(each) for key, each in cells.items() if any(map(len, each))}
        assert found == {**facts.get("features", {}), **lists}, path


def test_typed_batches_hold_the_expected_values(expected, backend):
    for path, facts in expected.items():
        lists = facts.get("feature_lists", {})
        if not (wanted := {**facts.get("features", {}), **lists}):
            continue
        features = {
            key: tfs.Feature(each["type"], (None,), sequence=key in lists)
            for key, each in wanted.items()
        }
        batches = list(tfs.TFRecordStream(path, features, batch_size=50))
        for key in wanted:
            cells = [b[key].values.values if key in lists else b[key].values for b in batches]
            assert summary(cells) == wanted[key], (path, key)


@pytest.mark.parametrize("features", [None, ["id"], {"id": tfs.Feature("int", default=0)}])
def test_another_message_type_is_never_taken_for_an_example(expected, backend, features):
    others = [path for path, facts in expected.items() if facts["payload"] == "other"]
    assert len(others) == 3
    for path in others:
        with pytest.raises(tfs.FeatureError, match=r'record 0 .* no Example.*features="raw"'):
            list(tfs.TFRecordStream(path, features))


def test_the_suggested_block_reads_each_file_that_was_sampled_whole(expected):
    small = [p for p, facts in expected.items() if "features" in facts and facts["records"] <= 64]
    for path in small:
        with pytest.raises(tfs.FeatureError, match="Batches need typed features") as caught:
            tfs.TFRecordStream(path, batch_size=4)
        namespace = {"tfs": tfs}
        exec(str(caught.value).partition("\n\n")[2], namespace)
        batches = list(tfs.TFRecordStream(path, namespace["features"], batch_size=100))
        assert set(batches[0]) >= set(expected[path]["features"])
