"""features.json: which features a TFDS folder has, and how each is read."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..._core.errors import FeatureError, Refusal
from ..._core.features import Feature
from ..io.filesystem import FileSystem
from ..io.names import shown, split
from . import BAD_DOCUMENT
from .tfds_info import dataset_folder
from .tfds_tensors import Leaf, Shape

FEATURES_NAME = "features.json"
# The classes of the older form, and the fields that stand for them in the newer.
_KINDS = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "ClassLabel": "classLabel",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}


class TfdsFeatures:
    """The features of a folder, by their paths."""

    def __init__(self, path: str, leaves: Iterable[Leaf]) -> None:
        self.path = path
        self.decodable: dict[str, Feature] = {}
        # Why each of the others cannot be read.
        self.refused: dict[str, str] = {}
        # The pieces in which some features are stored.
        self.parts: dict[str, Feature] = {}
        # See `Leaf`.
        self.for_decoder: dict[str, dict[str, Any]] = {}
        # What a choice of everything, or of a group, includes.
        self._listed: list[str] = []
        for leaf in leaves:
            try:
                self.decodable[leaf.key] = leaf.feature()
                parts = dict(leaf.parts())
            except Refusal as refusal:
                self.refused[leaf.key], parts = refusal.cause, {}
            self.parts |= parts
            self.for_decoder[leaf.key] = leaf.for_decoder or {}
            # Every feature of an episode has one row for each step, which a piece has not.
            self._listed += [leaf.key, *([] if leaf.is_in_episode else parts)]
        self._listed.sort()

    def choose(self, names: Sequence[str] | None) -> dict[str, Feature]:
        """A name is that of a feature, or of a group of them. None stands for all."""
        keys = [key for name in names for key in self._under(name)] if names else self._listed
        if refused := [key for key in keys if key in self.refused]:
            causes = "; ".join(f"{key!r} {self.refused[key]}" for key in dict.fromkeys(refused))
            raise FeatureError(
                f"{shown(self.path)}: {causes}",
                remedy="Pass a list of the other features, or typed features={...}",
                path=shown(self.path),
            )
        return {key: self.decodable.get(key) or self.parts[key] for key in keys}

    def _under(self, name: str) -> list[str]:
        for known in (self._listed, self.parts):
            if keys := [key for key in known if key == name or key.startswith(f"{name}/")]:
                return keys
        raise FeatureError(
            f"{shown(self.path)} has no feature {name!r}",
            remedy=f"Choose from: {', '.join(self._listed)}",
            path=shown(self.path),
        )


def read_features(
    folder: str, filesystem: FileSystem, *, is_guess: bool = False
) -> TfdsFeatures | None:
    path = f"{folder}/{FEATURES_NAME}"
    text = (filesystem if is_guess else filesystem.source(path)).read_if_present(path)
    if text is None:
        return None
    try:
        return TfdsFeatures(path, _leaves(json.loads(text), Leaf()))
    except BAD_DOCUMENT as error:
        raise FeatureError(
            f"{shown(path)} is not valid TFDS metadata ({type(error).__name__}: {error})",
            remedy=("Copy it again", "pass features={...}"),
            path=shown(path),
        ) from None


def find_features(data_paths: Iterable[str], filesystem: FileSystem) -> TfdsFeatures | None:
    """The features that the files share, if all of them are shards that TFDS wrote."""
    folders: dict[str, set[str]] = {}
    for folder, name in map(split, data_paths):
        folders.setdefault(folder, set()).add(name)
    found: dict[str, TfdsFeatures] = {}
    for folder, names in folders.items():
        if (top := dataset_folder(folder, names, filesystem)) is None:
            return None
        if not (each := found.get(top) or read_features(top, filesystem, is_guess=True)):
            return None
        found[top] = each
    first, *others = found.values()
    for other in others:
        if (other.decodable, other.refused) != (first.decodable, first.refused):
            raise FeatureError(
                f"{shown(first.path)} describes some of the files, but {shown(other.path)} "
                "differs from it",
                remedy="Pass features={...} to say how all of them are read",
                path=shown(other.path),
            )
    return first


def _leaves(node: dict[str, Any], place: Leaf) -> Iterator[Leaf]:
    """`place` has the key of the node and the Sequences around it."""
    name, kind, content = _open(node)
    if kind in ("image", "video"):
        place = place._replace(for_decoder=_of_image(name, content))
    elif kind == "boundingBox" or name == "BBoxFeature":
        stored = content.get("bboxFormat") or content.get("bbox_format") or "yxyx"
        place = place._replace(for_decoder={"box_format": stored.lower().removeprefix("rel_")})
    if kind == "featuresDict":
        is_proto = "pythonClassName" in node or node.get("proto_cls")
        for key, child in (content.get("features", {}) if is_proto else content).items():
            yield from _leaves(child, place.child(key))
    elif kind == "sequence":
        inner = place.in_sequence(_size(content.get("length")))
        # RLDS calls the group "steps", and a few datasets make it a Sequence.
        is_episode = place.is_in_episode or name == "Dataset" or place.key == "steps"
        yield from _leaves(content["feature"], inner._replace(is_in_episode=is_episode))
    elif kind == "translation":
        if content.get("variableLanguagesPerExample") or name.endswith("Languages"):
            yield from map(place.in_sequence(None).child, ("language", "translation"))
        else:
            yield from map(place.child, content["languages"])
    elif kind == "video":
        yield place.in_sequence(_size(_shape(content)[0]))
    elif kind == "text" and content.get("use_encoder"):
        yield place._replace(shape=(None,), dtype="int64")
    elif kind == "text":
        # TFDS leaves out a text that is None, and does not record that it may be.
        yield place._replace(is_optional=not place.lengths)
    elif kind == "image":
        yield place
    elif kind == "classLabel":
        yield place._replace(dtype="int64")
    elif kind == "boundingBox":
        yield place._replace(shape=(4,), dtype="float32")
    elif kind in ("tensor", "audio"):
        yield _tensor(content, place)
    else:
        yield place._replace(obstacle=f"is a {name}, whose storage is not known here")


def _open(node: dict[str, Any]) -> tuple[str, str | None, dict[str, Any]]:
    """A node's class name, its kind and its settings, in either form."""
    name = (node.get("pythonClassName") or node["type"]).rpartition(".")[2]
    kind = next((kind for kind in _KINDS.values() if kind in node), None)
    content = node[kind] if kind else node.get("content", node.get("jsonFeature", {}).get("json"))
    content = json.loads(content) if isinstance(content, str) else content
    return name, kind or _KINDS.get(name), content or {}


def _of_image(name: str, content: dict[str, Any]) -> dict[str, Any]:
    channels = (_shape(content) or (None,))[-1]
    return {
        "channels": channels if channels in (1, 2, 3, 4) else None,
        "dtype": (content.get("dtype") or "uint8").removeprefix("tf."),
        "is_mask": name == "LabeledImage",
    }


def _tensor(content: dict[str, Any], place: Leaf) -> Leaf:
    # Audio has it in capitals.
    encoding = (content.get("encoding") or "none").lower()
    if content.get("lazyDecode") or content.get("lazy_decode"):
        lost = f"is an Audio with lazy_decode and encoding={encoding!r}, whose file TFDS loses"
        return place if encoding == "none" else place._replace(obstacle=lost)
    return place._replace(
        shape=_shape(content),
        dtype=content.get("dtype", "int64").removeprefix("tf."),
        encoding=encoding,
        is_optional=bool(content.get("optional")),
    )


def _shape(content: dict[str, Any]) -> Shape:
    shape = content.get("shape") or ()
    sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
    return tuple(None if size is None or int(size) < 0 else int(size) for size in sizes)


def _size(size: int | str | None) -> int | None:
    return None if size is None or int(size) <= 0 else int(size)
