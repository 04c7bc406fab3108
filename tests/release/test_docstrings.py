"""The docstrings of the public API, from which the site makes its reference."""

import inspect
import pkgutil
import re

import pytest

import tfrecord_stream as tfs
from tests.release.test_site import DATACLASSES, NAMES

# A dataclass's fields are described as its arguments, and a constant has no docstring at run time.
PUBLIC = [name for name in NAMES if name.rpartition(".")[0] not in DATACLASSES and name != "VALID"]


def resolve(name):
    return pkgutil.resolve_name(f"tfrecord_stream.{name}")


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_explained(name):
    value = resolve(name)
    assert value.__doc__
    if name.endswith(("Error", "Mixin")) or isinstance(value, property):
        return  # Users do not call these.
    section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(value), re.MULTILINE)
    explained = re.findall(r"^    \**(\w+): \S", section[1] if section else "", re.MULTILINE)
    assert explained == [each for each in inspect.signature(value).parameters if each != "self"]


def test_the_examples_run(tmp_path, monkeypatch):
    from transformers import Trainer

    monkeypatch.chdir(tmp_path)
    with tfs.ShardWriter("data/train") as writer:
        writer.write({"label": 1, "image": b""})
    texts = "\n".join(inspect.getdoc(resolve(name)) for name in PUBLIC)
    examples = re.findall(r"^```python\n(.*?)^```$", texts, re.DOTALL | re.MULTILINE)
    assert examples
    given = {name.rpartition(".")[2]: resolve(name) for name in PUBLIC}
    for example in examples:
        stream = tfs.TFRecordStream("data/train-*")
        exec(example, {**given, "tfs": tfs, "Trainer": Trainer, "stream": stream})
