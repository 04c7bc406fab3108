// libjpeg's headers need these before them.
#pragma once

#include <cstddef>
#include <cstdio>

extern "C" {
#include <jpeglib.h>
// After jpeglib.h, whose settings decide how its messages are numbered.
#include <jerror.h>
}

// Plain libjpeg has headers of the same names, but cannot decode a part of an image. The entropy
// hook does not fit version 1. setup.py compiles this file to see whether the library will do.
#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2000000
#error "the JPEG decoder needs libjpeg-turbo 2.0 or newer"
#endif
