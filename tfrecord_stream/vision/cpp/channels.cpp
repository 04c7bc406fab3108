#include "channels.h"

#include <array>
#include <cstring>

namespace tfs::vision {
namespace {

template <int kFrom, int kTo>
void convert(const uint8_t* in, size_t step, size_t count, uint8_t* out) {
  for (; count > 0; --count, in += kFrom * step, out += kTo) {
    if constexpr (kTo >= kRgb) {
      for (int channel = 0; channel < kRgb; ++channel) {
        out[channel] = in[kFrom >= kRgb ? channel * step : 0];
      }
    } else {
      out[0] = kFrom >= kRgb ? luma_of(in[0], in[step], in[2 * step]) : in[0];
    }
    if constexpr (kTo % 2 == 0) out[kTo - 1] = kFrom % 2 == 0 ? in[(kFrom - 1) * step] : 255;
  }
}

template <int kFrom>
constexpr std::array kFromThese{convert<kFrom, 1>, convert<kFrom, 2>, convert<kFrom, 3>,
                                convert<kFrom, 4>};

}  // namespace

void convert_channels(Pixels source, size_t count, int channels, uint8_t* out) {
  static constexpr std::array kConversions{kFromThese<1>, kFromThese<2>, kFromThese<3>,
                                           kFromThese<4>};
  if (source.channels == channels && source.sample_bytes == 1) {
    std::memcpy(out, source.data, count * channels);
  } else {
    kConversions[source.channels - 1][channels - 1](source.data, source.sample_bytes, count, out);
  }
}

}  // namespace tfs::vision
