"""From bytes to the floats that a model takes."""

from __future__ import annotations

from collections.abc import Sequence

import torch


def normalize(
    images: torch.Tensor,
    *,
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """Returns `(images / 255 - mean) / std`, on the images' device and in their memory format.

    Call it after moving the images to the GPU, since uint8 is a quarter of the bytes to copy.

    Args:
        images: A uint8 tensor of the shape (..., 3, height, width), as `ImageDecoder` gives it.
        mean: The mean of each channel, on a scale from 0 to 1. The default is ImageNet's.
        std: The standard deviation of each channel, on the same scale. The default is ImageNet's.
        dtype: The type of the result.
    """
    if images.dtype != torch.uint8 or images.ndim < 3:
        raise ValueError(
            f"normalize expected uint8 images (..., 3, H, W), and got {images.dtype} "
            f"{tuple(images.shape)}. Pass the decoder's output as it is."
        )
    if not images.shape[-3] == len(mean) == len(std):
        raise ValueError(
            f"The images, of shape {tuple(images.shape)}, have {images.shape[-3]} channels, but "
            f"mean has {len(mean)} values and std has {len(std)}. Give one for each channel."
        )
    factors = [[1 / (255 * s) for s in std], [-m / s for m, s in zip(mean, std, strict=True)]]
    # A blocking copy would wait for all the work that is queued on the device.
    on_device = torch.tensor(factors, device="cpu").to(images.device, non_blocking=True)
    scale, shift = on_device[:, :, None, None]
    return images.float().mul_(scale).add_(shift).to(dtype)
