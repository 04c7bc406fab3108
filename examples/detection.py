"""Trains a tiny detector on records in the format of TensorFlow's Object Detection API.

It draws its own pictures: one to three squares on noise, whose colour is their class.
"""

import io
import tempfile

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder, normalize

# The API counts classes from 1, which leaves 0 for the background.
COLOURS = {1: "red", 2: "lime", 3: "blue"}
SIDES = ("xmin", "ymin", "xmax", "ymax")
SIZE, GRID, STEPS = 64, 8, 80

FEATURES = {
    "image": tfs.Feature("byte", key="image/encoded"),
    "labels": tfs.Feature("int", (None,), key="image/object/class/label"),
    **{side: tfs.Feature("float", (None,), key=f"image/object/bbox/{side}") for side in SIDES},
}


def draw_record(rng: np.random.Generator) -> dict:
    width, height = rng.integers(80, 128, 2).tolist()
    image = Image.fromarray(rng.integers(90, 160, (height, width, 3), dtype=np.uint8))
    labels, boxes = rng.integers(1, len(COLOURS) + 1, rng.integers(1, 4)), []
    for label in labels:
        side = int(rng.integers(16, 32))
        left, top = rng.integers([width - side, height - side]).tolist()
        boxes.append([left, top, left + side, top + side])
        image.paste(COLOURS[label], boxes[-1])
    image.save(jpeg := io.BytesIO(), "JPEG")
    relative = np.divide(boxes, [width, height, width, height], dtype=np.float32)
    return {
        "image/encoded": jpeg.getvalue(),
        "image/object/class/label": labels,
        **{f"image/object/bbox/{side}": relative[:, n] for n, side in enumerate(SIDES)},
    }


def join_sides(row: dict) -> dict:
    boxes = np.stack([row[side] for side in SIDES], axis=1)
    return {"image": row["image"], "labels": row["labels"], "boxes": boxes}


def drop_slivers(row: dict) -> dict:
    """A crop may cut a box down to nothing. The decoder keeps it, to match the labels."""
    boxes = row["boxes"]
    kept = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) * SIZE >= 4
    return {**row, "boxes": boxes[kept], "labels": row["labels"][kept]}


def batches(files: str, decoder: ImageDecoder, **options) -> tfs.StreamLoader:
    rows = tfs.TFRecordStream(files, FEATURES, **options).map(join_sides, ragged="boxes")
    return tfs.StreamLoader(rows.map(decoder).map(drop_slivers).batch(32))


def make_model() -> nn.Module:
    """For each cell of the grid: the distances to its object's four sides, and class scores."""
    layers = []
    for inputs, outputs, stride in [(3, 16, 2), (16, 16, 2), (16, 32, 2), (32, 32, 1)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 4 + 1 + len(COLOURS), 1))


def predict(model: nn.Module, batch: dict) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The class scores and the true class of every cell, and the box at each object's centre."""
    cells = model(normalize(batch["image"]))
    boxes = batch["boxes"].values
    rows = torch.repeat_interleave(batch["boxes"].lengths)
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2 * GRID).long().T
    classes = torch.zeros(len(cells), GRID, GRID, dtype=torch.int64)
    classes[rows, y, x] = batch["labels"].values
    centres = torch.stack([x, y, x, y], dim=1) + 0.5
    return cells[:, 4:], classes, (centres + cells[rows, :4, y, x]) / GRID


def main(folder: str) -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    for split, count in [("train", 256), ("validation", 32)]:
        with tfs.ShardWriter(f"{folder}/{split}", max_records=64) as writer:
            for _ in range(count):
                writer.write(draw_record(rng))

    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    # Most cells are background.
    weights = torch.tensor([0.1] + [1.0] * len(COLOURS))
    decoder = ImageDecoder(train=True, size=SIZE, scale=(0.5, 1), boxes="boxes")
    endless = {"shuffle": True, "stop": "never", "steps_per_epoch": STEPS}
    for step, batch in enumerate(batches(f"{folder}/train-*", decoder, **endless), 1):
        scores, classes, boxes = predict(model, batch)
        loss = F.cross_entropy(scores, classes, weights)
        loss += F.l1_loss(boxes, batch["boxes"].values) * GRID
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 1 or step % 20 == 0:
            print(f"step {step}: loss {loss.item():.2f}")

    decoder = ImageDecoder(train=False, size=SIZE, fit="pad", boxes="boxes")
    (batch,) = batches(f"{folder}/validation-*", decoder)
    with torch.no_grad():
        scores, classes, boxes = predict(model.eval(), batch)
    found = (scores.argmax(dim=1) == classes)[classes > 0].float().mean()
    error = (boxes - batch["boxes"].values).abs().mean() * SIZE
    print(f"validation: {found:.0%} of the objects found, with sides {error:.1f} pixels off")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
