#!/usr/bin/env bash
# Cross-compiles the extensions for 64-bit ARM, and runs the codec's and the image tests under qemu.
# Usage: scripts/platforms/arm.sh [compile | PYTEST ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/../.."
. scripts/platforms/common.sh
out=$PWD/build/platforms/arm target=aarch64-linux-gnu version=3.11
python=$out/python
unset PYTHONPATH

debian_packages "g++-$target" cmake ninja-build
conda_packages "$python" --platform linux-aarch64 "python=$version"
[ -x "$out/tools/bin/pip" ] || "${PYTHON:-python3}" -m venv "$out/tools"
"$out/tools/bin/pip" install -q -c constraints.txt setuptools pybind11
for library in libjpeg libdeflate; do
  CC=$target-gcc "scripts/platforms/$library.sh" "$out/$library" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
done

# A copy, so that the ARM extensions never lie beside this machine's.
rm -rf "$out/tree" && mkdir "$out/tree"
git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -cT - | tar -xC "$out/tree"
cd "$out/tree"
flags="-I$python/include/python$version -DNDEBUG"
CC=$target-gcc CXX=$target-g++ LDSHARED="$target-gcc -shared" LDCXXSHARED="$target-g++ -shared" \
  CFLAGS=$flags CXXFLAGS=$flags SETUPTOOLS_EXT_SUFFIX=.so \
  TFRECORD_STREAM_STRICT_BUILD=1 TFRECORD_STREAM_LIBJPEG=$out/libjpeg TFRECORD_STREAM_LIBDEFLATE=$out/libdeflate \
  "$out/tools/bin/python" setup.py -q build_ext --inplace
echo "Both extensions compile for ARM."
[ "${1:-}" != compile ] || exit 0

debian_packages qemu-user
if [ ! -e "$python/has-packages" ]; then
  install=("$out/tools/bin/pip" install -q --target "$python/lib/python$version/site-packages"
    --python-version "$version" --only-binary=:all: --platform=manylinux2014_aarch64)
  install+=(--platform=manylinux_2_{24..28}_aarch64)
  # pip would judge torch's requirements as this machine's, and fetch CUDA. Later releases of torch
  # need CUDA on ARM too.
  "${install[@]}" --no-deps torch==2.9.1
  "${install[@]}" -c constraints.txt bracex click crc32c filelock fsspec isal jinja2 msgspec \
    networkx numpy pillow platformdirs protobuf psutil pyarrow pytest pytest-timeout sympy tqdm \
    typing-extensions
  touch "$python/has-packages"
fi
# Python takes this for its own path, so the processes that it starts are emulated too.
cat >"$python/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L /usr/$target -0 "\$0" "$python/bin/python$version" "\$@"
SCRIPT
chmod +x "$python/bin/emulated"
# Compiling the same modules again in each emulated process would take minutes.
unset PYTHONDONTWRITEBYTECODE
# The training script's test runs torchrun within a time limit of its own.
[ $# -gt 0 ] || set -- tests/codec tests/vision --ignore tests/vision/test_training_script.py
PYTHONPATH=$PWD TFRECORD_STREAM_BACKEND=native "$python/bin/emulated" -c '
import platform, tfrecord_stream, tfrecord_stream.vision._native as decoder
assert platform.machine() == "aarch64" and decoder.LIBJPEG_HAS_SIMD and decoder.LIBDEFLATE_VERSION
assert tfrecord_stream.backend()'
# qemu 7 aborts when the fork of a process with threads starts one. So workers come from a fork
# server, in which no library may start any.
PYTHONPATH=$PWD OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec "$python/bin/emulated" -c '
import multiprocessing, pytest
multiprocessing.set_start_method("forkserver")
raise SystemExit(pytest.main())' -q --timeout 1200 "$@"
