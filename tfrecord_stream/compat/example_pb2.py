"""The Example messages. They have TensorFlow's wire format, and import beside its own."""

from .._codec.example_pb2 import (
    DESCRIPTOR,
    BytesList,
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    FloatList,
    Int64List,
    SequenceExample,
)

__all__ = [
    "DESCRIPTOR",
    "BytesList",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FloatList",
    "Int64List",
    "SequenceExample",
]
