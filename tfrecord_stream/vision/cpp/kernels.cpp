#include "kernels.h"

#include <algorithm>
#include <array>

namespace tfs::vision {
namespace {

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255)); }

template <int kChannels>
void resize_row(const Filter& columns, int first, const uint8_t* blended, uint8_t* out) {
  for (int output = first; output < columns.size(); ++output) {
    const Span inputs = columns.inputs[output];
    const uint8_t* pixel = blended + size_t{kChannels} * (inputs.begin - columns.source.begin);
    const int16_t* weights = columns.weights_of(output);
    int32_t sums[kChannels];
    std::fill_n(sums, kChannels, kHalfWeight);
    for (int tap = 0; tap < inputs.length(); ++tap) {
      for (int32_t& sum : sums) sum += *pixel++ * weights[tap];
    }
    for (int channel = 0; channel < kChannels; ++channel) {
      out[output * kChannels + channel] = to_byte(sums[channel]);
    }
  }
}

}  // namespace

void Kernels::blend(const uint8_t* const* rows, const int16_t* weights, int count, size_t bytes,
                    uint8_t* blended) const {
  // Runs of a fixed length, which compilers vectorise for any processor.
  for (size_t at = 0; at < bytes; at += kRowPadding) {
    int32_t sums[kRowPadding];
    std::fill_n(sums, kRowPadding, kHalfWeight);
    for (int row = 0; row < count; ++row) {
      for (size_t i = 0; i < kRowPadding; ++i) sums[i] += rows[row][at + i] * weights[row];
    }
    for (size_t i = 0; i < kRowPadding; ++i) blended[at + i] = to_byte(sums[i]);
  }
}

void Kernels::resize_from(int first, const uint8_t* blended, uint8_t* out) const {
  constexpr std::array kByChannels{resize_row<1>, resize_row<2>, resize_row<3>, resize_row<4>};
  kByChannels[channels_ - 1](columns_, first, blended, out);
}

#if !TFS_X86_64 && !TFS_ARM64
std::unique_ptr<Kernels> vector_kernels(const Filter&, int) { return nullptr; }
#endif

}  // namespace tfs::vision
