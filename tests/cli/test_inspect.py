import numpy as np

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run


def pasted(text):
    return eval(f"dict({text[text.index('features=') :]})", {"tfs": tfs})


def test_files_and_features_are_described_and_the_block_reads_them(tmp_path):
    data.write(tmp_path / "a", [{"id": 0, "v": [1.0, 2.0], "tag": b"x"}])
    data.write(tmp_path / "b", [data.example({"id": 1, "v": 1.0}, {"s": [[1, 2]]})], "gzip")
    text = run("inspect", tmp_path).stdout
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert {
        "Records: 2",
        "Compression: none in 1, gzip in 1",
        "id int () always",
        "s int (steps, 2) 1 of 2",
        "tag byte () 1 of 2",
        "v float (1 to 2,) always",
    } <= set(rows)
    assert data.batches(tfs.TFRecordStream(tmp_path, batch_size=2, **pasted(text))) == [[0, 1]]


def test_all_finds_what_a_sample_misses(tmp_path):
    path = data.write(tmp_path / "a", [{"id": 1}] * 500 + [{"id": 1, "rare": 1}])
    assert "a sample of" in run("inspect", path).stdout
    report = run("inspect", path, "--all", "--json").json
    assert report["records"] == 501
    assert [(f["name"], f["present"]) for f in report["features"]] == [("id", 501), ("rare", 1)]


def test_a_schema_gives_the_block_its_shapes_and_dtypes(tmp_path):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write({"x": np.ones((2, 3))})
    text = run("inspect", tmp_path).stdout
    assert "float64 (2, 3)" in text
    assert pasted(text) == {"features": {"x": tfs.Feature("byte", (2, 3), dtype="float64")}}


def test_other_payloads_empty_files_and_damage_are_told_apart(tmp_path):
    other = run("inspect", data.write(tmp_path / "a", [b"\xff\xff"])).stdout
    assert "no Example" in other
    assert pasted(other) == {"features": "raw"}
    assert "no record" in run("inspect", data.write(tmp_path / "b", [])).stdout
    data.flip(path := data.write(tmp_path / "c", [{"id": 1}] * 2), 14)
    result = run("inspect", path, "--json")
    assert result.json["sampled"] == {"examples": 1, "other": 0, "damaged": 1}
    assert "verify" in result.stderr


def test_a_stale_index_warns_and_the_data_is_still_shown(tmp_path):
    run("index", *data.shards(tmp_path, [1]))
    result = run("inspect", *data.shards(tmp_path, [2]))
    assert "index --force" in result.stderr
    assert pasted(result.stdout) == {"features": data.ID}


def suggested(folder):
    stacks = run("inspect", folder, "--json").json["stacks"]
    return {each["name"]: eval(each["python"]) for each in stacks}


def test_a_wide_table_gets_stacks_that_leave_out_its_label(tmp_path):
    ids, floats = [f"C{n}" for n in range(1, 13)], list("abcdefgh")
    row = {"label": 1, "list": [1.0, 2.0]} | dict.fromkeys(floats, 0.5)
    data.write(tmp_path / "a", [row | {key: int(key[1:]) for key in own} for own in (ids, ids[1:])])
    features = suggested(tmp_path)
    assert features == {
        "C": tfs.Feature("int", key=ids, default=0),
        "floats": tfs.Feature("float", key=floats),
    }
    (batch,) = tfs.TFRecordStream(tmp_path, features, batch_size=2)
    assert batch["C"].tolist() == [[*range(1, 13)], [0, *range(2, 13)]]
    text = run("inspect", tmp_path).stdout
    assert f"'C': tfs.{features['C']!r}," in text and len(pasted(text)["features"]) == 22


def test_suggested_stacks_keep_the_dtypes_of_a_schema(tmp_path):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        columns = {f"x{n}": np.full(2, n / 3) for n in range(8)} | {"x": np.ones(2, np.int32)}
        writer.write_batch(columns | {f"s{n}": ["a", "b"] for n in range(8)})
    (batch,) = tfs.TFRecordStream(tmp_path, suggested(tmp_path), batch_size=2)
    assert list(batch) == ["x_"] and batch["x_"].tolist() == [[n / 3 for n in range(8)]] * 2


def test_a_narrow_table_gets_no_stacks(tmp_path):
    data.write(tmp_path / "a", [{f"x{n}": n for n in range(7)}])
    assert "wide table" not in run("inspect", tmp_path).stdout
