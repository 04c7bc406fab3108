"""What scripts/check-installs runs in each installation. The argument is the expected backend."""

import io
import subprocess
import sys
import warnings
from pathlib import Path

from PIL import Image
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream.vision import imagenet

if __name__ == "__main__":
    assert Path(tfs.__file__).is_relative_to(sys.prefix), tfs.__file__
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert tfs.backend() == sys.argv[1]
    assert ["C++17 compiler" in str(each.message) for each in caught] == [True] * (
        sys.argv[1] == "python"
    )
    warnings.simplefilter("ignore")

    Path("data").mkdir()
    Image.new("RGB", (64, 48), "red").save(encoded := io.BytesIO(), "JPEG")
    for shard in range(5):
        with tfs.TFRecordWriter(f"data/train-{shard}") as writer:
            for label in range(20 * shard, 20 * shard + 20):
                writer.write({"image/encoded": encoded.getvalue(), "image/class/label": label + 1})
    subprocess.run([Path(sys.prefix, "bin", "tfrecord-stream"), "index", "data"], check=True)
    assert Path("data/.tfrecord-index/train-4.idx").exists()

    files = {"data/train-[01]": 0.8, "data/train-[234]": 0.2}
    stream = imagenet(files, train=True, batch_size=8, size=32)
    batches = list(DataLoader(stream, batch_size=None, num_workers=4))
    assert sorted(label for batch in batches for label in batch["label"].tolist()) == list(
        range(100)
    )
    assert all(batch["image"][:, 0].min() > 240 for batch in batches)
    print(f"100 records, each once, on the {tfs.backend()} backend")
