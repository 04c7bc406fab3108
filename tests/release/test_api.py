"""Pins the public surface.

api.txt lists today's, and `python -m tests.release.test_api` rewrites it. Each file in
released-api/ lists a release's and never changes, so a removal fails even after that.
"""

import ast
import inspect
import re
from pathlib import Path

import pytest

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


def parsed(lines):
    return dict(re.match(r"(tfrecord-stream \w+|[\w.]+)(.*)", line).groups() for line in lines)


def parameters(text):
    """The positional names in order, each parameter's default, and whether any keyword is taken."""
    found = ast.parse(f"def f{text}: pass").body[0].args
    defaults = [None] * (len(found.args) - len(found.defaults)) + found.defaults + found.kw_defaults
    pairs = zip(found.args + found.kwonlyargs, defaults, strict=True)
    named = {each.arg: default and ast.unparse(default) for each, default in pairs}
    return [each.arg for each in found.args], named, bool(found.kwarg)


def still_works(old, new):
    if not old.startswith("("):  # A constant, a property, or a command's options.
        return set(re.split("[ /]", old)) <= set(re.split("[ /]", new))
    (old_order, old_named, was_open), (order, named, is_open) = parameters(old), parameters(new)
    return (
        order[: len(old_order)] == old_order
        and old_named.items() <= named.items()
        and all(named[name] for name in named.keys() - old_named.keys())
        and is_open >= was_open
    )


def breaks(released, today):
    now = parsed(today)
    pairs = parsed(released).items()
    return [name for name, old in pairs if name not in now or not still_works(old, now[name])]


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == (HERE / "api.txt").read_text().splitlines()


@pytest.mark.parametrize("listing", sorted((HERE / "released-api").iterdir()), ids=lambda p: p.stem)
def test_nothing_that_was_released_is_taken_back(listing):
    assert breaks(listing.read_text().splitlines(), surface()) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f(a)", "g(a)"),
        ("f(a, b=1)", "f(a)"),
        ("f(a, b=1)", "f(a, b=2)"),
        ("f(a, b=1)", "f(a, *, b=1)"),
        ("f(a)", "f(a, b)"),
        ("f(a, **more)", "f(a)"),
        ("Error(Base)", "Error(Exception)"),
        ("VALID = 'a'", "VALID = 'b'"),
        ("tfrecord-stream head -n/--records", "tfrecord-stream head --records"),
    ],
)
def test_each_kind_of_removal_is_noticed(old, new):
    assert breaks([old], [new]) and not breaks([old], [old])


if __name__ == "__main__":
    (HERE / "api.txt").write_text("".join(f"{line}\n" for line in surface()))
