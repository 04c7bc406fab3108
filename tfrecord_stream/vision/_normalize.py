"""From bytes to the floats that a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

_WHITE = {torch.uint8: 255, torch.uint16: 65535}


def normalize(
    images: torch.Tensor,
    *,
    mean: float | Sequence[float] = (0.485, 0.456, 0.406),
    std: float | Sequence[float] = (0.229, 0.224, 0.225),
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """Returns `(images / 255 - mean) / std`, on the images' device and in their memory format.

    Call it after moving the images to the GPU, since uint8 is a quarter of the bytes to copy.

    Args:
        images: A uint8 tensor of the shape (..., channels, height, width), as `ImageDecoder`
            gives it. A uint16 tensor is divided by 65535 in place of 255.
        mean: The mean of each channel, or one for all, on a scale from 0 to 1. The default is
            ImageNet's.
        std: The standard deviation, in the same form. The default is ImageNet's.
        dtype: The type of the result.
    """
    if images.dtype not in _WHITE or images.ndim < 3:
        raise ValueError(
            f"normalize expected uint8 or uint16 images (..., C, H, W), and got {images.dtype} "
            f"{tuple(images.shape)}. Pass the decoder's output as it is."
        )
    channels, white = images.shape[-3], _WHITE[images.dtype]
    mean, std = (_for_each(channels, each) for each in (mean, std))
    if not channels == len(mean) == len(std):
        raise ValueError(
            f"The images, of shape {tuple(images.shape)}, have {channels} channels, but "
            f"mean has {len(mean)} values and std has {len(std)}. Give one for each channel, or "
            "one number for all."
        )
    if not all(std):
        raise ValueError(f"std is {std}, and nothing can be divided by 0. Pass 1 for no scaling.")
    factors = [[1 / (white * s) for s in std], [-m / s for m, s in zip(mean, std, strict=True)]]
    # A blocking copy would wait for all the work that is queued on the device.
    on_device = torch.tensor(factors, device="cpu").to(images.device, non_blocking=True)
    scale, shift = on_device[:, :, None, None]
    return images.float().mul_(scale).add_(shift).to(dtype)


def _for_each(channels: int, values: Any) -> list[float]:
    given: list[float] = np.ravel(values.tolist() if torch.is_tensor(values) else values).tolist()
    return given * channels if len(given) == 1 else given
