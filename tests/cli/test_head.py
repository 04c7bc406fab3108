import base64

import numpy as np

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run


def test_records_are_counted_across_files(tmp_path):
    paths = data.shards(tmp_path, [0, 2, 5], "zlib")
    records = run("head", "-n", 3, tmp_path, "--json").json["records"]
    assert [(r["path"], r["record"], r["features"]) for r in records] == [
        (paths[1], 0, {"id": [0]}),
        (paths[1], 1, {"id": [1]}),
        (paths[2], 0, {"id": [2]}),
    ]


def test_long_values_are_shortened_and_control_characters_escaped(tmp_path):
    features = {"k\x1b[2J\n": "é\x1b[31m\u202e".encode(), "n": list(range(999)), "b": bytes(5000)}
    path = data.write(tmp_path / "a", [data.example(features, {"s": [1.5] * 50})])
    lines = run("head", path).stdout.splitlines()[1:]
    assert all(line.isprintable() and len(line) < 120 for line in lines)
    text = "\n".join(lines)
    for part in (r"k\x1b[2J\n", r"'é\x1b[31m\u202e'", "int64[999]", "(5,000 bytes)", "50 steps"):
        assert part in text
    assert len(lines) == 8


def test_json_is_whole_and_strict(tmp_path):
    record = {"b": [b"\xff" * 99, b"text"], "f": [float("nan"), 0.5], "none": None}
    first, second = run("head", data.write(tmp_path / "a", [record, b"\xff"]), "--json").json[
        "records"
    ]
    encoded = {"base64": base64.b64encode(b"\xff" * 99).decode()}
    assert first["features"] == {"b": [encoded, "text"], "f": ["nan", 0.5], "none": None}
    assert second["payload"] == {"base64": "/w=="}


def test_a_schema_turns_raw_bytes_into_numbers(tmp_path):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write({"x": np.full((1, 2), 0.1)})
    assert "float64[1, 2] 0.1, 0.1" in run("head", tmp_path).stdout


def test_damage_ends_the_output_only_where_it_is_reached(tmp_path):
    path = data.write(tmp_path / "a", [bytes(84)] * 3)
    data.flip(path, 150)
    assert run("head", "-n", 1, path).exit_code == 0
    result = run("head", path)
    assert result.exit_code == 1
    assert "record 0" in result.stdout
    assert "record 1 at byte 100" in result.stderr
