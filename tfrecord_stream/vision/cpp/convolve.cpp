// Kernels that blend a value with its neighbours.
#include <cmath>
#include <cstring>
#include <memory>

#include "planes.h"

namespace tfs::vision {
namespace {

constexpr int kStrip = 16;

// As in a mirror that stands on the outermost pixels.
int reflected(int place, int length) {
  const int period = std::max(2 * length - 2, 1), within = std::abs(place) % period;
  return within < length ? within : period - within;
}

// The weighted sums of a block of values and of those so many steps to either side.
TFS_INLINE void convolve(const float* weights, int reach, const float* middle, ptrdiff_t step,
                         float* __restrict sums) {
  for (int i = 0; i < kBlock; ++i) sums[i] = weights[0] * middle[i];
  for (int distance = 1; distance <= reach; ++distance) {
    const float *before = middle - distance * step, *after = middle + distance * step;
    for (int i = 0; i < kBlock; ++i) sums[i] += weights[distance] * (before[i] + after[i]);
  }
}

}  // namespace

void smooth(const uint8_t* values, Size size, uint8_t* out) {
  const size_t width = size.width, area = width * size.height;
  std::memcpy(out, values, area);  // The border stays as it is.
  vectorised([=] {
    for (size_t start = width; start + width < area; start += width) {
      const uint8_t *own = values + start, *above = own - width, *below = own + width;
      uint8_t* const to = out + start;
      for (size_t x = 1, end = width - 1; x < end; ++x) {
        const auto column = [&](size_t at) { return above[at] + own[at] + below[at]; };
        const uint16_t sum = column(x - 1) + column(x) + column(x + 1) + 4 * own[x] + 6;
        to[x] = static_cast<uint8_t>(sum / 13);
      }
    }
  });
}

void blur(const uint8_t* values, Size size, double sigma, uint8_t* out) {
  const int reach = static_cast<int>(3 * sigma + 0.5), width = size.width;
  std::vector<float> weights(reach + 1);
  float total = -1;
  for (int distance = 0; distance <= reach; ++distance) {
    weights[distance] = static_cast<float>(std::exp(-0.5 * std::pow(distance / sigma, 2)));
    total += 2 * weights[distance];
  }
  for (float& weight : weights) weight /= total;

  // A strip of rows at a time, with its mirrored surroundings, is one long line of floats.
  const int strip = std::max(kStrip, reach);
  const size_t pitch = width + 2 * reach, slack = kBlock + 2 * reach;
  const std::unique_ptr<float[]> memory(new float[pitch * (2 * strip + 2 * reach) + 2 * slack]());
  std::vector<int> margin;
  for (int beyond = 1; beyond <= reach; ++beyond) margin.push_back(reflected(beyond, width));
  vectorised([&] {
    float *const given = memory.get(), *const down = given + pitch * (strip + 2 * reach) + slack;
    const int columns = width, taps = reach;
    for (int top = 0; top < size.height; top += strip) {
      const int rows = std::min(strip, size.height - top), kept = top ? 2 * reach : 0;
      std::copy_n(given + pitch * strip, pitch * kept, given);
      for (int row = kept; row < rows + 2 * reach; ++row) {
        const uint8_t* from = values + size_t{1} * width * reflected(top + row - reach, size.height);
        float* __restrict const line = given + pitch * row + reach;
        for (int column = 0; column < columns; ++column) line[column] = from[column];
        for (int beyond = 0; beyond < taps; ++beyond) {
          line[-1 - beyond] = from[margin[beyond]];
          line[columns + beyond] = from[columns - 1 - margin[beyond]];
        }
      }
      for (size_t at = 0; at < pitch * rows; at += kBlock) {
        convolve(weights.data(), taps, given + pitch * taps + at, pitch, down + at);
      }
      for (int row = 0; row < rows; ++row) {
        uint8_t* const to = out + size_t{1} * width * (top + row);
        for (int first = 0; first < columns; first += kBlock) {
          float sums[kBlock];
          convolve(weights.data(), taps, down + pitch * row + taps + first, 1, sums);
          for (int i = 0; i < kBlock; ++i) to[first + i] = to_level(sums[i] + 0.5f);
        }
      }
    }
  });
}

}  // namespace tfs::vision
