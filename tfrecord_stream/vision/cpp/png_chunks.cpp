#include "png_chunks.h"

#include <cstring>
#include <string>

#include "inflate.h"

namespace tfs::vision {
namespace {

constexpr char kSignature[] = "\x89PNG\r\n\x1a\n";
constexpr size_t kSignatureBytes = sizeof kSignature - 1;
// A chunk is a length, a name, its contents and a checksum.
constexpr size_t kField = 4, kFraming = 3 * kField;
constexpr size_t kHeaderBytes = 13, kMaxColours = 256;
constexpr uint32_t kMaxSide = 0x7fffffff;
// The bits of a colour type.
constexpr int kPalette = 1, kColour = 2, kAlpha = 4;

uint32_t number_at(const uint8_t* at) {
  return uint32_t{at[0]} << 24 | uint32_t{at[1]} << 16 | uint32_t{at[2]} << 8 | at[3];
}

bool starts_with_chunk(Bytes rest, const char* name) {
  return rest.size >= 2 * kField && std::memcmp(rest.data + kField, name, kField) == 0;
}

Bytes take_chunk(Bytes& rest) {
  if (rest.size < kFraming || number_at(rest.data) > rest.size - kFraming) {
    throw BrokenImage("it is cut short");
  }
  const Bytes contents{rest.data + 2 * kField, number_at(rest.data)};
  rest = {rest.data + contents.size + kFraming, rest.size - contents.size - kFraming};
  return contents;
}

// Not for the pixels, whose compressed data has a checksum of its own.
Bytes take_checked_chunk(Bytes& rest) {
  const Bytes contents = take_chunk(rest);
  const Bytes covered{contents.data - kField, contents.size + kField};
  if (crc32_of(covered) != number_at(contents.data + contents.size)) {
    throw BrokenImage("its " + std::string(covered.data, contents.data) + " fails its checksum");
  }
  return contents;
}

bool is_defined(int type, int bits) {
  const bool is_small = bits == 1 || bits == 2 || bits == 4;
  if (type == (kPalette | kColour)) return is_small || bits == 8;
  return (type & ~(kColour | kAlpha)) == 0 && (bits == 8 || bits == 16 || (is_small && type == 0));
}

}  // namespace

bool is_png(Bytes data) {
  return data.size >= kSignatureBytes && std::memcmp(data.data, kSignature, kSignatureBytes) == 0;
}

PngChunks::PngChunks(Bytes data) : rest_{data.data + kSignatureBytes, data.size - kSignatureBytes} {
  if (rest_.size >= kFraming && !starts_with_chunk(rest_, "IHDR")) {
    throw BrokenImage("it does not start with a header");
  }
  read_header(take_checked_chunk(rest_));
  while (!starts_with_chunk(rest_, "IDAT")) {
    if (starts_with_chunk(rest_, "IEND")) throw BrokenImage("it has no pixels");
    if (starts_with_chunk(rest_, "PLTE")) {
      palette = take_checked_chunk(rest_);
    } else if (starts_with_chunk(rest_, "tRNS")) {
      transparency = take_checked_chunk(rest_);
    } else {
      take_chunk(rest_);
    }
  }
  if (header.has_palette && (palette.size < kRgb || palette.size > kRgb * kMaxColours)) {
    throw BrokenImage("its palette is missing or too long");
  }
  // Other decoders also ignore one that makes no sense.
  const bool is_one_colour = transparency.size == size_t{2} * header.channels;
  if (header.has_palette ? transparency.size > kMaxColours : header.has_alpha || !is_one_colour) {
    transparency = {};
  }
  header.has_alpha |= transparency.size > 0;
}

void PngChunks::read_header(Bytes contents) {
  constexpr char kInvalid[] = "its header is not valid";
  if (contents.size < kHeaderBytes) throw BrokenImage(kInvalid);
  const uint32_t width = number_at(contents.data), height = number_at(contents.data + kField);
  const uint8_t* const fields = contents.data + 2 * kField;
  const int bits = fields[0], type = fields[1], interlacing = fields[4];
  const bool has_known_methods = fields[2] == 0 && fields[3] == 0 && interlacing <= 1;
  if (width - 1 >= kMaxSide || height - 1 >= kMaxSide || !is_defined(type, bits) ||
      !has_known_methods) {
    throw BrokenImage(kInvalid);
  }
  header.size = {static_cast<int>(height), static_cast<int>(width)};
  header.bits = bits;
  header.has_palette = (type & kPalette) != 0;
  header.has_alpha = (type & kAlpha) != 0;
  header.channels = ((type & kColour) && !header.has_palette ? kRgb : 1) + header.has_alpha;
  is_interlaced = interlacing == 1;
}

bool PngChunks::next_pixels(Bytes& contents) {
  if (!starts_with_chunk(rest_, "IDAT")) return false;
  contents = take_chunk(rest_);
  return true;
}

}  // namespace tfs::vision
