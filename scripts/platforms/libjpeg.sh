#!/usr/bin/env bash
# Builds the libjpeg-turbo that goes into wheels: static, and with its vector code or not at all.
# It needs CMake, Ninja and, for x86, NASM. It does nothing if PREFIX has been filled the same way.
# Usage: scripts/platforms/libjpeg.sh PREFIX [CMAKE OPTIONS]
set -euo pipefail
. "$(dirname "$0")/common.sh"
version=2.1.5
sha256=254f3642b04e309fee775123133c6464181addc150499561020312ec61c1bf7c

begin_library "$@"
unpack_source libjpeg-turbo "$version" "$sha256" 'bookworm|trixie' \
  "https://github.com/libjpeg-turbo/libjpeg-turbo/archive/refs/tags/$version.tar.gz"
install_library "libjpeg-turbo-$version" -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
  -DCMAKE_INSTALL_LIBDIR="$prefix/lib" -DCMAKE_INSTALL_DOCDIR="$prefix/share/doc/libjpeg-turbo" \
  -DREQUIRE_SIMD=ON -DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DWITH_CRT_DLL=ON "${@:2}"
