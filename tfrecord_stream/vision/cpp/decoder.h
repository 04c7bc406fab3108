// From the bytes of a JPEG to a resized crop.
#pragma once

#include <memory>

#include "image.h"
#include "resize.h"
#include "scan.h"

namespace tfs::vision {

// The libjpeg-turbo whose headers this was built with.
struct Libjpeg {
  int version;  // 2.1.5 is 2001005.
  bool has_simd;
};
Libjpeg libjpeg();

// Throws BrokenImage.
Size jpeg_size(Bytes jpeg);

// For one thread at a time.
class Decoder {
 public:
  // Without `tuned`, libjpeg's Huffman decoder and the portable resize give the same pixels more
  // slowly. Tests compare the two. Without `hook`, only the Huffman decoder is libjpeg's.
  Decoder(Size size, Interpolation interpolation, bool tuned, bool hook = true);

  // Writes RGB pixels of the decoder's size. Throws BrokenImage, or std::invalid_argument if the
  // crop does not fit the image.
  void decode(Bytes jpeg, const Crop& crop, uint8_t* out);

 private:
  Size size_;
  Interpolation interpolation_;
  bool tuned_;
  // The frames of a row share a crop, and in evaluation so do all images of one size.
  Crop last_crop_{};
  std::unique_ptr<Resizer> resizer_;
  std::unique_ptr<ScanDecoder> scan_;
};

}  // namespace tfs::vision
