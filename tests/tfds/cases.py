"""The features and the slices that are compared with tensorflow-datasets."""

from typing import NamedTuple


class Case(NamedTuple):
    kind: str
    shape: tuple = ()
    dtype: str = "string"
    encoding: str = "none"
    optional: bool = False

    def __str__(self):
        sizes = "x".join(str(size or "N") for size in self.shape)
        parts = [self.kind, sizes, self.dtype, self.encoding, "optional" * self.optional]
        return "-".join(filter(None, parts))


ENCODINGS = ["none", "bytes", "zlib"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = ["bool", *INTEGERS, "float16", "float32", "float64"]
SHAPES = [(), (2, 3), (None,), (None, 2), (2, None), (2, None, 3)]
DYNAMIC = [(None, None), (None, None, 3), (None, 2, None)]

DTYPES = [
    *(Case("Tensor", (2,), dtype, encoding) for dtype in NUMBERS for encoding in ENCODINGS),
    *(
        Case("Tensor", (2,), dtype, encoding)
        for dtype in ("bfloat16", "complex64", "complex128")
        for encoding in ENCODINGS[1:]
    ),
    *(Case("Scalar", (), dtype) for dtype in [*NUMBERS, "string"]),
]
LAYOUTS = [
    *(Case("Tensor", shape, "int16", encoding) for shape in SHAPES for encoding in ENCODINGS),
    *(Case("Tensor", shape, "float64", each) for shape in DYNAMIC for each in ENCODINGS[1:]),
    *(Case("Tensor", shape) for shape in [(2, 3), (None,), (2, None)]),
    Case("Tensor", (None,), "bfloat16", "zlib"),
    Case("Text"),
    Case("Video", (None, 4, 4, 3), "uint8", "png"),
    Case("TranslationVariableLanguages", (None,)),
]
CLASSES = [
    *(Case("Audio", shape, "int16", each) for shape in [(None,), (None, 2)] for each in ENCODINGS),
    Case("Audio", (None,), "int64"),
    Case("Audio", (4,), "float32"),
    Case("BBoxFeature", (4,), "float32"),
    Case("ClassLabel", (), "int64"),
    Case("Image", (4, 4, 3), "uint8", "jpeg"),
    Case("Image", (None, None, 3), "uint8", "png"),
    Case("Image", (4, 4, 1), "uint16", "png"),
    Case("Image", (4, 4, 1), "float32", "png"),
    Case("LabeledImage", (4, 4, 1), "uint8", "png"),
    Case("Video", (2, 4, 4, 3), "uint8", "jpeg"),
    Case("Translation"),
]
OPTIONAL = [
    *(Case("Scalar", (), dtype, optional=True) for dtype in [*NUMBERS, "string"]),
    *(Case("Tensor", (2, 3), "float32", encoding, optional=True) for encoding in ENCODINGS),
    Case("Text", optional=True),
]
# TFDS is slow to read nested sequences, so there it reads one feature of each layout.
READ_WHEN_NESTED = [
    Case("Tensor", (2, 3), "int16"),
    Case("Tensor", (None, 2), "int16", "zlib"),
    Case("Tensor", (None, None, 3), "float64", "bytes"),
    Case("Text"),
]
EVERYTHING = [*DTYPES, *LAYOUTS, *CLASSES]

# What surrounds the features, from the outermost on. A number is a Sequence of that length.
PLACES = {
    "top": ((), EVERYTHING + OPTIONAL),
    "dataset": (("Dataset",), EVERYTHING),
    "sequence": (("Sequence",), EVERYTHING),
    "sequence_in_dataset": (("Dataset", "Sequence"), EVERYTHING),
    "pair": ((2,), LAYOUTS),
    "pair_in_dataset": (("Dataset", 2), LAYOUTS),
    "sequence_in_pair": ((2, "Sequence"), LAYOUTS),
    "dataset_in_dataset": (("Dataset", "Dataset"), LAYOUTS),
    "sequence_in_sequence": (("Sequence", "Sequence"), LAYOUTS),
    "three_deep": (("Dataset", "Sequence", "Sequence"), LAYOUTS),
}
RECORDS = 4


def chosen(place, group):
    around, every = PLACES[place]
    return [case for case in every if group in groups_of(case, around)]


def groups_of(case, around):
    """How a feature is checked, which depends on what TFDS can read back.

    read: against TFDS, with empty sequences, and with tensors that differ from step to step.
    filled: against TFDS, without those. In a Sequence it stacks the tensors, and needs one.
    written: with those, against the values that TFDS was given.
    lost: TFDS stores too little to tell one step's values from the next's.
    """
    is_flat = case.kind in ("Tensor", "Audio") and case.encoding == "none"
    if is_flat and None in case.shape and around not in [(), (2,)]:
        return ["lost"]
    is_sequence = case.kind in ("Video", "TranslationVariableLanguages")
    lengths = [*(each if each == 2 else None for each in around), *case.shape[:is_sequence]]
    is_encoded = case.encoding in ENCODINGS[1:]
    if (is_encoded and (case.dtype == "uint32" or case.optional)) or (
        len(lengths) > 1 and lengths.count(None) < 2
    ):
        return ["written"]
    if len(around) > 1 and case not in READ_WHEN_NESTED:
        return ["written"]
    if None in case.shape and set(around) - {"Dataset"}:
        return ["filled", "written"] if is_encoded else ["filled"]
    return ["read"]


SPLITS = {"train": 101, "test": 10, "extra-1": 7}
SLICES = [
    *("train", "all", "test+train", "all+test", "train[:95%]", "train[95%:]", "train[25%:75%]"),
    *("train[:10]", "train[10:]", "train[30:60]", "train[5:6]", "train[:101]", "train[1_0:2_0]"),
    *("train[-10:]", "train[:-10]", "train[-40:-30]", "train[-10%:]", "train[10%:-10%]"),
    *("train[:33.3%]", "train[.5%:99.5%]", "train[10:50%]", "test[:100%]"),
    # Halves go to the even number.
    *(f"test[{percent}%:]" for percent in (5, 15, 25, 35, 45)),
    *("train[0shard]", "train[3shard]", "train[-1shard]", "train[-2shard]", "train[1shard:3shard]"),
    *("train[:2shard]", "train[2shard:]", "train[:-1shard]", "train[-2shard:]", "train[1:3shard]"),
    *("train[:99shard]", "train[:10]+test[5%:]", "train[:10] + train[-10:]"),
    *("train[50:]+train[:50]", "train[:20]+train[10:30]", "train[:0]+extra-1[1:]", "test+test"),
]
# The library takes every record for these, although they ask for none.
EMPTY_SLICES = ["test[-1%:]", "train[:0shard]"]
BAD_SLICES = [
    *("", "valid", "train+", "train[", "train[]", "train[5]", "train[5%]", "train[1:2:3]"),
    *("train[:101%]", "train[:102]", "train[-102:]", "train[:1.5]", "train[a:]", "train[:5px]"),
    *("all[:10]", "train[:0]", "test[:1%]", "train[9shard]", "train[: 10]", "train[..%:]"),
]
