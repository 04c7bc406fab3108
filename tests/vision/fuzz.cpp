// A libFuzzer target for the image decoders and the resizer. scripts/fuzz builds and runs it.
#include <libdeflate.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "../../tfrecord_stream/_codec/cpp/cpu.h"
#include "decoder.h"

using namespace tfs::vision;

namespace {

// The lanes read only long scans, so this repeats what comes before the last two bytes.
std::vector<uint8_t> lengthened(const uint8_t* begin, const uint8_t* end) {
  constexpr ptrdiff_t kPiece = 100, kCopies = 200;
  if (end - begin < kPiece + 2) return {begin, end};
  std::vector<uint8_t> bytes(begin, end - 2);
  for (int copy = 0; copy < kCopies; ++copy) bytes.insert(bytes.end(), end - 2 - kPiece, end - 2);
  bytes.insert(bytes.end(), end - 2, end);
  return bytes;
}

void append_number(std::vector<uint8_t>& bytes, uint32_t number) {
  for (int shift = 24; shift >= 0; shift -= 8) bytes.push_back(number >> shift);
}

// Checksums would stop nearly every change to a PNG early. So this puts those of the chunks right,
// and compresses a chunk that is named ROWS into one of pixels.
std::vector<uint8_t> mended(const uint8_t* at, const uint8_t* end) {
  static libdeflate_compressor* const compressor = libdeflate_alloc_compressor(1);
  std::vector<uint8_t> png(at, at + 8);
  for (at += 8; end - at >= 12 && !at[0] && !at[1];) {
    const ptrdiff_t length = at[2] << 8 | at[3];
    if (length > end - at - 12) break;
    std::vector<uint8_t> chunk(at + 4, at + 8 + length);
    if (std::memcmp(at + 4, "ROWS", 4) == 0) {
      chunk = {'I', 'D', 'A', 'T'};
      chunk.resize(4 + libdeflate_zlib_compress_bound(compressor, length));
      chunk.resize(4 + libdeflate_zlib_compress(compressor, at + 8, length, &chunk[4], chunk.size() - 4));
    }
    append_number(png, chunk.size() - 4);
    png.insert(png.end(), chunk.begin(), chunk.end());
    append_number(png, libdeflate_crc32(0, chunk.data(), chunk.size()));
    at += 12 + length;
  }
  png.insert(png.end(), at, end);
  png.shrink_to_fit();
  return png;
}

// Nothing if the image is broken.
std::optional<std::vector<uint8_t>> decoded(Bytes image, const Crop& crop, Size size, int channels,
                                            Interpolation interpolation, bool wide) {
  tfs::cpu::allow_wide = wide;
  std::vector<uint8_t> pixels(size.height * size.width * channels);
  try {
    Decoder(size, channels, interpolation, true).decode(image, crop, pixels.data());
  } catch (const BrokenImage&) {
    return std::nullopt;
  }
  return pixels;
}

}  // namespace

// The first bytes choose the crop, the channels and the filter, and the rest is the image.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kChoices = 6;
  if (size < kChoices) return 0;
  const uint8_t *const begin = data + kChoices, *const end = data + size;
  const auto bytes = is_png({begin, size - kChoices}) ? mended(begin, end)
                     : data[5] & 64                   ? lengthened(begin, end)
                                                      : std::vector<uint8_t>(begin, end);
  const Bytes image{bytes.data(), bytes.size()};
  const Size wanted{1 + data[4] % 16, 1 + data[4] / 16};
  try {
    const Size stored = header_of(image).size;
    // A PNG must refuse by itself what its data cannot hold.
    if (!is_png(image) && int64_t{stored.height} * stored.width > 1 << 18) return 0;
    const bool resizes = data[5] & 32;
    const auto axis = [&](int side, const uint8_t* choice, int output) {
      const int start = choice[0] % side, length = 1 + choice[1] % (side - start);
      return resizes ? Axis{start, length, output, 0} : Axis{start, length, length, (length - output) / 2};
    };
    const Crop crop{axis(stored.height, data, wanted.height),
                    axis(stored.width, data + 2, wanted.width), data[5] >= 128};
    const auto filter = static_cast<Interpolation>(data[5] % 3);
    const int channels = 1 + data[5] % kMaxChannels;
    if (decoded(image, crop, wanted, channels, filter, true) !=
        decoded(image, crop, wanted, channels, filter, false)) {
      std::abort();
    }
  } catch (const BrokenImage&) {
  }
  return 0;
}
