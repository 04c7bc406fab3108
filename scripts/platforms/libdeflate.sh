#!/usr/bin/env bash
# Builds the libdeflate that goes into wheels: static, and without its compressors. It needs CMake
# and Ninja. It does nothing if PREFIX has been filled the same way.
# Usage: scripts/platforms/libdeflate.sh PREFIX [CMAKE OPTIONS]
set -euo pipefail
. "$(dirname "$0")/common.sh"
version=1.14
sha256=89e7df898c37c3427b0f39aadcf733731321a278771d20fc553f92da8d4808ac

begin_library "$@"
unpack_source libdeflate "$version" "$sha256" bookworm \
  "https://github.com/ebiggers/libdeflate/archive/refs/tags/v$version.tar.gz"
# This version has only makefiles, and another for each compiler.
cat >"libdeflate-$version/CMakeLists.txt" <<'CMAKE'
cmake_minimum_required(VERSION 3.15)
project(libdeflate C)
add_library(deflate STATIC lib/adler32.c lib/crc32.c lib/deflate_decompress.c lib/utils.c
  lib/zlib_decompress.c lib/arm/cpu_features.c lib/x86/cpu_features.c)
target_include_directories(deflate PRIVATE .)
install(TARGETS deflate DESTINATION lib)
install(FILES libdeflate.h DESTINATION include)
install(FILES COPYING DESTINATION share/doc/libdeflate)
CMAKE
install_library "libdeflate-$version" "${@:2}"
