"""Trains a tiny policy on a mix of two RLDS datasets, and resumes it on two ranks.

The datasets have different cameras and different units for their actions. Both are made up, and
are laid out as tensorflow-datasets stores RLDS: a dot moves across the image, and the action says
where it is.
"""

import functools
import io
import json
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the process group alive until exit.
from PIL import Image
from torch import nn

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder

# Each dataset's cameras by the names that the model uses, and the unit of its actions.
DATASETS = {
    "arm": ({"primary": "image", "wrist": "wrist_image"}, 0.01),
    "cart": ({"primary": "front_rgb"}, 50.0),
}
WEIGHTS = {"arm": 3, "cart": 1}
CAMERAS, SIZE, HORIZON, STEPS = ["primary", "wrist"], 16, 4, 60


def draw_frame(place: np.ndarray) -> bytes:
    left, top = (28 + 24 * place).astype(int).tolist()
    image = Image.new("RGB", (64, 64))
    image.paste("white", (left, top, left + 8, top + 8))
    image.save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue()


def write_dataset(folder: Path, cameras: list[str], unit: float, episodes: int = 60) -> None:
    rng = np.random.default_rng(0)
    with tfs.TFRecordWriter(folder / f"{folder.name}-train.tfrecord-00000-of-00001") as writer:
        for number in range(episodes):
            places = np.linspace(*rng.uniform(-1, 1, (2, 2)), rng.integers(10, 30))
            frames = list(map(draw_frame, places))
            images = {f"steps/observation/{camera}": frames for camera in cameras}
            actions = (unit * places).astype(np.float32).ravel()
            writer.write({"success": number % 10 > 0, "steps/action": actions, **images})

    def node(kind: str, field: str, **content) -> dict:
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", field: content}

    def group(**features) -> dict:
        return node("FeaturesDict", "featuresDict", features=features)

    def tensor(dtype: str, *shape: str) -> dict:
        return node("Tensor", "tensor", dtype=dtype, shape={"dimensions": shape})

    image = node("Image", "image", dtype="uint8", shape={"dimensions": ["64", "64", "3"]})
    step = group(action=tensor("float32", "2"), observation=group(**dict.fromkeys(cameras, image)))
    steps = node("Dataset", "sequence", feature=step, length="-1")
    info = {"name": folder.name, "splits": [{"name": "train", "shardLengths": [str(episodes)]}]}
    (folder / "features.json").write_text(json.dumps(group(success=tensor("bool"), steps=steps)))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def succeeded(episode: dict) -> bool:
    return episode["success"]


def action_range(folder: Path) -> np.ndarray:
    """q01 and q99 of each dimension. It parses no image, and every rank reads all the episodes."""
    episodes = tfs.tfds(folder, "train", features=["success", "steps/action"], rank=0, world_size=1)
    actions = np.concatenate([each["steps/action"] for each in episodes.filter(succeeded)])
    return np.quantile(actions, [0.01, 0.99], axis=0).astype(np.float32)


def standardise(cameras: dict[str, str], bounds: np.ndarray, episode: dict) -> dict:
    """Gives every dataset the same keys and units. An empty string marks a missing camera."""
    (low, high), actions = bounds, episode["steps/action"]
    steps = {"steps/action": np.clip(2 * (actions - low) / (high - low) - 1, -1, 1)}
    for name in CAMERAS:
        frames = episode[f"steps/observation/{cameras[name]}"] if name in cameras else None
        steps[f"steps/observation/{name}"] = frames or [b""] * len(actions)
    return steps


def make_loader(root: Path) -> tfs.StreamLoader:
    streams = {}
    for name, (cameras, _) in DATASETS.items():
        episodes = tfs.tfds(root / name, "train", shuffle=True, stop="never").filter(succeeded)
        alike = episodes.map(functools.partial(standardise, cameras, action_range(root / name)))
        offsets = {"steps/observation": [-1, 0], "steps/action": range(HORIZON)}
        streams[name] = alike.unroll("steps", offsets)
    images = [f"steps/observation/{name}" for name in CAMERAS]
    decoder = ImageDecoder(
        images, train=False, size=SIZE, fit="stretch", interpolation="lanczos", missing="zeros"
    )
    return tfs.StreamLoader(tfs.mix(streams, WEIGHTS).map(decoder).batch(32))


def train(rank: int, ranks: int, root: Path) -> None:
    """Goes on from the checkpoint, if there is one."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    inputs = len(CAMERAS) * 2 * 3 * SIZE * SIZE
    model = nn.parallel.DistributedDataParallel(nn.Linear(inputs, HORIZON * 2))
    optimizer, loader = torch.optim.Adam(model.parameters(), lr=3e-3), make_loader(root)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := root / "checkpoint.pt").exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    losses = []
    for batch in islice(loader, STEPS):
        # (rows, 2 steps, 3, height, width) for each camera.
        pixels = torch.cat([batch[f"steps/observation/{name}"] for name in CAMERAS], dim=1) / 255
        errors = model(pixels.flatten(1)).view(-1, HORIZON, 2) - batch["steps/action"]
        loss = errors[batch["steps/action_valid"]].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    if rank == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
        steps = loader.state_dict()["position"]
        print(f"On {ranks}: loss {losses[0]:.3f} to {losses[-1]:.3f}, after {steps} robot steps")


def run_rank(rank: int, ranks: int, root: Path) -> None:
    dist.init_process_group("gloo", f"file://{root}/meeting-{ranks}", rank=rank, world_size=ranks)
    train(rank, ranks, root)
    dist.destroy_process_group()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name, (cameras, unit) in DATASETS.items():
            write_dataset(root / name, list(cameras.values()), unit)
        run_rank(0, 1, root)
        torch.multiprocessing.spawn(run_rank, (2, root), nprocs=2)


if __name__ == "__main__":
    main()
