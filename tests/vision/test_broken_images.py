import numpy as np
import pytest
from PIL import ImageFile

from tfrecord_stream._core.errors import CorruptRecordError, worded
from tfrecord_stream.vision import ImageDecoder

from .images import declaring, encode, faults, jpeg, picture, run


def small(**options):
    return ImageDecoder(train=False, size=16, **options)


def test_every_broken_row_is_reported_with_its_cause(decoder_backend):
    good, png = jpeg(), encode(picture(), "PNG")
    found = faults(small(), [good, b"", b"<html>", good, good[:40], png[:-400], good[:-400], png])
    assert list(found) == [1, 2, 4, 5, 6]
    assert "is empty" in found[1].cause
    assert "<html>" in found[2].cause
    assert "cut short" in found[6].cause
    for fault in found.values():
        assert fault.error is CorruptRecordError and fault.skippable
        assert "'image'" in fault.cause and 'on_error="skip"' in worded(fault.remedy)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_cut_anywhere_is_found_whatever_the_crop(decoder_backend, progressive):
    data = jpeg(48, 200, progressive=progressive)
    cuts = [data[:end] for end in [*range(0, len(data), 37), len(data) - 2, len(data) - 1]]
    assert len(faults(ImageDecoder(train=True, size=16), cuts)) == len(cuts)


def test_the_end_of_a_thumbnail_does_not_hide_a_cut(decoder_backend):
    data = jpeg(48, 200, comment=jpeg(8, 8))
    assert "cut short" in faults(small(), [data[:-20]])[0].cause


def test_a_cut_is_found_though_pillow_is_set_to_accept_it(decoder_backend, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert "cut short" in faults(small(), [jpeg()[:-400]])[0].cause


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_missing_data_before_an_end_marker_is_not_filled_with_grey(native, options):
    data = jpeg(**options)
    cause = faults(small(), [data[: len(data) // 2] + b"\xff\xd9"])[0].cause
    assert "damaged or ends early" in cause


def test_a_missing_restart_marker_is_damage(native):
    data = jpeg(restart_marker_rows=1).replace(b"\xff\xd2", b"")
    assert "damaged" in faults(small(), [data])[0].cause


def test_an_image_does_not_borrow_the_tables_of_the_one_before(native):
    data = jpeg()
    without_tables = data[: data.index(b"\xff\xdb")] + data[data.index(b"\xff\xc0") :]
    assert list(faults(small(), [data, without_tables])) == [1]


def test_endless_scans_are_refused(native):
    data = jpeg(progressive=True)
    first = data.index(b"\xff\xda")
    scan = data[first : data.index(b"\xff\xc4", first)]
    assert "256 scans" in faults(small(), [data[:first] + scan * 300 + data[first:]])[0].cause


def test_harmless_oddities_change_nothing(decoder_backend, capfd):
    data = jpeg()
    tables = data.index(b"\xff\xdb")
    odd = [
        data + b"trailing bytes",
        data[:-2] + b"\0\0\0\xff\xd9",
        data[:-2] + b"\xff\xff\xff\xd9",
        data[:tables] + b"\0\0" + data[tables:],
        data.replace(b"JFIF\0\x01", b"JFIF\0\x07"),
    ]
    np.testing.assert_array_equal(run(small(), odd), run(small(), [data] * len(odd)))
    assert capfd.readouterr().err == ""


def test_an_absurd_pixel_count_is_refused(decoder_backend):
    fault = faults(small(), [declaring(jpeg(), 65_000, 65_000)])[0]
    assert "declares" in fault.cause and "max_pixels" in worded(fault.remedy)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_max_pixels_is_the_largest_count_allowed(decoder_backend, format):
    data = encode(picture(160, 120), format)
    assert len(run(small(max_pixels=19_200), [data])) == 1
    assert "160 x 120 pixels" in faults(small(max_pixels=19_199), [data])[0].cause
