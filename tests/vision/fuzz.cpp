// A libFuzzer target for the JPEG decoder and the resizer. scripts/fuzz builds and runs it.
#include <cstdlib>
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

// Nothing if the image is broken.
std::optional<std::vector<uint8_t>> decoded(Bytes jpeg, const Crop& crop, Size size,
                                            Interpolation interpolation, bool wide) {
  tfs::cpu::allow_wide = wide;
  std::vector<uint8_t> pixels(size.height * size.width * kChannels);
  try {
    Decoder(size, interpolation, true).decode(jpeg, crop, pixels.data());
  } catch (const BrokenImage&) {
    return std::nullopt;
  }
  return pixels;
}

}  // namespace

// The first bytes choose the crop and the filter, and the rest is the JPEG.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kChoices = 6;
  if (size < kChoices) return 0;
  const auto bytes = data[5] & 64 ? lengthened(data + kChoices, data + size)
                                  : std::vector<uint8_t>(data + kChoices, data + size);
  const Bytes jpeg{bytes.data(), bytes.size()};
  const Size wanted{1 + data[4] % 16, 1 + data[4] / 16};
  try {
    const Size stored = jpeg_size(jpeg);
    if (int64_t{stored.height} * stored.width > 1 << 18) return 0;
    const auto axis = [](int side, const uint8_t* choice, int resized) {
      const int start = choice[0] % side;
      return Axis{start, 1 + choice[1] % (side - start), resized, 0};
    };
    const Crop crop{axis(stored.height, data, wanted.height),
                    axis(stored.width, data + 2, wanted.width), data[5] >= 128};
    const auto filter = static_cast<Interpolation>(data[5] % 3);
    if (decoded(jpeg, crop, wanted, filter, true) != decoded(jpeg, crop, wanted, filter, false)) {
      std::abort();
    }
  } catch (const BrokenImage&) {
  }
  return 0;
}
