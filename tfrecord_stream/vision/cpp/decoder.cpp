#include "decoder.h"

#include <algorithm>

#include "jpeg.h"

namespace tfs::vision {
namespace {

constexpr int kMaxShrink = 8;
// Shrinking in the DCT averages boxes of pixels. That stays invisible only if the bilinear filter
// still has this much to shrink afterwards.
constexpr double kMinRemainingShrink = 3;

bool fits(const Axis& axis, int extent, int size) {
  if (size < 1 || axis.length < 1 || axis.resized < 1) return false;
  // The output lies within the resized pixels, or they within it.
  const int64_t slack = axis.resized - size;
  return axis.start >= 0 && axis.length <= extent - axis.start &&
         axis.offset >= std::min<int64_t>(slack, 0) && axis.offset <= std::max<int64_t>(slack, 0);
}

int dct_shrink(const Crop& crop) {
  const auto ratio = [](const Axis& axis) { return 1.0 * axis.length / axis.resized; };
  const double room = std::min(ratio(crop.rows), ratio(crop.columns)) / kMinRemainingShrink;
  int shrink = 1;
  while (shrink < kMaxShrink && 2 * shrink <= room) shrink *= 2;
  return shrink;
}

}  // namespace

Libjpeg libjpeg() {
#ifdef WITH_SIMD
  return {LIBJPEG_TURBO_VERSION_NUMBER, true};
#else
  return {LIBJPEG_TURBO_VERSION_NUMBER, false};
#endif
}

Size jpeg_size(Bytes jpeg) { return JpegReader().open(jpeg); }

Decoder::Decoder(Size size, Interpolation interpolation, bool tuned, bool hook)
    : size_(size),
      interpolation_(interpolation),
      tuned_(tuned),
      scan_(tuned && hook ? new ScanDecoder : nullptr) {}

void Decoder::decode(Bytes jpeg, const Crop& crop, uint8_t* out) {
  JpegReader reader;
  const Size full = reader.open(jpeg);
  if (!fits(crop.rows, full.height, size_.height) || !fits(crop.columns, full.width, size_.width)) {
    throw std::invalid_argument("the crop does not fit the image");
  }
  // The sharper filters are chosen to match other libraries, so they get every pixel.
  const int shrink = interpolation_ == Interpolation::kBilinear ? dct_shrink(crop) : 1;
  if (!resizer_ || !(crop == last_crop_)) {
    resizer_ = std::make_unique<Resizer>(crop, interpolation_, shrink, size_, tuned_);
    last_crop_ = crop;
  }
  const Span held = reader.start(shrink, resizer_->rows(), resizer_->columns(), scan_.get());
  resizer_->run([&](uint8_t* row) { reader.read_row(row); }, held, out);
}

}  // namespace tfs::vision
