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

bool reads_as_png(Bytes image) { return libdeflate_version() && is_png(image); }

}  // namespace

Libjpeg libjpeg() {
#ifdef WITH_SIMD
  return {LIBJPEG_TURBO_VERSION_NUMBER, true};
#else
  return {LIBJPEG_TURBO_VERSION_NUMBER, false};
#endif
}

Header header_of(Bytes image) {
  return reads_as_png(image) ? PngChunks(image).header : JpegReader().open(image);
}

Decoder::Decoder(Size size, int channels, Interpolation interpolation, bool tuned, bool hook)
    : size_(size), channels_(channels), interpolation_(interpolation), tuned_(tuned), hook_(hook) {}

void Decoder::require_fit(const Crop& crop, Size image) const {
  if (!fits(crop.rows, image.height, size_.height) ||
      !fits(crop.columns, image.width, size_.width)) {
    throw std::invalid_argument("the crop does not fit the image");
  }
}

template <typename Use>
void Decoder::with_resizer(const Crop& crop, int shrink, Use use) {
  if (Copier::suits(crop)) {
    Copier copier(crop, size_, channels_);
    return use(copier);
  }
  if (shrink != last_shrink_ || !(crop == last_crop_)) {
    resizer_ = std::make_unique<Resizer>(crop, interpolation_, shrink, size_, channels_, tuned_);
    last_crop_ = crop;
    last_shrink_ = shrink;
  }
  use(*resizer_);
}

template <typename RowAt>
void Decoder::resize_rows(RowAt row_at, const Crop& crop, uint8_t* out) {
  with_resizer(crop, 1, [&](auto& resizer) {
    const Span columns = resizer.columns();
    int next = resizer.rows().begin;
    const auto read_row = [&](uint8_t* row) {
      convert_channels(row_at(next++).from(columns.begin), columns.length(), channels_, row);
    };
    resizer.run(std::ref(read_row), columns, out);
  });
}

void Decoder::decode(Bytes image, const Crop& crop, uint8_t* out) {
  if (!reads_as_png(image)) return decode_jpeg(image, crop, out);
  const PngChunks chunks(image);
  require_fit(crop, chunks.header.size);
  png_.start(chunks);
  resize_rows([&](int row) { return png_.colours(row); }, crop, out);
}

void Decoder::resize(Pixels pixels, Size size, const Crop& crop, uint8_t* out) {
  require_fit(crop, size);
  resize_rows([&](size_t row) { return pixels.from(row * size.width); }, crop, out);
}

void Decoder::decode_jpeg(Bytes jpeg, const Crop& crop, uint8_t* out) {
  JpegReader reader;
  require_fit(crop, reader.open(jpeg).size);
  if (tuned_ && hook_ && !huffman_) huffman_.reset(new HuffmanDecoders);
  // The sharper filters are chosen to match other libraries, so they get every pixel.
  const int shrink = interpolation_ == Interpolation::kBilinear ? dct_shrink(crop) : 1;
  with_resizer(crop, shrink, [&](auto& resizer) {
    const Span held =
        reader.start(shrink, resizer.rows(), resizer.columns(), channels_, huffman_.get());
    resizer.run([&](uint8_t* row) { reader.read_row(row); }, held, out);
  });
}

}  // namespace tfs::vision
