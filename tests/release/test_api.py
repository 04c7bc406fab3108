"""Pins the public surface. A line of api.txt may be added or extended, but never taken back."""

import inspect
from pathlib import Path

import tfrecord_stream as tfs
from tfrecord_stream import vision
from tfrecord_stream._cli import main


def signature(function):
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def describe(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        yield f"{name}({value.__base__.__name__})"
    elif inspect.isclass(value):
        yield f"{name}{signature(value.__init__)}"
        ours = [each for each in value.__mro__ if each.__module__.startswith("tfrecord_stream")]
        for member in sorted({key for each in ours for key in vars(each) if key[0] != "_"}):
            attribute = getattr(value, member)
            yield f"{name}.{member}{signature(attribute) if callable(attribute) else ''}"
    else:
        yield f"{name}{signature(value)}" if callable(value) else f"{name} = {value!r}"


def surface():
    for prefix, module in [("", tfs), ("vision.", vision)]:
        for name in sorted(module.__all__):
            yield from describe(prefix + name, getattr(module, name))
    for name, command in sorted(main.commands.items()):
        yield " ".join(["tfrecord-stream", name, *("/".join(each.opts) for each in command.params)])


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (Path(__file__).parent / "api.txt").read_text().splitlines()
