import os
import re
import shlex
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.platforms.marks import needs_fork

COUNT = 24
DATA = np.random.default_rng(0).integers(0, 256, (COUNT, 2, 24), np.uint8).view(np.float64)
SPLIT = np.dtype(
    [
        *[("split", "S5"), ("source", "S9"), ("start", "i8"), ("stop", "i8")],
        *[("indices", h5py.ref_dtype), ("available", "?"), ("comment", "S1")],
    ]
)


def make(path, datasets, **options):
    with h5py.File(path, "w", **options) as file:
        for name, value in datasets.items():
            file[name] = value
    return path


def ragged(rows, dtype):
    array = np.empty(len(rows), h5py.vlen_dtype(dtype))
    for n, row in enumerate(rows):
        array[n] = np.asarray(row, dtype).ravel()
    return array


def add_splits(path, rows):
    with h5py.File(path, "a") as file:
        entries = []
        for split, source, chosen in rows:
            if isinstance(chosen, list):
                reference = file.create_dataset(f"{split}_{source}_rows", data=chosen).ref
                entries.append((split, source, -1, -1, reference, True, "."))
            else:
                entries.append(
                    (split, source, *(chosen or (0, 0)), h5py.Reference(), bool(chosen), ".")
                )
        file.attrs["split"] = np.array(entries, SPLIT)
    return path


def convert(path, *options):
    """The records of each set, by its name."""
    result = run("convert", path, path.parent / "out", "--json", "--overwrite", *options)
    assert result.exit_code == 0, result.stderr
    return {
        os.path.basename(each["files"]).partition("@")[0]: list(tfs.TFRecordStream(each["files"]))
        for each in result.json["sets"]
    }


