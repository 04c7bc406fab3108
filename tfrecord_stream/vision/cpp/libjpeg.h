// libjpeg's headers need these before them.
#pragma once

#include <cstddef>
#include <cstdio>

extern "C" {
#include <jpeglib.h>
// After jpeglib.h, whose settings decide how its messages are numbered.
#include <jerror.h>
}
