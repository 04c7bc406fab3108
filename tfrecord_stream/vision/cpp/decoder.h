// From the bytes of a JPEG to a resized crop.
#pragma once

#include <memory>

#include "image.h"
#include "scan.h"

namespace tfs::vision {

// Throws BrokenImage.
Size jpeg_size(Bytes jpeg);

// For one thread at a time.
class Decoder {
 public:
  // Without `tuned`, libjpeg's Huffman decoder and the portable resize give the same pixels more
  // slowly. Tests compare the two.
  explicit Decoder(bool tuned);

  // Writes size x size RGB pixels. Throws BrokenImage, or std::invalid_argument if the crop does
  // not fit the image.
  void decode(Bytes jpeg, const Crop& crop, int size, uint8_t* out);

 private:
  bool tuned_;
  std::unique_ptr<ScanDecoder> scan_;
};

}  // namespace tfs::vision
