"""All that timm's RandAugment and torchvision's operations can make of an image, with Pillow.

Each outcome has a name, a probability and pixels. Those of tables must be met exactly.
"""

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps

TABLES = {"none", "auto_contrast", "equalize", "invert", "posterize", "solarize", "solarize_add"}
TABLES |= {"Brightness", "Contrast", "Color"}
ENHANCERS = ["Brightness", "Contrast", "Color", "Sharpness"]


def enhanced(image, name, factor):
    return getattr(ImageEnhance, name)(image).enhance(factor)


def _signed(image, factor, degrees, shear, shifts, **warping):
    def warped(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix, **warping)

    for sign in 1, -1:
        for name in ENHANCERS:
            yield name, enhanced(image, name, 1 + sign * factor)
        yield "rotate", image.rotate(sign * degrees, **warping)
        yield "shear_x", warped(1, sign * shear, 0, 0, 1, 0)
        yield "shear_y", warped(1, 0, 0, sign * shear, 1, 0)
        yield "shift_x", warped(1, 0, sign * shifts[0], 0, 1, 0)
        yield "shift_y", warped(1, 0, 0, 0, 1, sign * shifts[1])


def rand_augment(image, magnitude, resample):
    """With one operation, and no noise."""
    level = magnitude / 10
    bits, added = 4 - int(4 * level), int(110 * level)
    unsigned = {
        "auto_contrast": ImageOps.autocontrast(image),
        "equalize": ImageOps.equalize(image),
        "invert": ImageOps.invert(image),
        "posterize": image.point(lambda value: value & (0xFF00 >> bits) & 255),
        "solarize": ImageOps.solarize(image, 256 - int(256 * level)),
        "solarize_add": image.point(lambda value: value + added * (value < 128)),
    }
    shifts = [0.45 * level * side for side in image.size]
    warping = {"resample": resample, "fillcolor": 117 if image.mode == "L" else (124, 116, 104)}
    signed = _signed(image, 0.9 * level, 30 * level, 0.3 * level, shifts, **warping)
    return [
        ("none", 1 / 2, image),
        *((name, 1 / 30, each) for name, each in unsigned.items()),
        *((name, 1 / 60, each) for name, each in signed),
    ]


def trivial_augment(image):
    outcomes = [("none", 1 / 14, image), ("equalize", 1 / 14, ImageOps.equalize(image))]
    outcomes += [("auto_contrast", 1 / 14, ImageOps.autocontrast(image))]
    for n in range(31):
        outcomes += [("posterize", 1 / 14 / 31, ImageOps.posterize(image, 8 - round(n / 5)))]
        outcomes += [("solarize", 1 / 14 / 31, ImageOps.solarize(image, 255 - 8.5 * n))]
        signed = _signed(image, 0.99 * n / 30, 4.5 * n, 0.99 * n / 30, [32 * n // 30] * 2)
        outcomes += [(name, 1 / 14 / 62, each) for name, each in signed]
    return outcomes


def turned(image, share):
    hue, *rest = image.convert("HSV").split()
    hue = hue.point(lambda value: (value + int(share * 255)) % 256)
    return Image.merge("HSV", (hue, *rest)).convert("RGB")


def blurred(image, sigma, reach=11):
    weights = torch.exp(-0.5 * (torch.arange(-reach, reach + 1) / sigma) ** 2)
    weights /= weights.sum()
    pixels = np.pad(np.asarray(image, np.float32), [(reach, reach)] * 2 + [(0, 0)], "reflect")
    lines = torch.from_numpy(pixels).unfold(0, len(weights), 1) @ weights
    return (lines.unfold(1, len(weights), 1) @ weights).round().byte().numpy()
