"""Builds the C++ extensions. All metadata is in setup.cfg."""

import os
from glob import glob

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup

# A strict build fails where a user's build would fall back to Python.
STRICT = os.environ.get("TFRECORD_STREAM_STRICT_BUILD") == "1"
FLAGS = ["-O3", "-Wall", "-Wextra", *(["-Werror"] if STRICT else [])]


def extension(name: str, folder: str, libraries: tuple[str, ...] = ()) -> Pybind11Extension:
    return Pybind11Extension(
        name,
        sorted(glob(f"{folder}/*.cpp")),
        depends=sorted(glob(f"{folder}/*.h")),
        libraries=list(libraries),
        extra_compile_args=FLAGS,
        cxx_std=17,
        optional=not STRICT,
    )


setup(ext_modules=[extension("tfrecord_stream._codec._native", "tfrecord_stream/_codec/cpp")])
