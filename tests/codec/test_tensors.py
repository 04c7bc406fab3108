"""Tensors that view the rows of arrays, through DLPack and without it."""

import gc
import io
import threading
import weakref

import numpy as np
import pytest
import torch

from tfrecord_stream import Ragged
from tfrecord_stream._codec import _native
from tfrecord_stream._pipeline.tables.columns import Columns
from tfrecord_stream._torch.tensors import TORCH
from tfrecord_stream._torch.views import slicer, unstack

EXCHANGE = "__dlpack_c_exchange_api__"
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.fixture(params=["as installed", "an older torch"], autouse=True)
def release(request, monkeypatch, backend):
    if request.param == "an older torch":
        monkeypatch.delattr(torch.Tensor, EXCHANGE, raising=False)


@pytest.mark.parametrize("shape", [(), (1,), (3, 2), (0,), (1, 2, 1, 2, 1, 2)])
@pytest.mark.parametrize("rows", [(0, 10), (3, 7), (10, 10)])
def test_the_tensors_are_those_of_from_numpy(shape, rows):
    values = np.random.default_rng(0).integers(0, 100, (10, *shape))
    arrays = {name: values.astype(name) for name in DTYPES}
    batch = slicer(arrays)(*rows)
    assert type(batch) is dict and list(batch) == DTYPES
    for name, tensor in batch.items():
        expected = torch.from_numpy(arrays[name][slice(*rows)])
        assert type(tensor) is torch.Tensor and tensor.is_contiguous()
        assert tensor.dtype == expected.dtype and torch.equal(tensor, expected)


@pytest.mark.parametrize(
    "array", [np.arange(20)[::2], np.arange(20).reshape(2, 10).T, np.arange(10) * 1j]
)
def test_an_array_that_is_not_plain_keeps_its_values(array):
    assert slicer({"x": array})(2, 5)["x"].tolist() == array[2:5].tolist()


@pytest.mark.parametrize("dtype", [*DTYPES, "complex64"])
@pytest.mark.parametrize("shape", [(3, 4), (1, 1), (3, 0), (3, 4, 2), (2, 1, 2, 1, 2, 1, 2)])
def test_each_row_of_a_stack_becomes_a_view_of_its_own(dtype, shape):
    stack = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    for tensor, row in zip(unstack(stack), stack, strict=True):
        expected = torch.from_numpy(row)
        assert tensor.dtype == expected.dtype and torch.equal(tensor, expected)
        assert tensor.is_contiguous() and tensor.data_ptr() == expected.data_ptr()
        assert tensor.untyped_storage().nbytes() == row.nbytes


@pytest.mark.parametrize("rows", [(0, 3), (1, 3), (1, 2), (3, 3)])
def test_ragged_columns_and_lists_are_sliced_as_they_slice_themselves(rows):
    inner = Ragged(np.arange(12).reshape(6, 2), np.array([0, 1, 1, 4, 6]))
    levels = np.array([0, 1, 1, 4])
    columns = {"x": Ragged(inner, levels), "words": Ragged([b"a", b"b", b"c", b"d"], levels)}
    table = Columns(columns | {"name": [b"x", b"y", b"z"]})
    (part,) = table.split(list(rows), TORCH)
    expected = TORCH.wrap({name: each[slice(*rows)] for name, each in table.values.items()})
    assert repr(part.batch(TORCH)) == repr(expected)


@pytest.mark.parametrize("offsets", [[0, 5], [-1, 2], [3, 1]])
@pytest.mark.parametrize("values", [np.arange(4), [b"a"] * 4])
def test_offsets_cannot_lead_outside_their_values(values, offsets):
    columns = {"x": Ragged(values, np.array(offsets))}
    if native := _native.tensor_slicer(columns, getattr(torch.Tensor, EXCHANGE, None), Ragged):
        with pytest.raises(IndexError):
            native(0, 1)


def test_a_stack_lives_as_long_as_any_of_its_rows():
    stack = np.arange(6).reshape(3, 2).copy()
    alive, last = weakref.ref(stack), unstack(stack)[-1]
    del stack
    assert alive() is not None and last.tolist() == [4, 5]
    del last
    assert alive() is None


def test_a_tensor_keeps_its_own_array_alive_and_no_other():
    arrays = {"kept": np.arange(10), "dropped": np.arange(10)}
    kept, dropped = map(weakref.ref, arrays.values())
    held = [slicer(arrays)(2, 4)["kept"]]
    del arrays
    gc.collect()
    assert dropped() is None and kept() is not None and held[0].tolist() == [2, 3]
    (thread := threading.Thread(target=held.clear)).start()
    thread.join()
    assert kept() is None


def test_batches_of_one_array_share_no_storage():
    """Otherwise saving one would save all, and changing one would spoil another's gradient."""
    rows = slicer({"x": np.ones(100_000, np.float32)})
    first, second = rows(0, 4)["x"], rows(4, 8)["x"]
    torch.save(first, saved := io.BytesIO())
    assert saved.tell() < 10_000
    loss = (first * (weight := torch.ones(4, requires_grad=True))).sum()
    second += 1
    loss.backward()
    assert weight.grad.tolist() == [1] * 4


@pytest.mark.parametrize("rows", [(-1, 2), (3, 2), (0, 11)])
def test_dlpack_is_used_where_torch_has_it_and_stays_inside_the_array(rows):
    native = _native.tensor_slicer(
        {"x": np.arange(10)}, getattr(torch.Tensor, EXCHANGE, None), Ragged
    )
    assert (native is not None) == hasattr(torch.Tensor, EXCHANGE)
    if native:
        with pytest.raises(IndexError):
            native(*rows)
