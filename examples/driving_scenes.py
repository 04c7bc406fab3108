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


def parse(payload: bytes) -> dict:
    """The positions relative to the present one, as (tracks, time steps, 2)."""
    tracks = Scene.FromString(payload).tracks
    positions = np.array([(track.x, track.y) for track in tracks], np.float32).transpose(0, 2, 1)
    positions = positions - positions[:, PAST - 1 : PAST]
    return {"past": positions[:, :PAST], "future": positions[:, PAST:]}


def scenes(files: str, **options) -> tfs.Stream:
    payloads = tfs.TFRecordStream(files, "raw", **options)
    return payloads.map(parse, ragged=["past", "future"]).batch(16)


def mean_error(model: nn.Module, batch: dict) -> torch.Tensor:
    # `values` holds the tracks of all the batch's scenes, one after the other.
    past, future = batch["past"].values, batch["future"].values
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

        # Parsing in Python holds the GIL, so it needs processes to use several cores.
        stream = scenes(f"{folder}/train-*", shuffle=True)
        loader = tfs.StreamLoader(stream, num_workers=2, persistent_workers=True)
        for _ in range(3):
            for batch in loader:
                optimizer.zero_grad()
                mean_error(model, batch).backward()
                optimizer.step()
    print(f"The error fell from {before:.2f} to {mean_error(model, test).item():.2f} metres.")


if __name__ == "__main__":
    main()
