import numpy as np
import pytest
import torch

from tfrecord_stream.vision import normalize

IMAGES = torch.arange(240, dtype=torch.uint8).view(4, 4, 5, 3).permute(0, 3, 1, 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_imagenet_statistics_are_applied_and_the_layout_is_kept(dtype):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    found = normalize(IMAGES, dtype=dtype)
    torch.testing.assert_close(found, ((IMAGES / 255 - mean) / std).to(dtype))
    assert found.is_contiguous(memory_format=torch.channels_last)


def test_one_image_takes_other_statistics():
    found = normalize(IMAGES[0], mean=[0.5] * 3, std=[0.5] * 3)
    torch.testing.assert_close(found, IMAGES[0] / 127.5 - 1)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("half", [0.5, [0.5], np.float32(0.5), torch.tensor(0.5)])
def test_a_single_number_holds_for_every_channel(channels, half):
    images = torch.tensor([0, 255], dtype=torch.uint8).expand(2, channels, 1, 2)
    found = normalize(images, mean=half, std=half)
    torch.testing.assert_close(found, torch.tensor([-1.0, 1.0]).expand(2, channels, 1, 2))


def test_16_bits_are_scaled_by_their_own_white():
    images = torch.from_numpy(np.array([[[0, 65535]]], np.uint16))
    torch.testing.assert_close(normalize(images, mean=0, std=1), torch.tensor([[[0.0, 1.0]]]))


def test_a_deviation_of_zero_is_refused():
    with pytest.raises(ValueError, match="divided by 0"):
        normalize(IMAGES, std=0)


def test_the_result_stays_on_the_device_of_the_images():
    assert normalize(IMAGES.to("meta")).device.type == "meta"


@pytest.mark.parametrize(
    ("images", "message"),
    [(IMAGES.float(), "expected uint8"), (IMAGES.permute(0, 2, 3, 1), "4 channels")],
)
def test_other_input_is_refused(images, message):
    with pytest.raises(ValueError, match=message):
        normalize(images)


def test_the_default_device_plays_no_part():
    images = torch.arange(12, dtype=torch.uint8).reshape(3, 2, 2)
    with torch.device("meta"):
        found = normalize(images)
    assert torch.equal(found, normalize(images))
