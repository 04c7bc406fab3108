"""Trains a tiny segmenter on photographs with palette masks, as in Pascal VOC.

It draws its own pictures: shapes on noise, whose colour is their class. It saves segmentation.png,
with augmented images in its first row, their masks laid over them in the second, and the model's
predictions in the third.
"""

import io
import tempfile

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional as F

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder, normalize

# Class 0 is the background. The loss ignores outlines and padding.
COLOURS = {1: "firebrick", 2: "seagreen", 3: "royalblue"}
IGNORED = 255
SIZE, STEPS, SHOWN = 64, 80, 8
PALETTE = np.zeros((256, 3), np.uint8)
PALETTE[[1, 2, 3, IGNORED]] = [(255, 255, 0), (255, 0, 255), (0, 255, 255), (255, 255, 255)]


def draw_record(rng: np.random.Generator) -> dict:
    width, height = rng.integers(80, 160, 2).tolist()
    image = Image.fromarray(rng.integers(90, 160, (height, width, 3), dtype=np.uint8))
    mask = Image.new("P", image.size)
    mask.putpalette(PALETTE.tobytes())
    for label in rng.integers(1, len(COLOURS) + 1, 3).tolist():
        shape = (*rng.integers([width, height]).tolist(), int(rng.integers(20, 40)))
        options = {"n_sides": label + 2, "rotation": rng.uniform(0, 360)}
        ImageDraw.Draw(image).regular_polygon(shape, fill=COLOURS[label], **options)
        ImageDraw.Draw(mask).regular_polygon(shape, fill=label, outline=IGNORED, **options)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=90)
    mask.save(png := io.BytesIO(), "PNG")
    return {"image": jpeg.getvalue(), "mask": png.getvalue()}


def batches(files: str, train: bool, **options) -> tfs.StreamLoader:
    # The mask goes through the image's crop, padding and flip, and keeps its class ids.
    decoder = ImageDecoder(
        train=train,
        size=SIZE,
        fit="pad",
        scale=(0.4, 1),
        masks={"mask": "int64"},
        mask_fill=IGNORED,
    )
    return tfs.StreamLoader(tfs.TFRecordStream(files, **options).map(decoder).batch(16))


def make_model() -> nn.Module:
    layers = []
    for inputs, outputs in [(3, 12), (12, 12)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(12, 1 + len(COLOURS), 1))


def scores_of(model: nn.Module, batch: dict) -> torch.Tensor:
    return model(normalize(batch["image"], mean=0.5, std=0.5))


def save_picture(path: str, images: torch.Tensor, *masks: torch.Tensor) -> None:
    pixels = images[:SHOWN].permute(0, 2, 3, 1).numpy()
    rows = [pixels]
    for mask in masks:
        ids = mask[:SHOWN].numpy()
        rows.append(np.where(ids[..., None] > 0, pixels // 2 + PALETTE[ids] // 2, pixels))
    tiles = np.pad(rows, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=255)
    picture = Image.fromarray(np.vstack([np.hstack(row) for row in tiles]))
    picture.resize((2 * picture.width, 2 * picture.height), Image.Resampling.NEAREST).save(path)


def main(folder: str) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    for split, count in [("train", 128), ("validation", 16)]:
        with tfs.ShardWriter(f"{folder}/{split}", max_records=64) as writer:
            for _ in range(count):
                writer.write(draw_record(rng))

    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    endless = {"shuffle": True, "stop": "never", "steps_per_epoch": STEPS}
    for step, batch in enumerate(batches(f"{folder}/train-*", True, **endless), 1):
        scores = scores_of(model, batch)
        loss = F.cross_entropy(scores, batch["mask"], ignore_index=IGNORED)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            print(f"step {step}: loss {loss.item():.2f}")
    predicted = scores.argmax(dim=1) * (batch["mask"] != IGNORED)
    save_picture("segmentation.png", batch["image"], batch["mask"], predicted)
    print(f"The masks hold the ids {batch['mask'].unique().tolist()}. See segmentation.png.")

    (batch,) = batches(f"{folder}/validation-*", False)
    with torch.no_grad():
        predicted = scores_of(model.eval(), batch).argmax(dim=1)
    counts = batch["mask"] != IGNORED
    found, true = (F.one_hot(each[counts], 1 + len(COLOURS)) for each in (predicted, batch["mask"]))
    overlap = ((found & true).sum(dim=0) / (found | true).sum(dim=0)).mean()
    print(f"Validation: a mean intersection over union of {overlap:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
