#include "resize.h"

#include "kernels.h"

namespace tfs::vision {
namespace {

constexpr size_t kCacheLine = 64;
// libjpeg-turbo writes to a row that is aligned for its vectors with stores that bypass the cache.
// The row is read again at once, so it starts this far off the allocator's alignment.
constexpr size_t kMisalignment = 8;

}  // namespace

void resize(const std::function<void(uint8_t*)>& read_row, Span held, const Filter& rows,
            const Filter& columns, bool vectorise, uint8_t* out) {
  std::unique_ptr<Kernels> kernels = vectorise ? avx2_kernels(columns) : nullptr;
  if (!kernels) kernels = std::make_unique<Kernels>(columns);

  const size_t margin = (columns.source.begin - held.begin) * kChannels;
  const size_t bytes = columns.source.length() * kChannels;
  const size_t stride = ((held.length() * kChannels + kRowPadding) / kCacheLine + 1) * kCacheLine;
  std::vector<uint8_t> ring(kMisalignment + stride * rows.taps);
  std::vector<uint8_t> blended(bytes + columns.taps * kChannels + kRowPadding);
  std::vector<const uint8_t*> window(rows.taps);
  const auto slot = [&](int row) { return &ring[kMisalignment + row % rows.taps * stride]; };

  int next_row = rows.source.begin;
  for (int output = 0; output < rows.size(); ++output, out += columns.size() * kChannels) {
    const Span inputs = rows.inputs[output];
    while (next_row < inputs.end) read_row(slot(next_row++));
    // An odd count takes one more slot, whose weight is zero.
    const int count = inputs.length() + inputs.length() % 2;
    for (int tap = 0; tap < count; ++tap) window[tap] = slot(inputs.begin + tap) + margin;
    kernels->blend(window.data(), rows.weights_of(output), count, bytes, blended.data());
    kernels->resize(blended.data(), out);
  }
}

}  // namespace tfs::vision
