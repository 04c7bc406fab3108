"""Boxes are compared with where a painted rectangle ends up."""

import numpy as np
import pytest
import torch
from PIL import Image

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder

from ..data import write
from .images import encode

BOX = [0.1, 0.25, 0.45, 0.75]


def painted(width=200, height=120):
    image = Image.new("RGB", (width, height))
    image.paste("white", [round(x) for x in np.multiply(BOX, [width, height] * 2)])
    return encode(image, quality=95)


def assert_on_the_paint(image, box):
    height, width = image.shape[1:]
    white = (image[0] > 127).numpy()
    found = box.numpy() * ([width, height] * 2)
    if white.any():
        ys, xs = np.nonzero(white)
        np.testing.assert_allclose(found, [min(xs), min(ys), max(xs) + 1, max(ys) + 1], atol=1)
    else:
        assert min(found[2:] - found[:2]) < 1


def moved(boxes, images=None, **options):
    options = {"train": False, "size": 20, "fit": "stretch", **options}
    batch = {"image": images or [painted()] * len(boxes), "boxes": boxes}
    return ImageDecoder(boxes="boxes", **options)(batch, np.random.default_rng(0))


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"fit": "crop"},
        {"fit": "stretch"},
        {"fit": "pad"},
        {"fit": "pad", "scale": (0.1, 0.5), "ratio": (0.3, 3)},
        {"size": None},
        {"size": None, "padding": 30},
        {"size": None, "scale": (0.3, 0.6)},
    ],
)
def test_boxes_follow_their_image(decoder_backend, train, options):
    options = {"train": train, "flip": True, "size": (64, 81), "fit": "crop", **options}
    images = [painted(), painted(100, 160) if options["size"] else painted()] * 15
    boxes = tfs.Ragged.from_rows([torch.tensor([BOX] * (1 + n % 3)) for n in range(30)])
    batch = moved(boxes, images, **options)
    assert torch.equal(batch["boxes"].offsets, boxes.offsets)
    assert batch["boxes"].values.dtype == torch.float32
    assert torch.equal(boxes.values, torch.tensor([BOX] * 60)), "the input was changed"
    for image, row in zip(batch["image"], batch["boxes"], strict=True):
        for box in row:
            assert_on_the_paint(image, box)


def test_a_box_outside_the_crop_stays_without_an_area():
    boxes = torch.tensor([[[0, 0.25, 0.1, 0.5], [0, 0.25, 0.5, 0.5]]])
    found = moved(boxes, fit="crop", size=120, resize=120)["boxes"]
    assert found.tolist() == [[[0, 0.25, 0, 0.5], [0, 0.25, 0.5, 0.5]]]


def test_an_overhanging_box_is_clipped_to_the_image_and_not_to_its_padding():
    found = moved(torch.tensor([[-0.1, -0.2, 1.1, 1.2]], dtype=torch.float64), fit="pad")["boxes"]
    assert found.tolist() == [[0, 0.2, 1, 0.8]]


def test_each_frame_of_a_video_may_have_its_own_boxes():
    frames = tfs.Ragged.from_rows([torch.tensor([BOX] * n).reshape(n, 4) for n in [1, 0, 2] * 4])
    videos = [[painted()] * 3] * 4
    batch = moved(tfs.Ragged(frames, torch.arange(0, 13, 3)), videos, train=True, fit="crop")
    for video, boxes in zip(batch["image"], batch["boxes"], strict=True):
        assert boxes.lengths.tolist() == [1, 0, 2]
        assert_on_the_paint(video[2], boxes[2][1])


def test_boxes_follow_the_first_feature_that_has_an_image():
    batch = {"a": [painted(), b""], "b": [painted(60, 200)] * 2, "boxes": torch.tensor([BOX] * 2)}
    decoder = ImageDecoder(["a", "b"], train=False, fit="pad", boxes="boxes", missing="zeros")
    found = decoder(batch)
    assert_on_the_paint(found["a"][0], found["boxes"][0])
    assert_on_the_paint(found["b"][1], found["boxes"][1])


def test_the_boxes_of_a_row_without_an_image_stay_finite():
    found = moved(torch.tensor([BOX]), [b""], missing="zeros", fit="pad")["boxes"]
    assert torch.equal(found, torch.tensor([BOX]))


def test_a_batch_without_any_box_keeps_the_shape_of_boxes():
    assert moved(tfs.Ragged.from_rows([[], []]))["boxes"].values.shape == (0, 4)


@pytest.mark.parametrize(
    "boxes", [torch.zeros(4), torch.zeros(1, 2, 5), torch.zeros(1, 4, dtype=torch.int64), [b"box"]]
)
def test_other_values_are_refused_as_boxes(boxes):
    with pytest.raises(tfs.FeatureError, match="xmin, ymin, xmax, ymax"):
        moved(boxes)


FORMATS = {
    "yxyx": lambda boxes: boxes[..., [1, 0, 3, 2]],
    "xywh": lambda boxes: torch.cat([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], dim=-1),
}


@pytest.mark.parametrize("box_format", FORMATS)
@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_boxes_come_out_in_the_format_that_they_had(box_format, fit):
    boxes, options = torch.tensor([[BOX]] * 30), {"train": True, "size": (20, 30), "fit": fit}
    found = moved(FORMATS[box_format](boxes), box_format=box_format, **options)["boxes"]
    torch.testing.assert_close(found, FORMATS[box_format](moved(boxes, **options)["boxes"]))


@pytest.mark.parametrize(
    ("box", "wrong", "right"),
    [([0.6, 0.1, 0.2, 0.2], None, "xywh"), ([0.1, 0.6, 0.2, 0.2], "yxyx", "xywh")],
)
def test_a_negative_size_is_refused_even_when_skipping(tmp_path, box, wrong, right):
    file = write(tmp_path / "boxes", [{"image": painted(), "boxes": each} for each in (BOX, box)])
    features = {"image": "byte", "boxes": tfs.Feature("float", (None, 4))}
    stream = tfs.TFRecordStream(file, features, on_error="skip")
    with pytest.raises(tfs.FeatureError, match=f'record 1 .*negative size.*box_format="{right}"'):
        list(stream.map(ImageDecoder(train=True, boxes="boxes", box_format=wrong)))
    assert len(list(stream.map(ImageDecoder(train=True, boxes="boxes", box_format=right)))) == 2


def test_a_negative_width_is_refused():
    with pytest.raises(tfs.FeatureError, match="xmin, ymin, width, height"):
        moved(torch.tensor([[0.5, 0.5, -0.1, 0.1]]), box_format="xywh")


def test_boxes_in_pixels_are_refused_with_their_record(tmp_path):
    records = [
        {"image": painted(), "boxes": each} for each in (BOX, float, [*BOX, 2.0, 3.0, 9.0, 9.0])
    ]
    features = {"image": "byte", "boxes": tfs.Feature("float", (None, 4))}
    stream = tfs.TFRecordStream(write(tmp_path / "boxes", records), features)
    with pytest.raises(tfs.FeatureError, match=r"\[2.0, 3.0, 9.0, 9.0\].*Divide") as caught:
        list(stream.map(ImageDecoder(train=True, boxes="boxes")).batch(3))
    assert caught.value.record == 2
