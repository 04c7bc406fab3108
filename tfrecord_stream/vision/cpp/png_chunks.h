// Finds what the pixels of a PNG depend on, among its chunks. It inflates nothing.
#pragma once

#include "image.h"

namespace tfs::vision {

bool is_png(Bytes data);

// It points into the data, which must outlive it.
struct PngChunks {
  // Reads as far as the first chunk of pixels. Throws BrokenImage.
  explicit PngChunks(Bytes data);

  // The contents of the next chunk of pixels, or false after the last. Throws BrokenImage.
  bool next_pixels(Bytes& contents);

  Header header{};
  bool is_interlaced = false;
  Bytes palette{};       // RGB.
  Bytes transparency{};  // The alphas of the palette, or the one colour that is transparent.

 private:
  void read_header(Bytes contents);

  Bytes rest_;
};

}  // namespace tfs::vision
