"""Builds the C++ extensions. The metadata is in setup.cfg."""

import os
import shutil
import sys
import tempfile
from glob import glob
from pathlib import Path
from typing import NamedTuple

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

# A strict build fails where a user's build would fall back to Python.
STRICT = os.environ.get("TFRECORD_STREAM_STRICT_BUILD") == "1"

# Fused multiplications, which are the default on ARM, would round the resizer's weights otherwise.
GCC_FLAGS = ["-O3", "-ffp-contract=off"]
# Otherwise GCC does not vectorise a loop that chooses between floats.
GCC_FLAGS += ["-fno-trapping-math"]
# Where a result becomes its base class, C++17 needs the move that newer GCCs call redundant.
GCC_FLAGS += ["-Wall", "-Wextra", "-Wno-redundant-move", *(["-Werror"] if STRICT else [])]
# The compiler computes the checksum's tables, in more steps than MSVC allows by default.
MSVC_FLAGS = ["/O2", "/permissive-", "/utf-8", "/constexpr:steps10000000"]

CODEC = "tfrecord_stream/_codec/cpp"
VISION = "tfrecord_stream/vision/cpp"


class Library(NamedTuple):
    """One that the image decoder is linked with."""

    name: str
    # What the linker, its script in scripts/platforms and its variable call it, after "lib".
    short_name: str
    wanted: str
    licences: tuple[str, ...]
    # A program that shows whether it will do.
    probe: str

    @property
    def variable(self) -> str:
        """It may name a folder that the script has filled, to link that library statically."""
        return f"TFRECORD_STREAM_LIB{self.short_name.upper()}"

    def linking(self) -> dict[str, list[str]]:
        """What an extension needs for it."""
        if not (prefix := os.environ.get(self.variable)):
            return {"include_dirs": [], "extra_objects": [], "libraries": [self.short_name]}
        names = f"lib{self.short_name}.a", f"{self.short_name}-static.lib", f"{self.short_name}.lib"
        if not (found := [path for name in names if (path := Path(prefix, "lib", name)).exists()]):
            sys.exit(
                f"{self.variable} names {prefix}, whose lib/ has no static {self.name}. "
                f"Run: scripts/platforms/lib{self.short_name}.sh {prefix}"
            )
        includes = [str(Path(prefix, "include"))]
        return {"include_dirs": includes, "extra_objects": [str(found[0])], "libraries": []}


LIBJPEG = Library(
    "libjpeg-turbo",
    "jpeg",
    "libjpeg-turbo 2.0 or newer",
    ("LICENSE.md", "README.ijg"),
    """
    #include "libjpeg.h"
    int main() {
      JDIMENSION left = 0, width = JCS_EXT_RGB;
      jpeg_crop_scanline(NULL, &left, &width);
    }
    """,
)
LIBDEFLATE = Library(
    "libdeflate",
    "deflate",
    "libdeflate",
    ("COPYING",),
    """
    #include <libdeflate.h>
    int main() { return libdeflate_crc32(0, LIBDEFLATE_VERSION_STRING, 1); }
    """,
)


def extension(name: str, folder: str) -> Pybind11Extension:
    return Pybind11Extension(
        name,
        sorted(glob(f"{folder}/*.cpp")),
        depends=sorted({*glob(f"{folder}/*.h"), *glob(f"{CODEC}/*.h")}),
        cxx_std=17,
        optional=not STRICT,
    )


def licence_metadata(static: list[Library]) -> dict[str, object]:
    """What a package with these libraries inside must have."""
    files = ["LICENSE"]
    for library in static:
        library.linking()  # Says what to do if the folder is empty.
        # setuptools takes licences only from inside the project.
        Path(library.name).mkdir(exist_ok=True)
        for name in library.licences:
            files.append(f"{library.name}/{name}")
            shutil.copy(Path(os.environ[library.variable], "share/doc", files[-1]), files[-1])
    terms = "MIT AND IJG AND BSD-3-Clause AND Zlib" if LIBJPEG in static else "MIT"
    return {"license": terms, "license_files": files} if static else {}


class BuildExtensions(build_ext):
    """Leaves out the decoders for which the system has no fit library, even in a strict build."""

    def build_extensions(self) -> None:
        flags = MSVC_FLAGS if self.compiler.compiler_type == "msvc" else GCC_FLAGS
        for each in self.extensions:
            each.extra_compile_args += flags
        if not self.link(LIBJPEG, "images"):
            self.extensions = [each for each in self.extensions if each is not decoder]
        elif self.link(LIBDEFLATE, "PNGs"):
            decoder.define_macros.append(("TFS_LIBDEFLATE", None))
        super().build_extensions()

    def link(self, library: Library, images: str) -> bool:
        """Adds it to the decoder, if it will do."""
        needs = library.linking()
        if not self.can_link(library.probe, **needs):
            problem = f"{library.wanted}, with its headers, was not found"
            if prefix := os.environ.get(library.variable):
                sys.exit(f"{problem} in {prefix}, which {library.variable} names.")
            self.warn(f"{problem}, so Pillow will decode {images}")
            return False
        for name, values in needs.items():
            getattr(decoder, name).extend(values)
        return True

    def can_link(
        self, program: str, include_dirs: list[str], extra_objects: list[str], libraries: list[str]
    ) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text(program)
            try:
                objects = self.compiler.compile(
                    [str(source)], output_dir=folder, include_dirs=[VISION, *include_dirs]
                )
                self.compiler.link_executable(
                    objects + extra_objects, "probe", folder, libraries=libraries
                )
            except (CCompilerError, ExecError, PlatformError):
                return False
        return True


reader = extension("tfrecord_stream._codec._native", CODEC)
decoder = extension("tfrecord_stream.vision._native", VISION)
static = [each for each in (LIBJPEG, LIBDEFLATE) if os.environ.get(each.variable)]
if static and sys.platform == "linux":
    # Otherwise its calls could reach other copies that the process has loaded.
    decoder.extra_link_args.append("-Wl,--exclude-libs,ALL")
ParallelCompile(max=8).install()
setup(
    ext_modules=[reader, decoder],
    cmdclass={"build_ext": BuildExtensions},
    **licence_metadata(static),
)
