#!/usr/bin/env bash
# Cross-compiles the extensions for 64-bit Windows, and runs tests on Windows Python under Wine.
# Usage: scripts/platforms/windows.sh [compile | PYTEST ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/../.."
. scripts/platforms/common.sh
out=$PWD/build/platforms/windows version=3.11
python=$out/python

debian_packages g++-mingw-w64-x86-64-posix make
conda_packages "$python" --platform win-64 "python=$version" libjpeg-turbo libdeflate
[ -x "$out/tools/bin/pip" ] || "${PYTHON:-python3}" -m venv "$out/tools"
"$out/tools/bin/pip" install -q -c constraints.txt pybind11
includes="-isystem $python/include -isystem $python/Library/include"
includes+=" -isystem $("$out/tools/bin/python" -c 'import pybind11; print(pybind11.get_include())')"

# Code that will not be run is not worth optimising.
level=-O2
[ "${1:-}" != compile ] || level=-O0
make -s -j2 -f scripts/platforms/windows.mk OUT="$out/mingw$level" LEVEL=$level PYTHON="$python" \
  INCLUDES="$includes" VERSION="${version/./}"
echo "Both extensions compile for Windows."
[ "${1:-}" != compile ] || exit 0

debian_packages wine wine64
# pip would judge their requirements as this machine's, so those are named too.
packages=(attrs bracex click colorama crc32c filelock fsspec h5py hypothesis iniconfig isal jinja2
  markupsafe mpmath msgspec networkx numpy packaging pillow platformdirs pluggy protobuf psutil
  pyarrow pygments pytest pytest-timeout sortedcontainers sympy torch torchdata tqdm
  typing-extensions)
wanted=$(echo "${packages[@]}" && printf '^%s==\n' "${packages[@]/-/.}" | grep -if - constraints.txt)
if [ "$(cat "$python/has-packages" 2>/dev/null)" != "$wanted" ]; then
  "$out/tools/bin/pip" install -q --upgrade --no-compile --target "$python/Lib/site-packages" \
    --platform win_amd64 --python-version "$version" --only-binary=:all: --no-deps \
    -c constraints.txt "${packages[@]}"
  echo "$wanted" >"$python/has-packages"
fi

# Without a UTF-8 locale Wine garbles file names, and torch's OpenMP aborts if it may bind threads.
export WINEPREFIX=$out/prefix WINEDEBUG=-all LC_ALL=C.UTF-8 KMP_AFFINITY=disabled
# No offer to download Mono and Gecko. Microsoft's C runtime, since Wine's lacks parts that NumPy uses.
export WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b'
[ -d "$WINEPREFIX" ] || { wine wineboot -i && wine winecfg -v win10; } 2>/dev/null

# A copy, so that the Windows extensions never lie beside this machine's.
rm -rf "$out/tree" && mkdir "$out/tree"
git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -cT - | tar -xC "$out/tree"
cd "$out/tree"
cp "$out/mingw-O2/_codec.pyd" tfrecord_stream/_codec/_native.pyd
cp "$out/mingw-O2/vision.pyd" tfrecord_stream/vision/_native.pyd
cp "$python"/Library/bin/{jpeg8,deflate}.dll tfrecord_stream/vision/
export PYTHONPATH=Z:$PWD
unset PYTHONDONTWRITEBYTECODE # Each worker would compile torch anew.
[ $# -gt 0 ] || set -- tests/platforms
# Windows Python takes only pipes for its standard streams.
: | wine "$python/python.exe" -m pytest -q --timeout 600 "$@" 2>&1 | cat
