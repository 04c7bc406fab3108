"""What scripts/check-installs runs in each installation.

The argument is "python" or "native" for the expected backend, or "wheel" for the native one with
libjpeg-turbo and libdeflate inside.
"""

import importlib.metadata
import io
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

from PIL import Image
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder, imagenet


def check_what_the_wheel_holds():
    from tfrecord_stream.vision import _native

    assert _native.LIBJPEG_VERSION == 2_001_005 and _native.LIBJPEG_HAS_SIMD
    assert _native.LIBDEFLATE_VERSION == "1.14"
    files = importlib.metadata.files("tfrecord-stream")
    licences = {each.name: each.read_text("utf-8") for each in files if "licenses" in each.parts}
    assert set(licences) == {"LICENSE", "LICENSE.md", "README.ijg", "COPYING"}
    assert "libjpeg-turbo" in licences["LICENSE.md"] and "Eric Biggers" in licences["COPYING"]


if __name__ == "__main__":
    assert Path(tfs.__file__).is_relative_to(sys.prefix), tfs.__file__
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert tfs.backend() == ("python" if sys.argv[1] == "python" else "native")
        ImageDecoder(train=True)
    # One for the reader and one for the decoder, and none if both are native.
    messages = [str(each.message) for each in caught]
    assert len(messages) == (2 if sys.argv[1] == "python" else 0), messages
    assert all("C++17 compiler" in each for each in messages)
    if sys.argv[1] == "wheel":
        check_what_the_wheel_holds()
    warnings.simplefilter("ignore")

    Path("data").mkdir()
    for shard in range(5):
        Image.new("RGB", (64, 48), "red").save(encoded := io.BytesIO(), ("JPEG", "PNG")[shard % 2])
        with tfs.TFRecordWriter(f"data/train-{shard}") as writer:
            for label in range(20 * shard, 20 * shard + 20):
                writer.write({"image/encoded": encoded.getvalue(), "image/class/label": label + 1})
    program = Path(sysconfig.get_path("scripts"), "tfrecord-stream")
    subprocess.run([program, "index", "data"], check=True)
    assert Path("data/.tfrecord-index/train-4.idx").exists()

    files = {"data/train-[01]": 0.8, "data/train-[234]": 0.2}
    stream = imagenet(files, train=True, batch_size=8, size=32)
    batches = list(DataLoader(stream, batch_size=None, num_workers=4))
    assert sorted(label for batch in batches for label in batch["label"].tolist()) == list(
        range(100)
    )
    assert all(batch["image"][:, 0].min() > 240 for batch in batches)
    print(f"100 records, each once, on the {tfs.backend()} backend")
