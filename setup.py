"""Builds the C++ extensions. The metadata is in setup.cfg."""

import os
import shutil
import sys
import tempfile
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

# A strict build fails where a user's build would fall back to Python.
STRICT = os.environ.get("TFRECORD_STREAM_STRICT_BUILD") == "1"
# A folder that scripts/platforms/libjpeg.sh has filled. Its library goes into the extension.
STATIC_LIBJPEG = os.environ.get("TFRECORD_STREAM_LIBJPEG")

# Fused multiplications, which are the default on ARM, would round the resizer's weights otherwise.
GCC_FLAGS = ["-O3", "-ffp-contract=off"]
# Where a result becomes its base class, C++17 needs the move that newer GCCs call redundant.
GCC_FLAGS += ["-Wall", "-Wextra", "-Wno-redundant-move", *(["-Werror"] if STRICT else [])]
# The compiler computes the checksum's tables, in more steps than MSVC allows by default.
MSVC_FLAGS = ["/O2", "/permissive-", "/utf-8", "/constexpr:steps10000000"]

CODEC = "tfrecord_stream/_codec/cpp"
VISION = "tfrecord_stream/vision/cpp"
JPEG_PROBE = """
#include "libjpeg.h"
int main() {
  JDIMENSION left = 0, width = JCS_EXT_RGB;
  jpeg_crop_scanline(NULL, &left, &width);
}
"""


def extension(name: str, folder: str) -> Pybind11Extension:
    return Pybind11Extension(
        name,
        sorted(glob(f"{folder}/*.cpp")),
        depends=sorted({*glob(f"{folder}/*.h"), *glob(f"{CODEC}/*.h")}),
        cxx_std=17,
        optional=not STRICT,
    )


def link_statically(decoder: Pybind11Extension, prefix: Path) -> dict[str, object]:
    """Returns the metadata that a package with libjpeg-turbo inside must have."""
    libraries = [*prefix.glob("lib/libjpeg.a"), *prefix.glob("lib/jpeg-static.lib")]
    if not libraries:
        sys.exit(
            f"TFRECORD_STREAM_LIBJPEG names {prefix}, whose lib/ has no static libjpeg-turbo. "
            f"Run: scripts/platforms/libjpeg.sh {prefix}"
        )
    decoder.include_dirs.append(str(prefix / "include"))
    decoder.extra_objects.append(str(libraries[0]))
    if sys.platform == "linux":
        # Otherwise its calls could reach another libjpeg that the process has loaded.
        decoder.extra_link_args.append("-Wl,--exclude-libs,ALL")
    # setuptools takes licences only from inside the project.
    Path("libjpeg-turbo").mkdir(exist_ok=True)
    licences = [f"libjpeg-turbo/{name}" for name in ("LICENSE.md", "README.ijg")]
    for licence in licences:
        shutil.copy(prefix / "share/doc" / licence, licence)
    return {
        "license": "MIT AND IJG AND BSD-3-Clause AND Zlib",
        "license_files": ["LICENSE", *licences],
    }


class BuildExtensions(build_ext):
    """Leaves the JPEG decoder out where the system has no fit library, even in a strict build."""

    def build_extensions(self) -> None:
        flags = MSVC_FLAGS if self.compiler.compiler_type == "msvc" else GCC_FLAGS
        for each in self.extensions:
            each.extra_compile_args += flags
        if not self.can_link(decoder):
            problem = "libjpeg-turbo 2.0 or newer, with its headers, was not found"
            if STATIC_LIBJPEG:
                sys.exit(f"{problem} in {STATIC_LIBJPEG}, which TFRECORD_STREAM_LIBJPEG names.")
            self.warn(f"{problem}, so Pillow will decode JPEGs")
            self.extensions = [each for each in self.extensions if each is not decoder]
        super().build_extensions()

    def can_link(self, decoder: Pybind11Extension) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text(JPEG_PROBE)
            try:
                objects = self.compiler.compile(
                    [str(source)], output_dir=folder, include_dirs=[VISION, *decoder.include_dirs]
                )
                self.compiler.link_executable(
                    objects + decoder.extra_objects, "probe", folder, libraries=decoder.libraries
                )
            except (CCompilerError, ExecError, PlatformError):
                return False
        return True


reader = extension("tfrecord_stream._codec._native", CODEC)
decoder = extension("tfrecord_stream.vision._native", VISION)
metadata = {}
if STATIC_LIBJPEG:
    metadata = link_statically(decoder, Path(STATIC_LIBJPEG))
else:
    decoder.libraries.append("jpeg")
ParallelCompile(max=8).install()
setup(ext_modules=[reader, decoder], cmdclass={"build_ext": BuildExtensions}, **metadata)
