"""What the tests of this folder share."""

import itertools

import numpy as np
import pytest

from tests import data

FIELDS = {"byte": "bytes_list", "float": "float_list", "int": "int64_list"}


def comparable(value):
    """Equal only for values with the same containers, dtypes, shapes and bits."""
    if isinstance(value, dict):
        return dict, {key: comparable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [comparable(each) for each in value]
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.tobytes(), value.flags.writeable
    return type(value), value


def assert_same_error(call, original, ours):
    """`call(package)` fails for both, and whoever catches the original's error catches ours."""
    with pytest.raises(Exception) as expected:
        call(original)
    with pytest.raises(expected.type):
        call(ours)


def first_ids(records, count):
    return data.ids(itertools.islice(records, count))


def is_rotation(ids, count):
    return ids == [(ids[0] + n) % count for n in range(count)]
