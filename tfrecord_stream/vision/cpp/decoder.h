// From a JPEG, a PNG or plain pixels to a resized crop.
#pragma once

#include <memory>

#include "entropy_hook.h"
#include "image.h"
#include "png_reader.h"
#include "resize.h"

namespace tfs::vision {

// The libjpeg-turbo whose headers this was built with.
struct Libjpeg {
  int version;  // 2.1.5 is 2001005.
  bool has_simd;
};
Libjpeg libjpeg();

// Throws BrokenImage.
Header header_of(Bytes image);

// For one thread at a time.
class Decoder {
 public:
  // Without `tuned`, libjpeg's Huffman decoder and the portable resize give the same pixels more
  // slowly. Tests compare the two. Without `hook`, only the Huffman decoder is libjpeg's.
  Decoder(Size size, int channels, Interpolation interpolation, bool tuned, bool hook = true);

  // Both write 8-bit pixels of the decoder's size and channels. They throw BrokenImage, or
  // std::invalid_argument if the crop does not fit the image.
  void decode(Bytes image, const Crop& crop, uint8_t* out);
  void resize(Pixels pixels, Size size, const Crop& crop, uint8_t* out);

 private:
  void require_fit(const Crop& crop, Size image) const;
  void decode_jpeg(Bytes jpeg, const Crop& crop, uint8_t* out);
  // Calls `use` with a Resizer or a Copier.
  template <typename Use>
  void with_resizer(const Crop& crop, int shrink, Use use);
  // `row_at` gives the Pixels of a whole row.
  template <typename RowAt>
  void resize_rows(RowAt row_at, const Crop& crop, uint8_t* out);

  Size size_;
  int channels_;
  Interpolation interpolation_;
  bool tuned_;
  bool hook_;
  // The frames of a row share a crop, and in evaluation so do all images of one size.
  Crop last_crop_{};
  int last_shrink_ = 0;
  std::unique_ptr<Resizer> resizer_;
  std::unique_ptr<HuffmanDecoders> huffman_;
  PngReader png_;
};

}  // namespace tfs::vision
