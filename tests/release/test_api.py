"""Pins the public surface. `python -m tests.release.test_api` rewrites its listing, api.txt."""

import inspect
from pathlib import Path

import tfrecord_stream as tfs
from tfrecord_stream import arrow, huggingface, spark, vision
from tfrecord_stream._cli import main

HERE = Path(__file__).parent


def signature(function):
    found = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def describe(name, value):
    if inspect.isclass(value) and issubclass(value, Exception):
        yield f"{name}({value.__base__.__name__})"
    elif name.endswith("Mixin"):  # Its methods are those of the class that it is mixed into.
        yield name
    elif inspect.isclass(value):
        yield f"{name}{signature(value.__init__)}"
        ours = [each for each in value.__mro__ if each.__module__.startswith("tfrecord_stream")]
        for member in sorted({key for each in ours for key in vars(each) if key[0] != "_"}):
            attribute = getattr(value, member)
            yield f"{name}.{member}{signature(attribute) if callable(attribute) else ''}"
    else:
        yield f"{name}{signature(value)}" if callable(value) else f"{name} = {value!r}"


def surface():
    for module in (tfs, vision, huggingface, arrow, spark):
        prefix = f"{module.__name__}.".removeprefix("tfrecord_stream.")
        for name in sorted(module.__all__):
            yield from describe(prefix + name, getattr(module, name))
    for name, command in sorted(main.commands.items()):
        yield " ".join(["tfrecord-stream", name, *("/".join(each.opts) for each in command.params)])


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (HERE / "api.txt").read_text().splitlines()


if __name__ == "__main__":
    (HERE / "api.txt").write_text("".join(f"{line}\n" for line in surface()))
