// Gives pixels another number of channels.
#pragma once

#include "image.h"

namespace tfs::vision {

// Pixels that follow each other.
struct Pixels {
  const uint8_t* data;
  int channels;
  int sample_bytes;  // 1, or 2 with the upper byte first.

  Pixels from(size_t pixel) const {
    return {data + pixel * channels * sample_bytes, channels, sample_bytes};
  }
};

// Writes 8-bit pixels, as Pillow's `convert` does: grey is repeated, colour becomes its luma, and
// alpha is dropped or opaque.
void convert_channels(Pixels source, size_t count, int channels, uint8_t* out);

}  // namespace tfs::vision
