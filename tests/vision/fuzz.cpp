// A libFuzzer target for the JPEG decoder and the resizer. scripts/fuzz builds and runs it.
#include <cstdlib>
#include <vector>

#include "decoder.h"

using namespace tfs::vision;

// The first bytes choose the crop and the filter, and the rest is the JPEG.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kChoices = 6;
  if (size < kChoices) return 0;
  const Bytes jpeg{data + kChoices, size - kChoices};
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
    std::vector<uint8_t> pixels(wanted.height * wanted.width * kChannels);
    Decoder(wanted, static_cast<Interpolation>(data[5] % 3), true).decode(jpeg, crop, pixels.data());
  } catch (const BrokenImage&) {
  }
  return 0;
}
