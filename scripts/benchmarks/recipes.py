"""Two recipes on the images workload: DeiT's augmentation, and the ten views of DINO."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np

from .workloads import CORES, IMAGE, LABEL, Workload, payloads_in

BATCHES = {"deit": 128, "dino": 32}
# Each has a count, a size and a range of scales.
_VIEWS = {"global": (2, 224, (0.4, 1.0)), "local": (8, 96, (0.05, 0.4))}
_JITTER, _P_JITTER, _P_GREY, _P_BLUR, _P_ERASE = (0.4, 0.4, 0.2, 0.1), 0.8, 0.2, 0.5, 0.25


def stream(work: Workload) -> Any:
    from tfrecord_stream import vision

    colours = [
        vision.ColorJitter(*_JITTER, p=_P_JITTER),
        vision.Grayscale(p=_P_GREY),
        vision.GaussianBlur(p=_P_BLUR),
    ]
    views = {name: vision.View(n, size, scale=scale) for name, (n, size, scale) in _VIEWS.items()}
    recipes: dict[str, dict[str, Any]] = {
        "deit": {"augment": [vision.RandAugment(), vision.RandomErasing(p=_P_ERASE)]},
        "dino": {"augment": colours, "views": views},
    }
    options = {"batch_size": BATCHES[work.recipe], "interpolation": "bicubic"}
    return vision.imagenet(work.files, train=True, **options, **recipes[work.recipe])


def dali(work: Workload) -> Iterator[int]:
    """Its RandAugment skips no operation, so it gets one where timm has two of probability 1/2."""
    from nvidia.dali import fn, pipeline_def, tfrecord, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    spec = {
        IMAGE: tfrecord.FixedLenFeature([], tfrecord.string, ""),
        LABEL: tfrecord.FixedLenFeature([], tfrecord.int64, 0),
    }

    def chance(probability: float) -> Any:
        return fn.random.coin_flip(probability=probability, dtype=types.BOOL)

    def around(centre: float, reach: float) -> Any:
        return fn.random.uniform(range=[centre - reach, centre + reach])

    def deit(encoded: Any) -> Any:
        image = fn.decoders.image_random_crop(encoded, device="cpu")
        image = fn.resize(image, size=[224, 224], interp_type=types.INTERP_CUBIC)
        image = fn.flip(image, horizontal=fn.random.coin_flip())
        image = rand_augment(image, 1, 27, shape=(224, 224), interp_type=types.INTERP_LINEAR)
        if chance(_P_ERASE):
            corner = fn.random.uniform(range=[0, 128], shape=[2])
            image = fn.erase(image, anchor=corner, shape=[94, 94], axis_names="HW")
        return image

    def view(whole: Any, size: int, scale: tuple[float, float]) -> Any:
        image = fn.random_resized_crop(
            whole, size=size, random_area=scale, interp_type=types.INTERP_CUBIC
        )
        image = fn.flip(image, horizontal=fn.random.coin_flip())
        if chance(_P_JITTER):
            b, c, s = [around(1, reach) for reach in _JITTER[:3]]
            hue = around(0, 360 * _JITTER[3])
            image = fn.color_twist(image, brightness=b, contrast=c, saturation=s, hue=hue)
        if chance(_P_GREY):
            image = fn.hsv(image, saturation=0)
        if chance(_P_BLUR):
            image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=[0.1, 2]))
        return image

    options = {"num_threads": CORES, "device_id": None, "enable_conditionals": True}

    @pipeline_def(batch_size=BATCHES[work.recipe], **options)  # type: ignore[misc]
    def define() -> tuple[Any, ...]:
        record = fn.readers.tfrecord(
            path=work.files,
            index_path=work.indexes,
            features=spec,
            random_shuffle=True,
            initial_fill=work.shuffle_buffer,
        )
        if work.recipe == "deit":
            return record[LABEL], deit(record[IMAGE])
        whole = fn.decoders.image(record[IMAGE], device="cpu")
        views = [view(whole, *rest) for count, *rest in _VIEWS.values() for _ in range(count)]
        return record[LABEL], *views

    pipeline = define()
    pipeline.build()
    return (len(pipeline.run()[0]) for _ in itertools.count())


class _PillowImages:
    """The calls that timm and torchvision make, on JPEGs in memory. The pixels stay uint8."""

    def __init__(self, work: Workload) -> None:
        from tfrecord_stream._codec.example_pb2 import Example

        records = (Example.FromString(each) for path in work.files for each in payloads_in(path))
        self._images = [each.features.feature[IMAGE].bytes_list.value[0] for each in records]
        self._recipe = work.recipe

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> list[Any]:
        from PIL import Image

        whole = Image.open(BytesIO(self._images[index])).convert("RGB")
        if self._recipe == "deit":
            return [_deit(_cropped(whole, 224, (0.08, 1)))]
        return [
            np.stack([_dino(_cropped(whole, size, scale)) for _ in range(count)])
            for count, size, scale in _VIEWS.values()
        ]


def _cropped(image: Any, size: int, scale: tuple[float, float]) -> Any:
    from PIL import Image, ImageOps

    area = image.width * image.height * random.uniform(*scale)
    ratio = 0.75 ** random.uniform(-1, 1)
    width = min(round(math.sqrt(area * ratio)), image.width)
    height = min(round(math.sqrt(area / ratio)), image.height)
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    box = left, top, left + width, top + height
    image = image.resize((size, size), Image.Resampling.BICUBIC, box)
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def _deit(image: Any) -> Any:
    from PIL import Image, ImageEnhance, ImageOps

    cubic = Image.Resampling.BICUBIC
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    matrices = (1, 0.27, 0, 0, 1, 0), (1, 0, 0, 0.27, 1, 0)
    matrices += (1, 0, 90.7, 0, 1, 0), (1, 0, 0, 0, 1, 90.7)  # type: ignore[assignment]
    operations: list[Any] = [
        *(ImageOps.autocontrast, ImageOps.equalize, ImageOps.invert),
        *[ImageOps.solarize] * 3,  # Posterize and SolarizeAdd are tables too.
        *(lambda x, e=e: e(x).enhance(1.81) for e in (*enhancers, ImageEnhance.Sharpness)),
        *(lambda x, m=m: x.transform(x.size, Image.Transform.AFFINE, m, cubic) for m in matrices),
        lambda x: x.rotate(27, cubic),
    ]
    for operation in random.choices(operations, k=2):
        image = operation(image) if random.random() < 0.5 else image
    pixels = np.array(image)
    if random.random() < _P_ERASE:
        pixels[:94, :94] = np.frombuffer(random.randbytes(94 * 94 * 3), "u1").reshape(94, 94, 3)
    return pixels


def _dino(image: Any) -> Any:
    from PIL import Image, ImageEnhance, ImageFilter

    if random.random() < _P_JITTER:
        enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
        for enhancer, reach in zip(enhancers, _JITTER, strict=False):
            image = enhancer(image).enhance(random.uniform(1 - reach, 1 + reach))
        hue, *rest = image.convert("HSV").split()
        hue = Image.fromarray(np.asarray(hue) + np.uint8(random.randrange(26)))
        image = Image.merge("HSV", (hue, *rest)).convert("RGB")
    if random.random() < _P_GREY:
        image = image.convert("L").convert("RGB")
    if random.random() < _P_BLUR:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    return np.asarray(image)


def pillow(work: Workload, workers: int) -> Iterator[int]:
    from torch.utils.data import DataLoader

    images: Any = _PillowImages(work)
    loader = DataLoader(images, BATCHES[work.recipe], shuffle=True, num_workers=workers)
    return (len(batch[0]) for _ in itertools.count() for batch in loader)
