#!/usr/bin/env bash
# Builds the libjpeg-turbo that goes into wheels: static, and with its vector code or not at all.
# It needs CMake, Ninja and, for x86, NASM. It does nothing if PREFIX has been filled the same way.
# Usage: scripts/platforms/libjpeg.sh PREFIX [CMAKE OPTIONS]
set -euo pipefail
version=2.1.5
sha256=254f3642b04e309fee775123133c6464181addc150499561020312ec61c1bf7c

stamp="$(cksum <"$0") ${CC:-} ${*:2}"
mkdir -p "$1" && cd "$1"
[ "$(cat stamp 2>/dev/null)" != "$stamp" ] || exit 0
prefix=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Debian serves the makers' own archive, so there the machine's mirror will do.
if grep -qsE '^VERSION_CODENAME=(bookworm|trixie)$' /etc/os-release; then
  # shellcheck disable=SC2016  # apt fills these in.
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Label: Debian' 'Component: main' |
    sort -u >sources.list
  mkdir -p lists/partial
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" source --download-only libjpeg-turbo >/dev/null
  mv "libjpeg-turbo_$version.orig.tar.gz" source.tar.gz
else
  curl -fsSL -o source.tar.gz "https://github.com/libjpeg-turbo/libjpeg-turbo/archive/refs/tags/$version.tar.gz"
fi
found=$(cmake -E sha256sum source.tar.gz)
if [ "${found%% *}" != "$sha256" ]; then
  echo "The source of libjpeg-turbo $version has the checksum ${found%% *}, not $sha256." >&2
  exit 1
fi
cmake -E tar xf source.tar.gz

{
  cmake -S "libjpeg-turbo-$version" -B objects -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR="$prefix/lib" \
    -DCMAKE_INSTALL_DOCDIR="$prefix/share/doc/libjpeg-turbo" \
    -DREQUIRE_SIMD=ON -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DWITH_CRT_DLL=ON "${@:2}" &&
    cmake --build objects --target install
} >log 2>&1 || { cat log >&2; exit 1; }
echo "$stamp" >"$prefix/stamp"
