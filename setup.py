"""Builds the C++ extensions. All metadata is in setup.cfg."""

import os
import tempfile
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

# A strict build fails where a user's build would fall back to Python.
STRICT = os.environ.get("TFRECORD_STREAM_STRICT_BUILD") == "1"
FLAGS = ["-O3", "-Wall", "-Wextra", *(["-Werror"] if STRICT else [])]

# Plain libjpeg has headers of the same names, but cannot decode a part of an image.
JPEG_PROBE = """
#include <stdio.h>
#include <jpeglib.h>
int main(void) {
  JDIMENSION left = 0, width = JCS_EXT_RGB;
  jpeg_crop_scanline(NULL, &left, &width);
  return 0;
}
"""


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


class BuildExtensions(build_ext):
    """Leaves the JPEG decoder out where libjpeg-turbo is missing, even in a strict build."""

    def build_extensions(self) -> None:
        if not self.has_libjpeg_turbo():
            self.warn("libjpeg-turbo's headers were not found, so Pillow will decode JPEGs")
            self.extensions = [each for each in self.extensions if "jpeg" not in each.libraries]
        super().build_extensions()

    def has_libjpeg_turbo(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(JPEG_PROBE)
            try:
                objects = self.compiler.compile([str(source)], output_dir=folder)
                self.compiler.link_executable(objects, "probe", folder, libraries=["jpeg"])
            except (CCompilerError, ExecError, PlatformError):
                return False
        return True


setup(
    ext_modules=[
        extension("tfrecord_stream._codec._native", "tfrecord_stream/_codec/cpp"),
        extension("tfrecord_stream.vision._native", "tfrecord_stream/vision/cpp", ("jpeg",)),
    ],
    cmdclass={"build_ext": BuildExtensions},
)