def same(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    return (got.dtype, got.shape, got.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_each_layout_round_trips_through_eight_workers(tmp_path, method):
    groups = {f"{n}/data": DATA[n] for n in range(COUNT)}
    groups |= {f"{n}/target": np.int32(n) for n in range(COUNT)}
    targets = np.arange(3 * COUNT, dtype=np.int32).reshape(3, COUNT)
    fuel = make(tmp_path / "fuel.h5", {"data": DATA, "target": targets[2]})
    for path in (
        make(tmp_path / "groups.h5", groups),
        make(tmp_path / "rows.h5", {"data": DATA, "target": targets[1]}),
        add_splits(fuel, [("train", name, (0, COUNT)) for name in ("data", "target")]),
    ):
        assert run("convert", path, tmp_path / "out", "--shard-records", 5).exit_code == 0
    stream = tfs.TFRecordStream(tmp_path / "out", batch_size=4)
    batches = list(
        DataLoader(stream, batch_size=None, num_workers=8, multiprocessing_context=method)
    )
    assert same(np.concatenate([batch["target"] for batch in batches]), targets.ravel())
    assert same(np.concatenate([batch["data"] for batch in batches]), np.tile(DATA, (3, 1, 1)))


def test_rows_of_every_kind_of_dataset_are_kept(tmp_path):
    table = np.array([(n, (0.1 * n, 1)) for n in range(3)], [("id", ">u8"), ("xy", "f8", 2)])
    columns = {
        "text": np.array(["é", "", "abc"], h5py.string_dtype()),
        "fixed": np.array([b"a", b"bc", b""]),
        "tokens": ragged([[1, 2], [], [3]], np.int16),
        "flag": np.array([True, False, True]),
        "opaque": np.frombuffer(b"a\0b\0\0\0", "V2"),
        "table": table,
    }
    records = convert(make(tmp_path / "d.h5", columns, userblock_size=512))["d"]
    assert [record["text"].decode() for record in records] == ["é", "", "abc"]
    assert [record["fixed"] for record in records] == [b"a", b"bc", b""]
    for n, record in enumerate(records):
        assert same(record["tokens"], columns["tokens"][n])
        assert same(record["flag"], columns["flag"][n])
        assert record["opaque"].tobytes() == columns["opaque"][n].tobytes()
        assert same(record["table/id"], np.uint64(n))
        assert same(record["table/xy"], table["xy"][n])


def test_groups_keep_their_names_attributes_links_and_gaps(tmp_path):
    path = make(
        tmp_path / "d.h5",
        {"s10/in/x": [1], "s9/in/x": [2, 3], "s9/boxes": ragged([[1], [2, 3]], "f4")},
    )
    with h5py.File(path, "a") as file:
        file["s10"].attrs["label"], file["s9"].attrs["label"] = "cat", "dog"
        file["s9/in/x"].attrs["rate"] = 0.1
        file["s10/alias"] = h5py.SoftLink("/s9/in/x")
    first, second = convert(path)["d"]
    assert [(r["group_name"], r["label"]) for r in (first, second)] == [
        (b"s9", b"dog"),
        (b"s10", b"cat"),
    ]
    assert (first["in/x"].tolist(), second["in/x"].tolist()) == ([2, 3], [1])
    assert (first["in/x.rate"].tolist(), second["in/x.rate"].tolist()) == ([0.1], [])
    assert second["alias"].tolist() == [2, 3]
    assert [step.tolist() for step in first["boxes"]] == [[1], [2, 3]]
    assert convert(path, "--dataset", "label")["d"][0].keys() == {"label", "group_name"}
    assert "no group has 'lable'" in refusal("convert", path, tmp_path / "o", "--dataset", "lable")


@pytest.mark.filterwarnings("ignore:The rows of")
def test_every_kind_of_value_in_a_group_is_what_h5py_reads(tmp_path):
    values = {
        "bool": np.array([True, False]),
        "half": np.float16(0.5),
        "big": np.array([[1, 2]], ">i4"),
        "complex": np.complex64(1j),
        "enum": np.array([1], h5py.enum_dtype({"a": 1}, "i4")),
        "empty": np.zeros((0, 3), "f4"),
        "text": b"abc",
        "wider": np.int16(3),
    }
    with h5py.File(tmp_path / "d.h5", "w") as file:
        for n in range(2):
            group = file.create_group(str(n))
            for name, value in (values | {"wider": np.int64(2**40)} if n else values).items():
                group[name] = group.attrs[f"@{name}"] = value
            group["void"] = group.attrs["@void"] = h5py.Empty("f4")
            group["loop"] = group
            group.create_dataset("packed", data=DATA, compression="gzip")
    first, second = convert(tmp_path / "d.h5")["d"]
    values |= {"big": values["big"].astype("=i4"), "wider": np.int64(3)}
    expected = {"packed": DATA, **values, **{f"@{name}": each for name, each in values.items()}}
    assert first.keys() == expected.keys()
    assert [name for name, each in expected.items() if not same(first[name], each)] == []
    assert second["wider"] == second["@wider"] == 2**40


@pytest.mark.parametrize("place", ["2", "1/x"])
def test_a_broken_link_among_groups_is_named(tmp_path, place):
    path = make(tmp_path / "d.h5", {"0/x": 1, "1/y": 1, place: h5py.SoftLink("/gone")})
    assert f"{place[-1]!r} is a link to nothing" in refusal("convert", path, tmp_path / "out")


def test_shapes_that_vary_in_several_axes_are_stored_flat_with_their_shape(tmp_path):
    arrays = [DATA[:2], DATA[:3, :1], DATA[0, 0], np.zeros((0, 0)), np.float64(3)]
    path = make(tmp_path / "d.h5", {f"{n}/x": array for n, array in enumerate(arrays)})
    assert "'x/shape'" in run("convert", path, tmp_path / "out").stderr
    for record, array in zip(convert(path)["d"], arrays, strict=True):
        assert same(record["x"].reshape(record["x/shape"].tolist()), array)


def test_fuel_gives_a_set_for_each_split_with_its_indices_and_shapes(tmp_path):
    images = [np.full((3, n + 1, 5 - n), n, np.uint8) for n in range(5)]
    datasets = {
        "images": ragged(images, np.uint8),
        "targets": np.arange(3, dtype=np.uint8)[:, None],
    }
    path = make(tmp_path / "d.h5", {**datasets, "sizes": [image.shape for image in images]})
    with h5py.File(path, "a") as file:
        file["sizes"].make_scale("shapes")
        file["images"].dims[0].attach_scale(file["sizes"])
    train = [("train", "images", (0, 3)), ("train", "targets", (0, 3))]
    add_splits(path, [*train, ("test", "images", [4, 3, 4]), ("test", "targets", None)])
    sets = convert(path)
    assert [record["targets"].tolist() for record in sets["train"]] == [[0], [1], [2]]
    assert sets["test"][0].keys() == {"images", "images/shape"}
    for record, n in zip(sets["train"] + sets["test"], [0, 1, 2, 4, 3, 4], strict=True):
        assert same(record["images"].reshape(record["images/shape"].tolist()), images[n])
    assert convert(path, "--name", "d", "--dataset", "targets").keys() == {"d_train"}


def test_a_fuel_split_beyond_its_source_is_refused(tmp_path):
    path = add_splits(make(tmp_path / "d.h5", {"x": [1, 2]}), [("train", "x", (0, 3))])
    assert "rows 0 to 3 of 'x', which has 2" in refusal("convert", path, tmp_path / "out")


@pytest.mark.parametrize(
    ("datasets", "listed", "counts"),
    [
        (
            {"x": np.ones((4, 2)), "y": np.ones(4), "mean": np.ones(2)},
            "x  (4, 2) float64",
            [2, 4, 3],
        ),
        ({"train/x": np.ones(4), "test/x": np.ones(4)}, "train/  x", [4, 4, 2]),
        ({str(n): np.ones(5) for n in range(3)}, "0  (5,) float64", [5, 3]),
        ({"0/x": [1], "1/x": [2], "about": "text"}, "about  () strings", [1, 2]),
    ],
    ids=["lengths", "splits", "numbered datasets", "extras"],
)
def test_an_ambiguous_file_is_listed_and_every_option_offered_works(
    tmp_path, datasets, listed, counts
):
    path = make(tmp_path / "d.h5", datasets)
    message = refusal("convert", path, tmp_path / "out")
    assert listed in message
    options = re.findall(r"^  (--.*)  \(", message, re.MULTILINE)
    assert [len(*convert(path, *shlex.split(option)).values()) for option in options] == counts


def test_what_is_left_out_is_named(tmp_path):
    path = make(tmp_path / "d.h5", {"0/x": 1, "1/x": 1, "about/x": 1})
    with h5py.File(path, "a") as file:
        file.attrs["version"] = 2
    warnings = run("convert", path, tmp_path / "out", "--layout", "groups").stderr
    assert "about" in warnings
    assert "version" in warnings


def test_what_cannot_be_converted_is_named_and_nothing_is_published(tmp_path):
    out = tmp_path / "out"
    mixed = make(tmp_path / "a.h5", {"0/x": 1, "1/x": 0.5})
    assert "a.h5, /1: 'x' holds float64, but it held int64" in refusal("convert", mixed, out)
    dangling = make(tmp_path / "b.h5", {"x": [1], "y": h5py.SoftLink("/gone")})
    assert "'y' is a link to nothing" in refusal("convert", dangling, out)
    assert "no member 'z'" in refusal("convert", mixed, out, "--group", "z")
    assert "each by itself" in refusal("convert", mixed, dangling, out)
    os.truncate(mixed, 900)
    assert "cannot be opened as HDF5" in refusal("convert", mixed, out)
    assert os.listdir(out) == []


def test_memory_stays_far_below_the_size_of_the_data(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("x", (1000, 100_000), np.uint8, chunks=(10, 100_000))
    tracemalloc.start()
    try:
        result = run("convert", tmp_path / "d.h5", tmp_path / "out", "--compression", "gzip")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "1,000 records" in result.stdout
    assert peak < 20e6


def test_without_h5py_the_error_names_the_extra(tmp_path, monkeypatch):
    path = make(tmp_path / "d.h5", {"x": [1]})
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.delitem(sys.modules, "tfrecord_stream._convert.hdf5", raising=False)
    assert 'pip install "h5py' in refusal("convert", path, tmp_path / "out")
