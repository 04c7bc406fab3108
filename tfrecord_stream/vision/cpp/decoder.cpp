#include "decoder.h"

#include <algorithm>

#include "filter.h"
#include "jpeg.h"
#include "resize.h"

namespace tfs::vision {
namespace {

constexpr int kMaxShrink = 8;
// Shrinking in the DCT averages boxes of pixels. That stays invisible only if the bilinear filter
// still has this much to shrink afterwards.
constexpr double kMinRemainingShrink = 3;

bool fits(const Axis& axis, int extent, int size) {
  return axis.start >= 0 && axis.length > 0 && axis.length <= extent - axis.start &&
         axis.resized >= size && axis.offset >= 0 && axis.offset <= axis.resized - size;
}

int dct_shrink(const Crop& crop) {
  const auto ratio = [](const Axis& axis) { return 1.0 * axis.length / axis.resized; };
  const double room = std::min(ratio(crop.rows), ratio(crop.columns)) / kMinRemainingShrink;
  int shrink = 1;
  while (shrink < kMaxShrink && 2 * shrink <= room) shrink *= 2;
  return shrink;
}

}  // namespace

Size jpeg_size(Bytes jpeg) { return JpegReader().open(jpeg); }

Decoder::Decoder(bool tuned) : tuned_(tuned), scan_(tuned ? new ScanDecoder : nullptr) {}

void Decoder::decode(Bytes jpeg, const Crop& crop, int size, uint8_t* out) {
  JpegReader reader;
  const Size full = reader.open(jpeg);
  if (size < 1 || !fits(crop.rows, full.height, size) || !fits(crop.columns, full.width, size)) {
    throw std::invalid_argument("the crop does not fit the image");
  }
  const int shrink = dct_shrink(crop);
  const Filter rows(crop.rows, shrink, size, false);
  const Filter columns(crop.columns, shrink, size, crop.flip);
  const Span held = reader.start(shrink, rows.source, columns.source, scan_.get());
  resize([&](uint8_t* row) { reader.read_row(row); }, held, rows, columns, tuned_, out);
}

}  // namespace tfs::vision
