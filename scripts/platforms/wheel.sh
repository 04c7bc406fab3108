#!/usr/bin/env bash
# Builds the wheel, and runs it in a root that holds only glibc 2.28, Python and what pip installs:
# no compiler, and no libjpeg but Pillow's private one. Then runs the native code's tests on it, and
# sees an old libjpeg-turbo refused.
set -euo pipefail
cd "$(dirname "$0")/../.."
. scripts/platforms/common.sh
out=$PWD/build/platforms/wheel
python=$out/python
# Or else pip would find the package in this tree, and the tests would import it from here.
unset PYTHONPATH

debian_packages bubblewrap
# torch takes the C++ runtime from the system, and that root has none.
conda_packages "$python" python=3.11 pip libstdcxx
rm -f dist/*-cp311-*.whl
PYTHON=$python/bin/python scripts/wheel
wheel=$(echo dist/*-cp311-*.whl)
"$python/bin/pip" install -q -c constraints.txt "${wheel}[vision,arrow]" pytest pytest-timeout
"$python/bin/pip" install -q --no-deps --force-reinstall "$wheel"

glibc=$(echo "$PWD"/build/wheel/tools/*-conda-linux-gnu/sysroot/lib64)
bwrap --clearenv --unshare-net --ro-bind "$glibc" /lib64 --symlink lib64 /lib --ro-bind "$python" "$python" \
  --proc /proc --dev /dev --tmpfs /tmp/job --chdir /tmp/job --setenv HOME /tmp/job --setenv USER user \
  --setenv LD_LIBRARY_PATH "$python/lib" --ro-bind tests/release/main_job.py /main_job.py \
  "$python/bin/python" /main_job.py wheel

# Its compiler and its C++ runtime are not those that the other tests see.
rm -rf "$out/suite" && mkdir "$out/suite" && cp -r tests pyproject.toml "$out/suite"
(cd "$out/suite" && "$python/bin/python" -m pytest -q tests/codec \
  tests/vision/test_{broken_images,entropy_hook,native,png,released}.py)

# The version that manylinux_2_28's own packages have.
conda_packages "$out/old" --no-deps libjpeg-turbo=1.5.3
sdist=${wheel%%-cp311-*}.tar.gz
if TFRECORD_STREAM_LIBJPEG=$out/old "$python/bin/pip" wheel --no-deps -w "$out" "$sdist" >"$out/old.log" 2>&1; then
  echo "A wheel was built with libjpeg-turbo 1.5.3." >&2
  exit 1
fi
grep -m1 'error: .*needs libjpeg-turbo 2.0 or newer' "$out/old.log"
echo "libjpeg-turbo 1.5.3 is refused."
