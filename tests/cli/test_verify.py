import os

import pytest

from tests import data
from tests.cli.running import refusal, run


def faults(*arguments):
    result = run("verify", *arguments, "--json")
    found = [(f["path"], fault) for f in result.json["files"] for fault in f["faults"]]
    assert (result.exit_code, result.json["ok"]) == ((1, False) if found else (0, True))
    return found


def test_every_fault_of_every_file_is_listed_with_its_place(tmp_path, backend):
    paths = [data.write(tmp_path / name, [bytes(84)] * 6) for name in "abc"]
    for offset in (50, 201, 350):
        data.flip(paths[0], offset)
    os.truncate(paths[2], 590)
    (tmp_path / "d").write_bytes(b"PAR1" + bytes(20))
    found = [(path[-1], f["kind"], f["record"], f["offset"]) for path, f in faults(tmp_path)]
    assert found == [
        ("a", "record", 0, 0),
        ("a", "record", 2, 200),
        ("a", "record", 3, 300),
        ("c", "record", 5, 500),
        ("d", "file", None, None),
    ]
    lines = run("verify", tmp_path).stdout.splitlines()
    assert lines[2].startswith(f"{paths[0]}, record 3 at byte 300: the payload fails")
    assert lines[5].endswith("14 intact records, 5 faults in 3 files.")


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_a_cut_at_any_byte_inside_a_record_or_stream_is_found(tmp_path, compression):
    data.write(tmp_path / "whole", [b"abcdef"], compression)
    whole = (tmp_path / "whole").read_bytes()
    for size in range(1, len(whole)):
        (tmp_path / f"cut-{size}").write_bytes(whole[:size])
    assert {os.path.basename(path) for path, _ in faults(tmp_path)} == {
        f"cut-{size}" for size in range(1, len(whole))
    }


def test_an_index_that_is_wrong_only_in_the_middle_is_found(tmp_path):
    path = data.write(tmp_path / "a", [bytes(4)] * 9)
    lines = [f"{20 * n} 20" for n in range(9)]
    (tmp_path / "a.idx").write_text("\r\n".join(lines))
    assert faults(path) == []
    lines[1:3] = ["20 21", "41 19"]
    (tmp_path / "a.idx").write_text("\n".join(lines))
    ((_, fault),) = faults(path)
    assert "record 1 ends at byte 40, not at 41" in fault["message"]


def test_each_stale_manifest_entry_is_listed(tmp_path):
    data.shards(tmp_path, [1, 1, 1, 1], "gzip")
    run("index", tmp_path)
    paths = data.shards(tmp_path, [50, 50], "gzip")
    manifest = tmp_path / ".tfrecord-index/manifest.json"
    start, _, end = manifest.read_text().rpartition('"records": 1')
    manifest.write_text(f'{start}"records": 2{end}')
    found = faults(tmp_path)
    assert [path for path, _ in found] == [*paths, f"{tmp_path}/part-00003"]
    assert "it counts 2 records, but the file holds 1" in found[2][1]["message"]


def test_a_broken_manifest_is_one_fault_and_the_data_is_still_checked(tmp_path):
    paths = data.shards(tmp_path, [1, 1, 1])
    run("index", tmp_path)
    (tmp_path / ".tfrecord-index/manifest.json").write_text("{")
    data.flip(paths[2], 14)
    assert [fault["kind"] for _, fault in faults(tmp_path)] == ["index", "record"]


def test_indexes_kept_elsewhere_are_checked_on_request(tmp_path):
    paths = data.shards(tmp_path / "data", [2, 2, 2])
    run("index", *paths[:2], "--out", tmp_path / "out")
    (tmp_path / "out/part-00001.idx").write_text("")
    assert faults(*paths) == []
    assert [path for path, _ in faults(*paths, "--index", tmp_path / "out")] == paths[1:]
    assert "no folder of indexes" in refusal("verify", *paths, "--index", tmp_path / "none")


def test_missing_shards_warn_but_checking_a_part_of_a_set_does_not(tmp_path):
    paths = [data.write(tmp_path / f"t-0000{n}-of-00003", [b""]) for n in range(3)]
    assert run("verify", paths[0]).stderr == ""
    os.unlink(paths[1])
    assert "only 2 of the 3 shards of t" in run("verify", tmp_path).stderr
