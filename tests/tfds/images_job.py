"""Has tensorflow-datasets write images and boxes, and stores what it and TensorFlow decode."""

import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from tests.vision.images import encode, picture, without_adobe_marker

rng, kinds = np.random.default_rng(0), tfds.features


def noise(channels, dtype=np.uint8, *frames):
    return rng.integers(0, np.iinfo(dtype).max, (*frames, 6, 8, channels), dtype)


IMAGES = {
    "colour": (kinds.Image(), noise(3)),
    "grey": (kinds.Image(shape=(6, 8, 1)), noise(1)),
    "grey with alpha": (kinds.Image(shape=(6, 8, 2), encoding_format="png"), noise(2)),
    "alpha": (kinds.Image(shape=(None, None, 4)), noise(4)),
    "deep": (kinds.Image(shape=(None, None, 1), dtype=np.uint16), noise(1, np.uint16)),
    "deep colour": (kinds.Image(dtype=np.uint16), noise(3, np.uint16)),
    "depth": (kinds.Image(shape=(6, 8, 1), dtype=np.float32), rng.random((6, 8, 1), np.float32)),
    "classes": (kinds.LabeledImage(labels=256), noise(1) // 100 * 100),
    "video": (kinds.Video(shape=(None, 6, 8, 1)), noise(1, np.uint8, 2)),
}
BOXES = {
    "boxes": (kinds.Sequence(kinds.BBoxFeature()), [kinds.BBox(0.0, 0.0, 0.25, 0.5)]),
    "xyxy": (kinds.BBoxFeature(bbox_format="REL_XYXY"), np.array([0, 0, 0.5, 0.25])),
}


def main(folder):
    features = kinds.FeaturesDict({name: each[0] for name, each in (IMAGES | BOXES).items()})
    payload = features.serialize_example({name: each[1] for name, each in (IMAGES | BOXES).items()})
    with tf.io.TFRecordWriter(f"{folder}/toy-train.tfrecord-00000-of-00001") as writer:
        for _ in range(12):
            writer.write(payload)
    tfds.folder_dataset.write_metadata(
        data_dir=str(folder),
        features=features,
        split_infos=[tfds.core.SplitInfo("train", [12], 0)],
        filename_template=None,
        version="1.0.0",
        check_data=False,
    )
    # TensorFlow writes grey with alpha, but does not read it.
    skipped = {"grey with alpha": tfds.decode.SkipDecoding()}
    row = features.deserialize_example(payload, decoders=skipped)
    row["grey with alpha"] = tf.constant(IMAGES["grey with alpha"][1])
    inks = Image.merge("CMYK", [*picture().split(), picture(seed=1).split()[0]])
    jpeg = without_adobe_marker(encode(inks))
    results = {
        "images": {name: row[name].numpy() for name in IMAGES},
        "inks": (jpeg, tf.io.decode_jpeg(jpeg, 3, dct_method="INTEGER_ACCURATE").numpy()),
    }
    (folder.parent / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
