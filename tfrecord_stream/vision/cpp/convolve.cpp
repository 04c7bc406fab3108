// Kernels that blend a value with its neighbours.
#include <cmath>
#include <cstring>

#include "planes.h"

namespace tfs::vision {
namespace {

// As in a mirror that stands on the outermost pixels.
int reflected(int place, int length) {
  const int period = std::max(2 * length - 2, 1), within = std::abs(place) % period;
  return within < length ? within : period - within;
}

// `at(distance)` gives the values so far to one side, and `store` takes each block of sums.
template <typename At, typename Store>
TFS_INLINE void convolve(const std::vector<float>& weights, int width, At at, Store store) {
  const int reach = static_cast<int>(weights.size()) - 1;
  for (int first = 0; first < width; first += kBlock) {
    float sums[kBlock];
    const auto* const middle = at(0) + first;
    for (int i = 0; i < kBlock; ++i) sums[i] = weights[0] * middle[i];
    for (int distance = 1; distance <= reach; ++distance) {
      const auto *before = at(-distance) + first, *after = at(distance) + first;
      const float weight = weights[distance];
      TFS_UNROLL(4)
      for (int i = 0; i < kBlock; ++i) sums[i] += weight * (before[i] + after[i]);
    }
    store(first, sums);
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

  std::vector<const uint8_t*> rows;
  std::vector<int> margin;
  for (int row = -reach; row < size.height + reach; ++row) {
    rows.push_back(values + size_t{1} * width * reflected(row, size.height));
  }
  for (int distance = 1; distance <= reach; ++distance) margin.push_back(reflected(distance, width));
  std::vector<float> buffer(width + 2 * reach + kBlock);
  vectorised([&] {
    float* const line = &buffer[reach];
    for (int row = 0; row < size.height; ++row) {
      const uint8_t* const* const around = &rows[row + reach];
      convolve(weights, width, [=](int distance) { return around[distance]; },
               [=](int first, const float* sums) { std::copy_n(sums, kBlock, line + first); });
      for (int beyond = 0; beyond < reach; ++beyond) {
        line[-1 - beyond] = line[margin[beyond]];
        line[width + beyond] = line[width - 1 - margin[beyond]];
      }
      uint8_t* const to = out + size_t{1} * width * row;
      convolve(weights, width, [=](int distance) { return line + distance; },
               [=](int first, const float* sums) {
                 for (int i = 0; i < kBlock; ++i) to[first + i] = to_level(sums[i] + 0.5f);
               });
    }
  });
}

}  // namespace tfs::vision
