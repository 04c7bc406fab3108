import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_stream as tfs

NUMBERS = st.integers(0, 100)
ROWS = {
    "numbers": st.lists(NUMBERS, max_size=4),
    "pairs": st.lists(st.lists(NUMBERS, min_size=2, max_size=2), max_size=4),
    "strings": st.lists(st.binary(max_size=2), max_size=4),
    "nested": st.lists(st.lists(NUMBERS, max_size=3), max_size=4),
}


def listed(value):
    if isinstance(value, tfs.Ragged):
        return list(map(listed, value))
    return value.tolist() if isinstance(value, torch.Tensor) else value


def ragged_of(kind, rows):
    if kind != "nested":
        return tfs.Ragged.from_rows(rows)
    steps = tfs.Ragged.from_rows(step for row in rows for step in row)
    return tfs.Ragged(steps, torch.tensor([0, *map(len, rows)]).cumsum(0))


@pytest.mark.parametrize("kind", ROWS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_choosing_and_truncating_do_what_lists_do(kind, data):
    rows = data.draw(st.lists(ROWS[kind], max_size=5))
    ragged, size = ragged_of(kind, rows), len(rows)
    mask = data.draw(st.lists(st.booleans(), min_size=size, max_size=size))
    indices = data.draw(st.lists(st.integers(-size, size - 1), max_size=6)) if size else []
    part, n = data.draw(st.slices(size)), data.draw(st.integers(0, 5))
    assert listed(ragged) == rows
    for form in list, np.array, torch.tensor:
        assert listed(ragged[form(mask)]) == [r for r, keep in zip(rows, mask, strict=True) if keep]
        assert listed(ragged[form(indices)]) == [rows[index] for index in indices]
    assert listed(ragged[part]) == rows[part]
    assert listed(ragged[part].truncate(n)) == [row[:n] for row in rows[part]]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint64, torch.bfloat16])
def test_the_methods_keep_the_dtype(dtype):
    ragged = tfs.Ragged.from_rows([torch.ones(n).to(dtype) for n in (3, 0, 1)])
    padded = ragged[[2, 0]].truncate(2).to_padded(7, length=3)
    assert (padded.dtype, padded.tolist()) == (dtype, [[1, 7, 7], [1, 1, 7]])


def test_rows_may_be_arrays_lists_or_tensors_and_an_empty_one_decides_nothing():
    for empty in [], np.array([]), torch.tensor([]):
        for row in [[1, 2]], np.array([[1, 2]]), torch.tensor([[1, 2]]):
            values = tfs.Ragged.from_rows([empty, row]).values
            assert (values.dtype, values.tolist()) == (torch.int64, [[1, 2]])


def test_to_padded_fills_up_to_length_and_never_cuts():
    strings = tfs.Ragged.from_rows([[b"a"], []])
    assert strings.to_padded(b"-", length=2) == [[b"a", b"-"], [b"-", b"-"]]
    assert tfs.Ragged.from_rows([]).to_padded(length=2).shape == (0, 2)
    with pytest.raises(ValueError, match=r"3 values.*truncate\(2\)"):
        tfs.Ragged.from_rows([[1, 2, 3]]).to_padded(length=2)


@pytest.mark.parametrize(
    "index", [[True], [2], [0.5], [[0]], torch.ones(2, 1, dtype=torch.bool), 2]
)
def test_a_bad_index_is_refused(index):
    with pytest.raises(IndexError):
        tfs.Ragged.from_rows([[1], [2, 3]])[index]


@pytest.mark.parametrize("rows", [[[1], 2], [b"ab"], [torch.tensor(1)]])
def test_a_single_value_is_not_a_row(rows):
    with pytest.raises(TypeError, match="A row is a single"):
        tfs.Ragged.from_rows(rows)


def test_rows_on_another_device_get_their_offsets_there():
    rows = tfs.Ragged.from_rows([torch.ones(2, device="meta"), torch.ones(1, device="meta")])
    assert rows.values.is_meta and rows.offsets.is_meta
