// What the parts of the image decoder share. Nothing in this library keeps global state: threads
// may decode at once, each with its own objects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace tfs::vision {

// A pixel is grey, grey with alpha, RGB or RGBA, by its number of channels.
constexpr int kRgb = 3;
constexpr int kMaxChannels = 4;

// ITU-R 601.
constexpr uint8_t luma_of(unsigned red, unsigned green, unsigned blue) {
  return static_cast<uint8_t>((19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16);
}

struct Bytes {
  const uint8_t* data;
  size_t size;
};

struct Size {
  int height;
  int width;
};

// What an image says of itself before its pixels.
struct Header {
  Size size;
  int channels;  // As stored. A palette's ids are one.
  int bits;      // Of each channel.
  bool has_palette;
  bool has_alpha;  // As a channel, or as colours that are transparent.
};

// The half-open range [begin, end).
struct Span {
  int begin;
  int end;

  int length() const { return end - begin; }
};

// One axis of a crop: source pixels [start, start + length) are resized to `resized` pixels, and
// the output begins at `offset` in those. Where it reaches beyond them, it is black.
struct Axis {
  int64_t start;
  int64_t length;
  int64_t resized;
  int64_t offset;

  bool operator==(const Axis& other) const {
    return start == other.start && length == other.length && resized == other.resized &&
           offset == other.offset;
  }
};

struct Crop {
  Axis rows;
  Axis columns;
  bool flip;  // Of the whole output, from left to right.

  bool operator==(const Crop& other) const {
    return rows == other.rows && columns == other.columns && flip == other.flip;
  }
};

enum class Interpolation { kBilinear, kBicubic, kLanczos };

// The data is at fault, not the caller.
struct BrokenImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tfs::vision
