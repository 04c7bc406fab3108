#include "resize.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tfs::vision {
namespace {

constexpr size_t kCacheLine = 64;
// libjpeg-turbo writes to a row that is aligned for its vectors with stores that bypass the cache.
// The row is read again at once, so it starts this far off the allocator's alignment.
constexpr size_t kMisalignment = 8;

template <int kChannels>
void mirror(const uint8_t* from, int pixels, uint8_t* to) {
  for (from += size_t{kChannels} * pixels; pixels > 0; --pixels, to += kChannels) {
    std::memcpy(to, from -= kChannels, kChannels);
  }
}

}  // namespace

Resizer::Resizer(const Crop& crop, Interpolation interpolation, int shrink, Size size, int channels,
                 bool vectorise)
    : size_(size),
      channels_(channels),
      rows_(crop.rows, interpolation, shrink, size.height, false),
      columns_(crop.columns, interpolation, shrink, size.width, crop.flip),
      // Blending first is faster. But a filter with negative lobes overshoots, and each pass clips
      // that, so it takes Pillow's usual order to give Pillow's edges.
      columns_first_(interpolation != Interpolation::kBilinear && !columns_.copies),
      kernels_(vectorise ? vector_kernels(columns_, channels) : nullptr) {
  if (!kernels_) kernels_ = std::make_unique<Kernels>(columns_, channels);
}

void Resizer::run(const RowReader& read_row, Span held, uint8_t* out) {
  const size_t pitch = bytes_of(size_.width);
  if (rows_.size() < size_.height || columns_.size() < size_.width) {
    std::memset(out, 0, pitch * size_.height);
    out += pitch * rows_.target.begin + bytes_of(columns_.target.begin);
  }
  const size_t margin = bytes_of(columns_.source.begin - held.begin);
  const size_t blended = bytes_of(columns_first_ ? columns_.size() : columns_.source.length());
  const size_t slot_bytes = columns_first_ ? blended : bytes_of(held.length());
  const size_t stride = ((slot_bytes + kRowPadding) / kCacheLine + 1) * kCacheLine;
  ring_.resize(kMisalignment + stride * rows_.taps);
  line_.resize(kMisalignment + std::max(blended, bytes_of(held.length() + columns_.taps)) +
               kRowPadding);
  uint8_t* const line = &line_[kMisalignment];
  const auto slot = [&](int row) { return &ring_[kMisalignment + row % rows_.taps * stride]; };
  std::vector<const uint8_t*> window(rows_.taps);

  int next_row = rows_.source.begin;
  for (int output = 0; output < rows_.size(); ++output, out += pitch) {
    const Span inputs = rows_.inputs[output];
    for (; next_row < inputs.end; ++next_row) {
      read_row(columns_first_ ? line : slot(next_row));
      if (columns_first_) kernels_->resize(line + margin, slot(next_row));
    }
    // An odd count takes one more slot, whose weight is zero.
    const int count = inputs.length() + inputs.length() % 2;
    for (int tap = 0; tap < count; ++tap) {
      window[tap] = slot(inputs.begin + tap) + (columns_first_ ? 0 : margin);
    }
    kernels_->blend(window.data(), rows_.weights_of(output), count, blended, line);
    if (columns_first_ || columns_.copies) {
      std::memcpy(out, line, bytes_of(columns_.size()));
    } else {
      kernels_->resize(line, out);
    }
  }
}

bool Copier::suits(const Crop& crop) {
  return crop.rows.length == crop.rows.resized && crop.columns.length == crop.columns.resized;
}

Copier::Part::Part(const Axis& axis, int size, bool flip) {
  const int length = static_cast<int>(std::min<int64_t>(axis.length, size));
  const int padding = static_cast<int>(std::max<int64_t>(-axis.offset, 0));
  const int first = static_cast<int>(axis.start + axis.offset + padding);
  source = {first, first + length};
  target = flip ? size - padding - length : padding;
}

Copier::Copier(const Crop& crop, Size size, int channels)
    : size_(size),
      channels_(channels),
      flip_(crop.flip),
      rows_(crop.rows, size.height, false),
      columns_(crop.columns, size.width, crop.flip) {}

void Copier::run(const RowReader& read_row, Span held, uint8_t* out) const {
  constexpr std::array kMirrors{mirror<1>, mirror<2>, mirror<3>, mirror<4>};
  const size_t pixel = channels_, pitch = pixel * size_.width;
  const int width = columns().length();
  if (rows().length() < size_.height || width < size_.width) {
    std::memset(out, 0, pitch * size_.height);
    out += pitch * rows_.target + pixel * columns_.target;
  }
  const bool is_direct = !flip_ && held.length() == width;
  std::vector<uint8_t> line(is_direct ? 0 : kMisalignment + pixel * held.length());
  for (int row = 0; row < rows().length(); ++row, out += pitch) {
    read_row(is_direct ? out : &line[kMisalignment]);
    if (is_direct) continue;
    const uint8_t* const wanted = &line[kMisalignment + pixel * (columns().begin - held.begin)];
    if (flip_) {
      kMirrors[channels_ - 1](wanted, width, out);
    } else {
      std::memcpy(out, wanted, pixel * width);
    }
  }
}

}  // namespace tfs::vision
