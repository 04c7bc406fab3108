"""Predicts where vehicles go next, from records that hold a protobuf message of their own.

Like Waymo's scenarios, each scene has a varying number of tracks. The scenes are made up: every
vehicle keeps its speed and direction.
"""

import tempfile

import numpy as np
import torch
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from torch import nn

import tfrecord_stream as tfs

PAST, FUTURE = 4, 2

# With a real dataset, import the class from the module that protoc makes of its .proto file.
PROTO = """
    name: "scene.proto"
    message_type {
      name: "Track"
      field { name: "x" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED }
      field { name: "y" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED }
    }
    message_type {
      name: "Scene"
      field { name: "tracks" number: 1 type: TYPE_MESSAGE type_name: "Track" label: LABEL_REPEATED }
    }
"""
PROTO_FILE = text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto())
Scene = message_factory.GetMessages([PROTO_FILE], descriptor_pool.DescriptorPool())["Scene"]


def write_scenes(prefix: str, count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with tfs.ShardWriter(prefix, max_records=200) as writer:
        for _ in range(count):
            scene = Scene()
            for start, velocity in rng.normal(size=(rng.integers(1, 9), 2, 2)):
                x, y = (start + velocity * np.arange(PAST + FUTURE)[:, None]).T
                scene.tracks.add(x=x, y=y)
            writer.write(scene.SerializeToString())


def scenes(files: str, **options) -> tfs.Stream:
    paths = {"x": "tracks.x", "y": "tracks.y"}
    return tfs.TFRecordStream(files, paths, message=Scene, batch_size=16, **options)


def mean_error(model: nn.Module, batch: dict) -> torch.Tensor:
    # `values` holds the tracks of all the batch's scenes, one after the other.
    positions = torch.stack([batch[axis].values.to_padded() for axis in "xy"], dim=-1)
    positions = positions - positions[:, PAST - 1 : PAST]
    past, future = positions[:, :PAST], positions[:, PAST:]
    return (model(past.flatten(1)).view_as(future) - future).norm(dim=-1).mean()


def main() -> None:
    torch.manual_seed(0)
    model = nn.Linear(PAST * 2, FUTURE * 2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with tempfile.TemporaryDirectory() as folder:
        write_scenes(f"{folder}/train", 800, seed=0)
        write_scenes(f"{folder}/test", 16, seed=1)
        (test,) = scenes(f"{folder}/test-*")
        before = mean_error(model, test).item()

        loader = tfs.StreamLoader(scenes(f"{folder}/train-*", shuffle=True))
        for _ in range(3):
            for batch in loader:
                optimizer.zero_grad()
                mean_error(model, batch).backward()
                optimizer.step()
    print(f"The error fell from {before:.2f} to {mean_error(model, test).item():.2f} metres.")


if __name__ == "__main__":
    main()
